name: sparse
description: 2:4 sparse A, beside the same problems dense. TFLOPS are dense-equivalent.
sparsity: "2:4"
shapes:
  - {label: large, m: 4096, n: 4096, k: [4096, 7168], dtypes: [fp16, bf16, int8], sparsity: ["2:4", dense]}
  - {label: large, m: 8192, n: 8192, k: 8192, dtypes: [bf16], sparsity: ["2:4", dense]}
  - {label: large, m: 4096, n: 4096, k: 4096, dtypes: [fp8, fp8_e5m2], sparsity: ["2:4", dense]}
  - label: layouts
    m: 512
    n: 1024
    k: 768
    dtypes: [fp16]
    layouts: [nn, nt, tn, tt]
    configs: &operands
      tilelang: {operands: [ss, rs, sr, rr]}
  - {label: small, m: 128, n: 128, k: 128, dtypes: [bf16, int8, fp8_e5m2], configs: *operands}
  - {label: narrow, m: 128, n: 128, k: 128, dtypes: [int8], out_dtype: int8}
  - {label: narrow, m: 128, n: 128, k: 128, dtypes: [fp8_e5m2], out_dtype: fp8_e5m2}
  - {label: thin, m: 128, n: 8, k: 64, dtypes: [fp16, int8]}
