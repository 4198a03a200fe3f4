"""Large problems: resident programs, fed by TMA, each walking over many tiles.

The loops over tiles and over K are fused, so the next tile's loads run under this one's store.
"""

import triton
import triton.language as tl

from gemmbench_providers.triton.kernels.parts import block_scales, multiply_add, narrow, outer_scales
from gemmbench_providers.triton.kernels.scheduler import locate_tile


@triton.jit
def persistent_gemm(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GROUP_M: tl.constexpr,
    PROGRAMS: tl.constexpr,
    STAGES: tl.constexpr,
    LAYOUT: tl.constexpr,
    SCALING: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    # The store keeps its own count of tiles: a value shared with the loads would stop the fusion's overlap.
    stored = tl.program_id(0) - PROGRAMS
    for tile in tl.range(tl.program_id(0), tiles_m * tiles_n, PROGRAMS, num_stages=STAGES, flatten=True):
        tile_m, tile_n = locate_tile(tile, tiles_m, tiles_n, GROUP_M)
        row, column = tile_m * BLOCK_M, tile_n * BLOCK_N
        rows = row + tl.arange(0, BLOCK_M)
        acc = tl.zeros((BLOCK_M, BLOCK_N), tl.int32 if a.dtype == tl.int8 else tl.float32)
        for step in range(tl.cdiv(K, BLOCK_K)):
            k = step * BLOCK_K
            left = a.load([row, k]) if LAYOUT == "nn" or LAYOUT == "nt" else a.load([k, row]).T
            right = b.load([k, column]) if LAYOUT == "nn" or LAYOUT == "tn" else b.load([column, k]).T
            scale = block_scales(a_scale, b_scale, rows, rows < M, column, k, M, K, SCALING)
            acc = multiply_add(acc, left, right, scale[:, None], SCALING, PRECISION)

        stored += PROGRAMS
        tile_m, tile_n = locate_tile(stored, tiles_m, tiles_n, GROUP_M)
        row, column = tile_m * BLOCK_M, tile_n * BLOCK_N
        columns = column + tl.arange(0, BLOCK_N)
        acc = outer_scales(
            acc, a_scale, b_scale, row + tl.arange(0, BLOCK_M)[:, None], columns[None, :], M, N, SCALING
        )
        # In two halves, which leaves shared memory for one more stage of operands.
        halves = tl.split(narrow(acc, out.dtype).reshape(BLOCK_M, 2, BLOCK_N // 2).permute(0, 2, 1))
        out.store([row, column], halves[0])
        out.store([row, column + BLOCK_N // 2], halves[1])
