"""A Triton kernel under @triton.autotune. `check` tries each of its configs, and `tune` ranks them.

gemmbench check examples/triton_autotuned.py:matmul --shape 107x233x311 --dtype fp16
"""

import torch
import triton
from triton_matmul import matmul_kernel

CONFIGS = [
    triton.Config({"BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 32}, num_warps=4, num_stages=4),
    triton.Config({"BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 64}, num_warps=8, num_stages=3),
    triton.Config({"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 64}, num_warps=4, num_stages=4),
]
kernel = triton.autotune(CONFIGS, key=["m", "n", "k"])(matmul_kernel)


def matmul(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
    (m, k), n = a.shape, b.shape[1]

    def grid(config: dict[str, int]) -> tuple[int, int]:
        return triton.cdiv(m, config["BLOCK_M"]), triton.cdiv(n, config["BLOCK_N"])

    kernel[grid](a, b, out, m, n, k, *a.stride(), *b.stride())
