name: unseen
description: Decode shapes of other models.
dtypes: [bf16]
shapes:
  - {label: llama-3.1-8b gate_up, m: 1, n: 28672, k: 4096}
  - {label: llama-3.1-8b down, m: 24, n: 4096, k: 14336}
  - {label: llama-3.1-70b tp4 qkv, m: 8, n: 2560, k: 8192}
  - {label: llama-3.1-70b tp4 o, m: 64, n: 8192, k: 2048}
  - {label: llama-3.2-1b qkv, m: 2, n: 3072, k: 2048}
  - {label: qwen2.5-7b qkv, m: 48, n: 4608, k: 3584}
  - {label: qwen2.5-7b gate_up, m: 32, n: 37888, k: 3584}
  - {label: qwen2.5-7b down, m: 4, n: 3584, k: 18944}
  - {label: gemma-2-27b qkv, m: 16, n: 8192, k: 4608}
  - {label: phi-3-mini qkv, m: 12, n: 9216, k: 3072}
  - {label: phi-3-mini down, m: 56, n: 3072, k: 8192}
  - {label: mistral-nemo down, m: 6, n: 5120, k: 14336}
  - {label: llama-3.1-70b tp4 gate_up, m: 16, n: 14336, k: 8192, dtypes: &fp8 [fp8_block]}
  - {label: llama-3.1-70b tp4 down, m: 4, n: 8192, k: 7168, dtypes: *fp8}
  - {label: llama-3.2-1b gate_up, m: 32, n: 16384, k: 2048, dtypes: *fp8}
  - {label: qwen2.5-7b o, m: 1, n: 3584, k: 3584, dtypes: *fp8}
  - {label: gemma-2-27b o, m: 64, n: 4608, k: 4096, dtypes: *fp8}
  - {label: gemma-2-27b down, m: 8, n: 4608, k: 36864, dtypes: *fp8}
  - {label: phi-3-mini gate_up, m: 48, n: 16384, k: 3072, dtypes: *fp8}
  - {label: mistral-nemo qkv, m: 24, n: 6144, k: 5120, dtypes: *fp8}
