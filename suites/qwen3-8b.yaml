format_version: 1
name: qwen3-8b
description: From a model config, by gemmbench import qwen3-8B_config.json
dtypes: [bf16]
tokens: m
shapes:
  - {label: qkv, m: [1, 16, 128], n: 6144, k: 4096, count: 36}
  - {label: o, m: [1, 16, 128], n: 4096, k: 4096, count: 36}
  - {label: gate_up, m: [1, 16, 128], n: 24576, k: 4096, count: 36}
  - {label: down, m: [1, 16, 128], n: 4096, k: 12288, count: 36}
  - {label: lm_head, m: [1, 16, 128], n: 151936, k: 4096, count: 1}
