name: moe-layer
description: One GPU's share of four models' expert layers, whole. n is an expert's width after SwiGLU, and k the hidden size.
op: moe
dtypes: [bf16, fp8_block, bf16_int4_sym]
shapes:
  - {label: qwen3-30b-a3b, m: &tokens [1, 16, 64, 256, 1024, 4096], n: 768, k: 2048, experts: 128, top_k: 8}
  - {label: deepseek-v3 tp8, m: *tokens, n: 256, k: 7168, experts: 256, top_k: 8}
  - {label: mixtral-8x7b tp2, m: *tokens, n: 7168, k: 4096, experts: 8, top_k: 2}
  # Padded from 2880 to whole scale blocks, and without its biases and clamps.
  - {label: gpt-oss-20b, m: *tokens, n: 2944, k: 2944, experts: 32, top_k: 4}
