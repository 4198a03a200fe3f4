# Note: kept in bf16: lm_head
format_version: 1
name: qwen3-8b-dtypes
description: From a model config, by gemmbench import qwen3-8B_config.json --dtype bf16,fp8_block,fp8_row,bf16_int4
dtypes: [bf16, fp8_block, fp8_row, bf16_int4]
tokens: m
shapes:
  - {label: qkv, m: [1, 16, 128], n: 6144, k: 4096, quantize: true, fast_accum: true, count: 36}
  - {label: o, m: [1, 16, 128], n: 4096, k: 4096, quantize: true, fast_accum: true, count: 36}
  - {label: gate_up, m: [1, 16, 128], n: 24576, k: 4096, quantize: true, fast_accum: true, count: 36}
  - {label: down, m: [1, 16, 128], n: 4096, k: 12288, quantize: true, fast_accum: true, count: 36}
  - {label: lm_head, m: [1, 16, 128], n: 151936, k: 4096, dtype: bf16, count: 1}
