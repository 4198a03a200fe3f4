name: decode
description: An LLM's decode step. A few tokens meet large weights, so memory bandwidth decides.
dtypes: [fp16, bf16, fp8_block]
layouts: [nt]
shapes:
  # 8896 is not a multiple of 128: the last scale block is partial.
  - {label: down, m: &tokens [1, 10, 20, 30, 40], n: 13312, k: 8896}
  - {label: gate_up, m: *tokens, n: 17792, k: 13312}
  - {label: qkv, m: *tokens, n: 1920, k: 13312}
  - {label: o, m: *tokens, n: 13312, k: 1664}
