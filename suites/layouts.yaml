name: layouts
description: The four layouts, on a large shape and on one with no aligned row.
layouts: [nn, nt, tn, tt]
shapes:
  - {label: large, m: 4096, n: 4096, k: 4096, dtypes: [bf16, int8, fp8]}
  - {label: skinny, m: 16, n: 4096, k: 4096, dtypes: [bf16]}
  - {label: odd, m: 1000, n: 999, k: 1001, dtypes: [fp16]}
