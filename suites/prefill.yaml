name: prefill
description: Many tokens on decode's weights, and two large squares. The tensor cores decide.
dtypes: [bf16, int8, fp8_block]
shapes:
  - {label: down, m: &tokens [764, 1024, 2048, 4096], n: 13312, k: 8896}
  - {label: gate_up, m: *tokens, n: 17792, k: 13312}
  - {label: qkv, m: *tokens, n: 1920, k: 13312}
  - {label: o, m: *tokens, n: 13312, k: 1664}
  - {label: square, m: 8192, n: 8192, k: [8192, 16384]}
