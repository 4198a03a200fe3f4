"""A few rows times a large K-major weight matrix: the time is that of reading the weights.

All the (tile of N, step of K) pairs are dealt out to the programs in equal runs. With a whole number of
programs a tile that is split-K; with a whole number for each SM it is stream-K, which leaves no SM idle.
Whoever finishes a shared tile last sums its parts, so there is one launch and nothing to zero.
"""

import triton
import triton.language as tl

from gemmbench_triton.kernels.parts import (
    block_scales,
    collect,
    hand_in,
    multiply_add,
    outer_scales,
    store_tile,
)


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
) -> tl.tensor:
    if TMA:
        tile = matrix.load([first, k])
    else:
        line, depth = first + tl.arange(0, LINES)[:, None], k + tl.arange(0, BLOCK_K)[None, :]
        tile = tl.load(matrix + line.to(tl.int64) * K + depth, mask=(line < lines) & (depth < K), other=0.0)
    return tile


@triton.jit(do_not_specialize=["M"])
def decode_gemm(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    partials: tl.tensor,
    arrivals: tl.tensor,
    M: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    PROGRAMS: tl.constexpr,
    MOST_PARTS: tl.constexpr,
    STAGES: tl.constexpr,
    SWAP: tl.constexpr,
    TMA: tl.constexpr,
    SCALING: tl.constexpr,
    PRECISION: tl.constexpr,
    ACCUMULATE: tl.constexpr,
) -> None:
    STEPS: tl.constexpr = (K + BLOCK_K - 1) // BLOCK_K
    TILES: tl.constexpr = (N + BLOCK_N - 1) // BLOCK_N
    program = tl.program_id(0)
    begin, end = program * (TILES * STEPS) // PROGRAMS, (program + 1) * (TILES * STEPS) // PROGRAMS
    first_tile = begin // STEPS
    tiles = 1 if PROGRAMS % TILES == 0 else (end - 1) // STEPS + 1 - first_tile

    # Swapped, the kernel computes the transpose, so that N fills the matrix instruction's long, fixed side.
    rows, across = tl.arange(0, BLOCK_M), tl.arange(0, BLOCK_N)
    row = rows[None, :] if SWAP else rows[:, None]
    offset = across[:, None] if SWAP else across[None, :]

    for visited in range(tiles):
        tile = first_tile + visited
        acc = tl.zeros((row + offset).shape, partials.dtype.element_ty)
        first_step, last_step = tl.maximum(begin - tile * STEPS, 0), tl.minimum(end - tile * STEPS, STEPS)
        for step in tl.range(first_step, last_step, num_stages=STAGES):
            weights = _load(b, tile * BLOCK_N, step * BLOCK_K, N, K, BLOCK_N, BLOCK_K, TMA)
            inputs = _load(a, 0, step * BLOCK_K, M, K, BLOCK_M, BLOCK_K, TMA)
            scale = block_scales(
                a_scale, b_scale, rows, rows < M, tile * BLOCK_N, step * BLOCK_K, M, K, SCALING
            )
            if SWAP:
                acc = multiply_add(acc, weights, inputs.T, scale[None, :], SCALING, PRECISION)
            else:
                acc = multiply_add(acc, inputs, weights.T, scale[:, None], SCALING, PRECISION)

        column = tile * BLOCK_N + offset
        acc = outer_scales(acc, a_scale, b_scale, row, column, M, N, SCALING)
        places, mask = out + row * N + column, (row < M) & (column < N)
        # The programs whose runs hold this tile's first and last steps.
        first = ((tile * STEPS + 1) * PROGRAMS - 1) // (TILES * STEPS)
        parts = ((tile + 1) * STEPS * PROGRAMS - 1) // (TILES * STEPS) + 1 - first
        if MOST_PARTS == 1:
            store_tile(acc, places, mask, ACCUMULATE)
        else:
            shared = partials + tile * (MOST_PARTS * BLOCK_M * BLOCK_N) + row * BLOCK_N + offset
            if hand_in(acc, shared, row < M, arrivals + tile, program - first, parts):
                store_tile(
                    collect(shared, row < M, arrivals + tile, parts, MOST_PARTS), places, mask, ACCUMULATE
                )
