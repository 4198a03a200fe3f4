name: moe
description: Grouped GEMMs on DeepSeek-V3's expert shapes. m is the real rows of all experts together.
dtypes: [fp8_block, bf16]
shapes:
  - {label: prefill gate_up, m: 8192, n: 4096, k: 7168, groups: &prefill {count: 8, kind: contiguous, spread: [even, skewed]}}
  - {label: prefill down, m: 8192, n: 7168, k: 2048, groups: *prefill}
  - {label: decode gate_up, m: 512, n: 4096, k: 7168, groups: &decode {count: 16, kind: masked, spread: [even, skewed]}}
  - {label: decode down, m: 512, n: 7168, k: 2048, groups: *decode}
