name: dtypes
description: Every dtype on a decode and a prefill shape; then other outputs, accumulation and batches.
shapes:
  - &decode
    label: decode
    m: 32
    n: 4096
    k: 4096
    dtypes: [fp32, tf32, fp16, bf16, int8, fp8, fp8_e5m2, fp8_row, fp8_block, bf16_fp8]
  - {<<: *decode, label: prefill, m: 4096}
  - {label: output, m: 4096, n: 4096, k: 4096, dtypes: [int8], out_dtype: fp16}
  - {label: output, m: 4096, n: 4096, k: 4096, dtypes: [bf16], out_dtype: fp32}
  - {label: accumulate, m: 4096, n: 4096, k: 4096, dtypes: [bf16], out_dtype: [bf16, fp32], accumulate: true}
  - {label: batch, m: 512, n: 512, k: 1024, dtypes: [bf16, int8, fp8_block], batch: 32}
