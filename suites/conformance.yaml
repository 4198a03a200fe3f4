name: conformance
description: Small problems of every kind, on the shapes where kernels go wrong. For checking, not for timing.
dtypes: [fp16]
shapes:
  - {label: dtypes, m: [24, 192], n: 256, k: 512, dtypes: [fp32, tf32, fp16, bf16, int8, fp8, fp8_e5m2, fp8_row, fp8_block, bf16_fp8]}
  - {label: layouts, m: 192, n: 256, k: 384, dtypes: [tf32, bf16, int8, fp8_block], layouts: [nn, tn, tt]}
  - {label: k tail, m: 107, n: 233, k: 311, layouts: [nn, nt, tn, tt]}
  - {label: k tail, m: 107, n: 233, k: 311, dtypes: [fp32, int8, fp8_block]}
  - {label: k tail, m: 1000, n: 999, k: 1001, dtypes: [fp16, bf16]}
  - {label: k tail, m: [20, 132], n: 208, k: 1216, dtypes: [bf16, fp8_block]}
  - {label: unwritten, m: 16, n: 104, k: 256, dtypes: [bf16, fp8_block]}
  - {label: split k, m: 16, n: 64, k: 4096, dtypes: [bf16, int8, fp8_block]}
  - {label: long k, m: [32, 128], n: 128, k: 32768, dtypes: [fp32, tf32, fp16, bf16, fp8, fp8_block]}
  - {label: misaligned, m: [8, 128], n: 128, k: 511, dtypes: [bf16]}
  - {label: three scale blocks, m: 128, n: 256, k: 384, dtypes: [fp8_block]}
  - {label: tiny, m: 1, n: 1, k: 1, dtypes: [fp32, fp16]}
  - {label: outputs, m: 128, n: 128, k: 256, dtypes: [int8], out_dtype: [fp16, int8]}
  - {label: outputs, m: 128, n: 128, k: 256, dtypes: [bf16, fp8_row], out_dtype: fp32}
  - {label: outputs, m: 128, n: 128, k: 256, dtypes: [fp8], out_dtype: [fp16, fp8]}
  - {label: accumulate, m: [16, 136], n: 128, k: 2048, dtypes: [bf16, int8, fp8_block], accumulate: true}
  - {label: accumulate, m: 136, n: 128, k: 256, dtypes: [bf16], out_dtype: fp32, accumulate: true}
  - {label: batch, m: 48, n: 80, k: 384, dtypes: [fp16, fp8, fp8_row, fp8_block], batch: 3}
  - {label: batch, m: 48, n: 80, k: 128, layouts: [tn], batch: 3, accumulate: true}
  - {label: sparse, m: 128, n: 128, k: 128, dtypes: [fp16, bf16, int8, fp8, fp8_e5m2], sparsity: "2:4"}
  - {label: sparse, m: 160, n: 208, k: 320, dtypes: [fp16, int8], layouts: [nn, nt, tn, tt], sparsity: "2:4"}
  - {label: sparse, m: 128, n: 128, k: 128, dtypes: [int8], out_dtype: [int8, fp16], sparsity: "2:4"}
  - {label: sparse, m: 128, n: 8, k: 64, sparsity: "2:4"}
  - {label: groups, n: 128, k: 256, dtypes: [fp16, bf16, fp8_block], groups: {rows: [128, 130, 65], kind: &kinds [contiguous, masked, packed]}}
  - {label: empty group, n: 128, k: 128, dtypes: [bf16, fp8_block], groups: {rows: [3, 0, 130], kind: *kinds}}
  - {label: groups, n: 128, k: 256, dtypes: [bf16], layouts: [nn], groups: [128, 130, 65]}
