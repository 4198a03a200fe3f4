name: serving
description: The batches of a busy server, on five models' weights. Neither memory nor the tensor cores decide alone.
dtypes: [bf16, fp8_block, fp8_row]
fast_accum: true
shapes:
  - {label: llama-3.1-405b tp8 qkv, m: &tokens [8, 48, 96, 128, 192, 256, 512, 1024, 2048], n: 2304, k: 16384}
  - {label: mistral-nemo o, m: *tokens, n: 5120, k: 4096}
  - {label: llama-4-maverick gate_up, m: *tokens, n: 32768, k: 5120}
  - {label: deepseek-v2 tp8 shared_down, m: *tokens, n: 5120, k: 384}
  - {label: llama-3.1-70b tp8 down, m: *tokens, n: 8192, k: 3584}
