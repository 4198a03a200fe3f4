name: smoke
description: Seconds on any machine, to see that everything works.
dtypes: [fp32, bf16]
shapes:
  - {label: skinny, m: [1, 16, 64], n: 256, k: 256}
  - {label: odd, m: 107, n: 233, k: 311}
