"""A Triton kernel behind a plain function.

gemmbench run --shape 4096x4096x4096 --providers torch,examples/triton_matmul.py:matmul
"""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul_kernel(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    a_row: tl.tensor, a_column: tl.tensor, b_row: tl.tensor, b_column: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    accumulator = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range(tl.cdiv(k, BLOCK_K)):
        depth = step * BLOCK_K + tl.arange(0, BLOCK_K)
        left = tl.load(a + rows * a_row + depth[None, :] * a_column, (rows < m) & (depth[None, :] < k), 0.0)
        right = tl.load(
            b + depth[:, None] * b_row + columns * b_column, (depth[:, None] < k) & (columns < n), 0.0
        )
        accumulator = tl.dot(left, right, accumulator, input_precision="ieee")
    tl.store(out + rows * n + columns, accumulator.to(out.dtype.element_ty), (rows < m) & (columns < n))


def matmul(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor,
    block_m: int = 128, block_n: int = 128, block_k: int = 32,
) -> None:  # fmt: skip
    (m, k), n = a.shape, b.shape[1]
    grid = (triton.cdiv(m, block_m), triton.cdiv(n, block_n))
    matmul_kernel[grid](a, b, out, m, n, k, *a.stride(), *b.stride(), block_m, block_n, block_k, num_stages=4)
