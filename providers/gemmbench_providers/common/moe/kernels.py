"""The kernels around an MoE layer's GEMMs."""

import triton
import triton.language as tl

from gemmbench_providers.common.unfused.kernels import follow, quantized


@triton.jit(do_not_specialize=["pairs"])
def count_pairs(
    ids: tl.tensor, rows: tl.tensor, pairs: tl.tensor, BLOCK: tl.constexpr, PDL: tl.constexpr
) -> None:
    """A program for each expert."""
    follow(PDL)
    own, lane = tl.zeros([BLOCK], tl.int32), tl.arange(0, BLOCK)
    for first in range(0, pairs, BLOCK):
        chosen = tl.load(ids + first + lane, mask=first + lane < pairs, other=-1)
        own += (chosen == tl.program_id(0)).to(tl.int32)
    tl.store(rows + tl.program_id(0), tl.sum(own))


@triton.jit(do_not_specialize=["pairs", "top_k", "alignment", "least"])
def sort_pairs(
    ids: tl.tensor,
    tokens: tl.tensor,
    places: tl.tensor,
    starts: tl.tensor,
    rows: tl.tensor,
    ends: tl.tensor,
    tile_experts: tl.tensor,
    pairs: tl.tensor,
    top_k: tl.tensor,
    alignment: tl.tensor,
    least: tl.tensor,
    COUNTED: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """A program for each expert. Unless `rows` is `COUNTED`, the pairs fit a block, and each counts all."""
    follow(PDL)
    expert, lane, other = tl.program_id(0), tl.arange(0, BLOCK), tl.arange(0, LANES)
    chosen = tl.load(ids + lane, mask=lane < pairs, other=-1)
    if COUNTED:
        counts = tl.load(rows + other, mask=other <= expert, other=0)
    else:
        counts = tl.histogram(tl.maximum(chosen, 0), LANES, mask=chosen >= 0)
    rooms = tl.cdiv(tl.maximum(counts, least), alignment) * alignment
    start = tl.sum(tl.where(other < expert, rooms, 0))
    end = start
    for first in range(0, pairs, BLOCK):
        pair, own = first + lane, (chosen == expert).to(tl.int32)
        chosen = tl.load(ids + BLOCK + pair, mask=BLOCK + pair < pairs, other=-1)
        place = end + tl.cumsum(own, 0) - 1
        tl.store(tokens + place, pair // top_k, mask=own > 0)
        tl.store(places + pair, place, mask=own > 0)
        end += tl.sum(own)
    tl.store(starts + expert, start)
    tl.store(ends + expert, end)
    if not COUNTED:
        tl.store(rows + expert, end - start)
    if tile_experts is not None:
        last = tl.cdiv(end, alignment)
        for first in range(start // alignment, last, BLOCK):
            tl.store(tile_experts + first + lane, expert, mask=first + lane < last)
        for first in range(end, last * alignment, BLOCK):
            tl.store(tokens + first + lane, -1, mask=first + lane < last * alignment)


@triton.jit(do_not_specialize=["count", "top_k", "group_room", "group_stride", "row_stride", "block_stride"])
def move_rows(
    source: tl.tensor,
    places: tl.tensor,
    data: tl.tensor,
    scale: tl.tensor,
    count: tl.tensor,
    top_k: tl.tensor,
    group_room: tl.tensor,
    group_stride: tl.tensor,
    row_stride: tl.tensor,
    block_stride: tl.tensor,
    WIDTH: tl.constexpr,
    GATHER: tl.constexpr,
    SWIGLU: tl.constexpr,
    LARGEST: tl.constexpr,
    RUNS: tl.constexpr,
    RUN: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """Write `count` rows of `data`: those at `places`, or else the first. Each run of a row has one scale."""
    follow(PDL)
    ACROSS: tl.constexpr = (WIDTH + RUN - 1) // RUN
    run = tl.program_id(0) * RUNS + tl.arange(0, RUNS)[:, None]
    pair, block = run // ACROSS, run % ACROSS
    column, real = block * RUN + tl.arange(0, RUN)[None, :], pair < count
    row, inside = (
        pair if places is None else tl.load(places + pair, mask=real, other=0),
        real & (column < WIDTH),
    )
    source += (pair // top_k if GATHER else row).to(tl.int64) * (2 * WIDTH if SWIGLU else WIDTH) + column
    values = tl.load(source, mask=inside, other=0.0).to(tl.float32)
    if SWIGLU:
        values *= tl.sigmoid(values) * tl.load(source + WIDTH, mask=inside, other=0.0).to(tl.float32)
    if scale is not None:
        peak = tl.max(tl.abs(values), 1, keep_dims=True)
        values = quantized(values, peak, LARGEST, data.dtype.element_ty)
        scale += row // group_room * group_stride + row % group_room * row_stride + block * block_stride
        tl.store(scale, peak / LARGEST, mask=real)
    tl.store(data + row.to(tl.int64) * WIDTH + column, values.to(data.dtype.element_ty), mask=inside)


@triton.jit
def combine(
    results: tl.tensor,
    places: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    K: tl.constexpr,
    TOP_K: tl.constexpr,
    BLOCK: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """Without `places`, each pair's result is in the row of its own number."""
    follow(PDL)
    token, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for choice in tl.static_range(TOP_K):
        pair = token * TOP_K + choice
        row = pair if places is None else tl.load(places + pair).to(tl.int64)
        result = tl.load(results + row * K + column, mask=column < K, other=0.0)
        total += tl.load(weights + pair) * result.to(tl.float32)
    tl.store(out + token * K + column, total.to(out.dtype.element_ty), mask=column < K)
