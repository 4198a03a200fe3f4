"""The steps around an MoE layer's GEMMs on a GPU. A pair is a token with one of its experts."""

import triton
import triton.language as tl


@triton.jit
def sort_pairs(
    ids: tl.tensor,
    tokens: tl.tensor,
    places: tl.tensor,
    ends: tl.tensor,
    pairs: tl.tensor,
    TOP_K: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A block for each expert. It counts the earlier experts' pairs itself, so no block waits for another."""
    expert, lane = tl.program_id(0), tl.arange(0, BLOCK)
    earlier = tl.zeros([BLOCK], tl.int32)
    for first in range(0, pairs, BLOCK):
        earlier += (tl.load(ids + first + lane, mask=first + lane < pairs, other=expert) < expert).to(
            tl.int32
        )
    end = tl.sum(earlier)
    for first in range(0, pairs, BLOCK):
        pair = first + lane
        own = tl.load(ids + pair, mask=pair < pairs, other=-1) == expert
        place = end + tl.cumsum(own.to(tl.int32), 0) - 1
        tl.store(tokens + place, pair // TOP_K, mask=own)
        tl.store(places + pair, place, mask=own)
        end += tl.sum(own.to(tl.int32))
    tl.store(ends + expert, end)


@triton.jit
def combine(
    results: tl.tensor,
    places: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    K: tl.constexpr,
    TOP_K: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    token, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for choice in tl.static_range(TOP_K):
        pair = token * TOP_K + choice
        row = tl.load(results + tl.load(places + pair).to(tl.int64) * K + column, mask=column < K, other=0.0)
        total += tl.load(weights + pair) * row.to(tl.float32)
    tl.store(out + token * K + column, total.to(out.dtype.element_ty), mask=column < K)
