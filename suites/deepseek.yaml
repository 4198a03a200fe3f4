name: deepseek
description: Block-scaled fp8 on DeepSeek-V3's weight shapes, from decode to a long prefill.
dtypes: [fp8_block]
shapes:
  - m: &tokens [8, 16, 32, 64, 128, 256, 512, 1024, 4096, 8192, 16384, 32768, 65536, 131072]
    n: 1024
    k: 1024
  - {m: *tokens, n: [2112, 4096], k: 7168}
  - {m: *tokens, n: 7168, k: 2048}
