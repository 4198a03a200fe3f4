name: paths
description: The less usual paths, on one large shape.
shapes:
  - {label: sparse, m: 4096, n: 4096, k: 4096, dtypes: [bf16, int8], sparsity: "2:4"}
  - {label: dtypes, m: 4096, n: 4096, k: 4096, dtypes: [bf16, bf16_fp8, tf32, fp32]}
  - {label: accumulate, m: 4096, n: 4096, k: 4096, dtypes: [bf16], accumulate: true}
  - {label: batch, m: 4096, n: 4096, k: 4096, dtypes: [bf16], batch: 2}
  - {label: layouts, m: 4096, n: 4096, k: 4096, dtypes: [bf16], layouts: [nn, tn]}
