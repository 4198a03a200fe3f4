name: fused
description: Layers with their bias and activation, which a backend fuses or leaves to a second kernel.
shapes:
  # Qwen3-8B's gate and up projections, Qwen2.5-7B's qkv, and GPT-NeoX-20B's first MLP layer.
  - {label: gate_up, m: &tokens [1, 16, 64, 512, 2048], n: 24576, k: 4096, activation: swiglu, dtypes: [bf16, bf16_int4, fp8_block], quantize: true}
  - {label: qkv, m: *tokens, n: 4608, k: 3584, bias: true}
  - {label: up, m: *tokens, n: 24576, k: 6144, bias: true, activation: gelu}
  # The 32 experts of gpt-oss-20b at 16 and 512 tokens, each of which goes to four.
  - &experts {label: experts_gate_up, m: [64, 2048], n: 5760, k: 2880, groups: 32, bias: true, activation: swiglu, dtypes: [bf16, bf16_mxfp4, bf16_int4], scale_block: 64}
  - {<<: *experts, label: experts_down, n: 2880, activation: none}
