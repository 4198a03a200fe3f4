"""The general kernel: any size, stride and dtype, with batches, groups and split-K."""

import triton
import triton.language as tl

from gemmbench_providers.triton.kernels.parts import (
    SCALE_BLOCK,
    block_scales,
    multiply_add,
    outer_scales,
    store_tile,
)
from gemmbench_providers.triton.kernels.scheduler import find_group, locate_tile, store_partial, sum_partials


@triton.jit
def tiled_gemm(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    partials: tl.tensor,
    counters: tl.tensor,
    group_starts: tl.tensor,
    group_rows: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    tiles_m: tl.tensor,
    stride_am: tl.tensor,
    stride_ak: tl.tensor,
    stride_bk: tl.tensor,
    stride_bn: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GROUP_M: tl.constexpr,
    SPLIT_K: tl.constexpr,
    GROUPS: tl.constexpr,
    K_TAIL: tl.constexpr,
    SCALING: tl.constexpr,
    PRECISION: tl.constexpr,
    ACCUMULATE: tl.constexpr,
) -> None:
    tile, part = tl.program_id(0) // SPLIT_K, tl.program_id(0) % SPLIT_K
    tiles_n = tl.cdiv(N, BLOCK_N)
    tile_m, tile_n = locate_tile(tile % (tiles_m * tiles_n), tiles_m, tiles_n, GROUP_M)
    # All offsets are 64-bit, for tensors past 2^31 elements.
    item = (tile // (tiles_m * tiles_n)).to(tl.int64)
    if GROUPS:
        group, first_row, end_row = find_group(tile_m, group_starts, group_rows, GROUPS, BLOCK_M)
        if first_row >= end_row:
            return
        b_item = group.to(tl.int64)
    else:
        first_row, end_row, b_item = tile_m * BLOCK_M, M, item
    if SCALING == "tensor":
        a_scale += item
        b_scale += b_item
    elif SCALING == "row":
        a_scale += item * M
        b_scale += b_item * N
    elif SCALING != "none":
        b_scale += b_item * tl.cdiv(N, SCALE_BLOCK) * tl.cdiv(K, SCALE_BLOCK)
        if SCALING == "block":
            a_scale += item * M * tl.cdiv(K, SCALE_BLOCK)

    rows = first_row.to(tl.int64) + tl.arange(0, BLOCK_M)
    columns = tile_n.to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    row_mask, column_mask = rows < end_row, columns < N
    # The parts take the steps along K in turn. The one whose turn it would be gets the tail.
    depth = part.to(tl.int64) * BLOCK_K + tl.arange(0, BLOCK_K)
    a += item * M * K + rows[:, None] * stride_am + depth[None, :] * stride_ak
    b += b_item * K * N + depth[:, None] * stride_bk + columns[None, :] * stride_bn
    a_step = tl.cast(stride_ak, tl.int64) * (SPLIT_K * BLOCK_K)
    b_step = tl.cast(stride_bk, tl.int64) * (SPLIT_K * BLOCK_K)
    steps = K // BLOCK_K

    acc = tl.zeros((BLOCK_M, BLOCK_N), partials.dtype.element_ty)
    for step in range(part, steps, SPLIT_K):
        left = tl.load(a, mask=row_mask[:, None], other=0.0)
        right = tl.load(b, mask=column_mask[None, :], other=0.0)
        scale = block_scales(
            a_scale, b_scale, rows, row_mask, tile_n * BLOCK_N, step * BLOCK_K, M, K, SCALING
        )
        acc = multiply_add(acc, left, right, scale[:, None], SCALING, PRECISION)
        a += a_step
        b += b_step
    if K_TAIL:  # peeled, so that the loop above needs no mask along K
        inside = (steps * BLOCK_K + tl.arange(0, BLOCK_K) < K) & (part == steps % SPLIT_K)
        left = tl.load(a, mask=row_mask[:, None] & inside[None, :], other=0.0)
        right = tl.load(b, mask=inside[:, None] & column_mask[None, :], other=0.0)
        scale = block_scales(
            a_scale, b_scale, rows, row_mask, tile_n * BLOCK_N, steps * BLOCK_K, M, K, SCALING
        )
        acc = multiply_add(acc, left, right, scale[:, None], SCALING, PRECISION)

    acc = outer_scales(acc, a_scale, b_scale, rows[:, None], columns[None, :], M, N, SCALING)
    out += (item * M + rows[:, None]) * N + columns[None, :]
    mask = row_mask[:, None] & column_mask[None, :]
    if SPLIT_K == 1:
        store_tile(acc, out, mask, ACCUMULATE)
    else:
        partials += tile.to(tl.int64) * (SPLIT_K * BLOCK_M * BLOCK_N)
        partials += tl.arange(0, BLOCK_M)[:, None] * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
        if store_partial(acc, partials, mask, counters + tile, part, SPLIT_K):
            store_tile(sum_partials(partials, mask, counters + tile, SPLIT_K), out, mask, ACCUMULATE)
