"""Tile scheduling: which tile a program takes, and how the parts of a split tile become one."""

import triton
import triton.language as tl


@triton.jit
def quotient(x: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """For results below `QUOTIENTS`, in a fraction of an integer division's time. The guess is never high."""
    guess = (x.to(tl.float32) * (0.999999 / divisor.to(tl.float32))).to(tl.int32)
    return guess + (x - guess * divisor >= divisor).to(tl.int32)


@triton.jit
def locate_tile(
    tile: tl.tensor,
    tiles_m: tl.tensor,
    tiles_n: tl.tensor,
    GROUP_M: tl.constexpr,
    QUICK: tl.constexpr = False,
) -> tuple[tl.tensor, tl.tensor]:
    """Walk the output in bands of GROUP_M tile rows, so that tiles in flight share operands in L2."""
    top = GROUP_M * (quotient(tile, GROUP_M * tiles_n) if QUICK else tile // (GROUP_M * tiles_n))
    within, height = tile - top * tiles_n, tl.minimum(tiles_m - top, GROUP_M)
    tile_n = quotient(within, height) if QUICK else within // height
    return top + within - tile_n * height, tile_n


@triton.jit
def find_group(
    tile_m: tl.tensor, starts: tl.tensor, counts: tl.tensor, GROUPS: tl.constexpr, BLOCK_M: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The group of a row of tiles, the tile's first row and the group's end; an empty span past the last."""
    groups = tl.arange(0, triton.next_power_of_2(GROUPS))
    start = tl.load(starts + groups, mask=groups < GROUPS, other=0)
    count = tl.load(counts + groups, mask=groups < GROUPS, other=0)
    tiles = tl.cdiv(count, BLOCK_M)
    within = tile_m - (tl.cumsum(tiles, 0) - tiles)
    mine = ((within >= 0) & (within < tiles)).to(tl.int32)
    return tl.sum(mine * groups), tl.sum(mine * (start + within * BLOCK_M)), tl.sum(mine * (start + count))


@triton.jit
def store_partial(
    acc: tl.tensor, places: tl.tensor, mask: tl.tensor, counters: tl.tensor, part: tl.tensor, parts: tl.tensor
) -> tl.tensor:
    """Store one part of a tile's sum, and tell whether all the others are there already."""
    tl.store(places + part * acc.numel, acc, mask=mask)
    tl.debug_barrier()  # every thread's stores come before the one thread that announces them
    return tl.atomic_add(counters, 1, sem="acq_rel") == parts - 1


@triton.jit
def sum_partials(places: tl.tensor, mask: tl.tensor, counters: tl.tensor, PARTS: tl.constexpr) -> tl.tensor:
    """Sum a tile's parts in a fixed order, and leave its counter at zero for the next call."""
    total = tl.zeros(places.shape, places.dtype.element_ty)
    for part in tl.static_range(PARTS):
        total += tl.load(places + part * places.numel, mask=mask, other=0, cache_modifier=".cg")
    tl.store(counters, 0)
    return total


@triton.jit
def share_of_tile(item: tl.tensor, whole_tiles: tl.tensor, parts: tl.tensor) -> tuple[tl.tensor, ...]:
    """A persistent program's item, as a tile, its part of K and the number of parts.

    The first `whole_tiles` items fill whole waves. The later tiles are split, for all SMs to share.
    """
    tail, split = tl.maximum(item - whole_tiles, 0), item >= whole_tiles
    tile = quotient(tail, parts)
    return tl.minimum(item, whole_tiles) + tile, tail - tile * parts, 1 + split.to(tl.int32) * (parts - 1)


@triton.jit
def walk_groups(
    tile: tl.tensor,
    group: tl.tensor,
    first_tile: tl.tensor,
    counts: tl.tensor,
    groups: tl.tensor,
    tiles_n: tl.tensor,
    BLOCK_M: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Move from `group`, which starts at `first_tile`, to the one with `tile`; past the last, no rows."""
    rows = tl.load(counts + tl.minimum(group, groups - 1))
    while (group < groups) & (tile >= first_tile + tl.cdiv(rows, BLOCK_M) * tiles_n):
        first_tile += tl.cdiv(rows, BLOCK_M) * tiles_n
        group += 1
        rows = tl.load(counts + tl.minimum(group, groups - 1))
    return group, first_tile, rows * (group < groups)


@triton.jit
def _step(part: tl.tensor, parts: tl.tensor) -> tl.tensor:
    return tl.where(part == 0, 1 - parts, 1)


@triton.jit
def check_in(counter: tl.tensor, part: tl.tensor, parts: tl.tensor) -> tl.tensor:
    """Say that this part of a tile is running. Returns the ticket for `arrive`. See `SplitKMode.SHARED`."""
    return tl.atomic_add(counter, _step(part, parts), sem="relaxed") + 128 >> 8


@triton.jit
def arrive(
    counter: tl.tensor, ticket: tl.tensor, part: tl.tensor, parts: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Say that this part is stored. Returns the range of the tile's `parts` shares that it must now sum."""
    late = (ticket & 0xFF != 0).to(tl.int32)
    change = (_step(part, parts) << 8) + (late << 16)
    state = tl.atomic_add(counter, change, sem="acq_rel") + change
    last = state & 0xFFFF == 0
    while (state & 0xFF == 0) & (state & 0xFF00 != 0):  # only for parts that are all running
        state = tl.atomic_add(counter, 0, sem="acquire")
    shared = state == ticket << 8
    return tl.where(shared, part, 0), tl.where(shared, part + 1, last.to(tl.int32) * parts)
