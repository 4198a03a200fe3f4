name: quant
description: Which quantisation is fastest at which batch size, on Qwen3-8B's weights. 8-bit activations are quantised in the timed call.
dtypes: [bf16, bf16_int4, bf16_int4_sym, fp16_int4, bf16_mxfp4, bf16_nvfp4, int8_row, fp8_row, fp8_block]
quantize: true
fast_accum: true
shapes:
  - {label: qkv, m: &tokens [1, 16, 64, 256, 512, 2048], n: 6144, k: 4096}
  - {label: gate_up, m: *tokens, n: 24576, k: 4096}
  - {label: down, m: *tokens, n: 4096, k: 12288}
