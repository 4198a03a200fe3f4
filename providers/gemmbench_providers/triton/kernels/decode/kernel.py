"""A few rows times a large weight matrix: the time is that of reading the weights.

K is split only where there are too few tiles of N for the SMs, since the reduction costs a microsecond.
Whoever finishes a shared tile last sums its parts, so there is one launch and nothing to zero.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_wait

from gemmbench_providers.triton.kernels.epilogue import column_of_b, store_transposed
from gemmbench_providers.triton.kernels.parts import block_scales, multiply_add, outer_scales, store_tile
from gemmbench_providers.triton.kernels.scheduler import store_partial, sum_partials


@triton.jit
def _load(
    matrix: tl.tensor,
    first: tl.tensor,
    k: tl.tensor,
    lines: tl.tensor,
    K: tl.tensor,
    LINES: tl.constexpr,
    BLOCK_K: tl.constexpr,
    TMA: tl.constexpr,
    K_MAJOR: tl.constexpr,
    ACTIVATION: tl.constexpr,
) -> tl.tensor:
    """[LINES, BLOCK_K] of a matrix that is stored as [lines, K], or else as [K, lines]."""
    if TMA:
        tile = matrix.load([first, k]) if K_MAJOR else matrix.load([k, first]).T
    else:
        line, depth = first + tl.arange(0, LINES)[:, None], k + tl.arange(0, BLOCK_K)[None, :]
        stored = column_of_b(line, lines, ACTIVATION)
        offsets = stored.to(tl.int64) * K + depth if K_MAJOR else depth.to(tl.int64) * lines + stored
        tile = tl.load(matrix + offsets, mask=(line < lines) & (depth < K), other=0.0)
    return tile


@triton.jit(do_not_specialize=["M"])
def decode_gemm(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    bias: tl.tensor,
    partials: tl.tensor,
    counters: tl.tensor,
    M: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    SPLIT_K: tl.constexpr,
    STAGES: tl.constexpr,
    SWAP: tl.constexpr,
    TMA: tl.constexpr,
    K_MAJOR: tl.constexpr,
    PDL: tl.constexpr,
    SCALING: tl.constexpr,
    PRECISION: tl.constexpr,
    ACCUMULATE: tl.constexpr,
    ACTIVATION: tl.constexpr,
) -> None:
    STEPS: tl.constexpr = (K + BLOCK_K - 1) // BLOCK_K
    tile, part = tl.program_id(0) // SPLIT_K, tl.program_id(0) % SPLIT_K
    # Swapped, the kernel computes the transpose, so that N fills the MMA's long, fixed side.
    rows, across = tl.arange(0, BLOCK_M), tl.arange(0, BLOCK_N)
    row = rows[None, :] if SWAP else rows[:, None]
    offset = across[:, None] if SWAP else across[None, :]

    if PDL:  # letting the next kernel start early too would slow this one's reads
        gdc_wait()
    acc = tl.zeros((row + offset).shape, partials.dtype.element_ty)
    # With num_stages on the loop itself, the scales are pipelined along with the operands.
    for step in tl.range(part * STEPS // SPLIT_K, (part + 1) * STEPS // SPLIT_K, num_stages=STAGES):
        weights = _load(b, tile * BLOCK_N, step * BLOCK_K, N, K, BLOCK_N, BLOCK_K, TMA, K_MAJOR, ACTIVATION)
        inputs = _load(a, 0, step * BLOCK_K, M, K, BLOCK_M, BLOCK_K, TMA, True, "none")
        scale = block_scales(a_scale, b_scale, rows, rows < M, tile * BLOCK_N, step * BLOCK_K, M, K, SCALING)
        if SWAP:
            acc = multiply_add(acc, weights, inputs.T, scale[None, :], SCALING, PRECISION)
        else:
            acc = multiply_add(acc, inputs, weights.T, scale[:, None], SCALING, PRECISION)

    column = tile * BLOCK_N + offset
    scale_column = column_of_b(column, N, ACTIVATION)
    INTEGERS: tl.constexpr = partials.dtype.element_ty == tl.int32  # their parts are summed before scaling
    if not INTEGERS:
        acc = outer_scales(acc, a_scale, b_scale, row, scale_column, M, N, SCALING)
    if SPLIT_K > 1:
        partials += tile * (SPLIT_K * BLOCK_M * BLOCK_N) + row * BLOCK_N + offset
        if not store_partial(acc, partials, row < M, counters + tile, part, SPLIT_K):
            return
        acc = sum_partials(partials, row < M, counters + tile, SPLIT_K)
    if INTEGERS:
        acc = outer_scales(acc, a_scale, b_scale, row, scale_column, M, N, SCALING)
    if bias is None and ACTIVATION == "none":
        store_tile(acc, out + (row * N + column), (row < M) & (column < N), ACCUMULATE)
    else:
        down = rows[None, :]
        store_transposed(acc if SWAP else acc.T, bias, out, down, down < M, tile * BLOCK_N, N, ACTIVATION)
