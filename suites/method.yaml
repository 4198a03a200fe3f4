name: method
description: Three sizes on which the timer, the cache and the regime each change the answer.
dtypes: [bf16]
providers: [torch]
shapes:
  - [16, 1024, 1024]
  - [16, 4096, 4096]
  - [4096, 4096, 7168]
