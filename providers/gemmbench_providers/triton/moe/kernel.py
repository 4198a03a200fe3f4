"""One kernel for both GEMMs. The first gathers its tokens as it loads them, and ends in SwiGLU."""

import triton
import triton.language as tl


@triton.jit
def _find_rows(
    ends: tl.tensor, tile: tl.tensor, EXPERTS: tl.constexpr, LANES: tl.constexpr, BLOCK_M: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The expert that has the `tile`th tile of rows, the tile's first row, and the end of the expert's."""
    lane = tl.arange(0, LANES)
    end = tl.load(ends + lane, mask=lane < EXPERTS, other=0)
    start = tl.load(ends + lane - 1, mask=(lane > 0) & (lane < EXPERTS), other=0)
    tiles = (end - start + BLOCK_M - 1) // BLOCK_M
    within = tile - (tl.cumsum(tiles, 0) - tiles)
    own = (within >= 0) & (within < tiles)
    first = tl.sum(tl.where(own, start + within * BLOCK_M, 0))
    return tl.sum(tl.where(own, lane, 0)).to(tl.int64), first, tl.sum(tl.where(own, end, 0))


@triton.jit
def _multiply_add(
    sums: tl.tensor,
    left: tl.tensor,
    left_scale: tl.tensor,
    b: tl.tensor,
    b_scale: tl.tensor,
    b_zero: tl.tensor,
    expert: tl.tensor,
    column: tl.tensor,
    at: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    SCALE_K: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """One step of K, from `at`. B and its scales are K-major, and one scale covers the whole step."""
    line = expert * N + column
    if b.dtype.element_ty == tl.uint8:
        pairs = tl.load(b + line[:, None] * (K // 2) + at // 2 + tl.arange(0, BLOCK_K // 2)[None, :])
        place = line * (K // SCALE_K) + at // SCALE_K
        codes = tl.interleave(pairs & 15, pairs >> 4).to(tl.float32)
        if b_zero is None:
            codes -= 8
        else:
            codes -= tl.load(b_zero + place).to(tl.float32)[:, None]
        right = (codes * tl.load(b_scale + place).to(tl.float32)[:, None]).to(left.dtype)
        sums = tl.dot(left, tl.trans(right), sums)
    else:
        depth = at + tl.arange(0, BLOCK_K)[:, None]
        right = tl.load(b + line[None, :] * K + depth, mask=depth < K, other=0.0)
        if b_scale is None:
            sums = tl.dot(left, right, sums)
        else:
            block = expert * tl.cdiv(N, SCALE_K) + column // SCALE_K
            right_scale = tl.load(b_scale + block * tl.cdiv(K, SCALE_K) + at // SCALE_K)
            sums += tl.dot(left, right) * left_scale[:, None] * right_scale[None, :]
    return sums


@triton.jit
def expert_gemm(
    a: tl.tensor,
    a_scale: tl.tensor,
    b: tl.tensor,
    b_scale: tl.tensor,
    b_zero: tl.tensor,
    out: tl.tensor,
    tokens: tl.tensor,
    ends: tl.tensor,
    a_rows: tl.tensor,
    WIDTH: tl.constexpr,
    K: tl.constexpr,
    SCALE_K: tl.constexpr,
    EXPERTS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """With `tokens` it is gate_up, whose B has twice the `WIDTH` of `out`. A's scales are M-major."""
    GATED: tl.constexpr = tokens is not None
    N: tl.constexpr = 2 * WIDTH if GATED else WIDTH
    ACROSS: tl.constexpr = (WIDTH + BLOCK_N - 1) // BLOCK_N
    expert, first, end = _find_rows(ends, tl.program_id(0) // ACROSS, EXPERTS, LANES, BLOCK_M)
    if first >= end:  # the grid has room for the worst routing
        return
    row, column = first + tl.arange(0, BLOCK_M), tl.program_id(0) % ACROSS * BLOCK_N + tl.arange(0, BLOCK_N)
    # Past an edge the last row or column is read again, so that the loads need no mask for it.
    source, read = tl.minimum(row, end - 1), tl.minimum(column, WIDTH - 1)
    if GATED:
        source = tl.load(tokens + source)
    sums, up = tl.zeros([BLOCK_M, BLOCK_N], tl.float32), tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for at in range(0, K, BLOCK_K):
        depth = at + tl.arange(0, BLOCK_K)[None, :]
        left = tl.load(a + source.to(tl.int64)[:, None] * K + depth, mask=depth < K, other=0.0)
        scale = 1.0
        if a_scale is not None:
            scale = tl.load(a_scale + at // SCALE_K * a_rows + source)
        sums = _multiply_add(sums, left, scale, b, b_scale, b_zero, expert, read, at, N, K, SCALE_K, BLOCK_K)
        if GATED:
            up = _multiply_add(
                up, left, scale, b, b_scale, b_zero, expert, WIDTH + read, at, N, K, SCALE_K, BLOCK_K
            )
    if GATED:
        sums = sums * tl.sigmoid(sums) * up
    place = out + row.to(tl.int64)[:, None] * WIDTH + column[None, :]
    tl.store(place, sums.to(out.dtype.element_ty), mask=(row < end)[:, None] & (column < WIDTH)[None, :])
