"""Tile scheduling: which tile a block takes, and how the parts of a split tile become one.

A kernel with a block for each tile gets the grouped order from `T.use_swizzle` instead.
"""

from typing import Any

import tilelang.language as T

from gemmbench_providers.tilelang.kernels.parts import kept

# A store that signals the receiver's barrier. A plain one would need a fence, as slow as a trip to L2.
SEND = """
__device__ __forceinline__ void send(int rank, void *slot, void *bar, float a, float b, float c, float d) {
  asm volatile(
      "{.reg .b32 to, bar; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 bar, %2, %0;"
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, [bar];}"
      :: "r"(rank), "r"((unsigned)__cvta_generic_to_shared(slot)),
         "r"((unsigned)__cvta_generic_to_shared(bar)), "f"(a), "f"(b), "f"(c), "f"(d) : "memory");
}
"""


QUOTIENT = """
__device__ __forceinline__ int quotient(int x, int divisor) {
  const int guess = (float)x * __fdividef(0.999999f, (float)divisor);
  return guess + (x - guess * divisor >= divisor);
}
"""


def quotient(x: Any, divisor: Any) -> Any:
    """For results below `QUOTIENTS`, in a fraction of an integer division's time. The guess is never high."""
    return T.call_pure_extern("int32", "quotient", x, divisor)


def locate_tile(tile: Any, tiles_m: Any, tiles_n: Any, group_m: int) -> tuple[Any, Any]:
    """Walk the output in bands of group_m tile rows, so that tiles in flight share operands in L2."""
    (top,) = kept(quotient(tile, group_m * tiles_n) * group_m)
    within, height = kept(tile - top * tiles_n, T.min(tiles_m - top, group_m))
    (tile_n,) = kept(quotient(within, height))
    return top + within - tile_n * height, tile_n


def share_of_tile(item: Any, whole_tiles: Any, parts: Any) -> tuple[Any, Any, Any]:
    """A persistent block's item, as a tile, its part of K and the number of parts.

    The first `whole_tiles` items fill whole waves. The later tiles are split, for all SMs to share.
    """
    tail = T.max(item - whole_tiles, 0)
    (tile,) = kept(quotient(tail, parts))
    return T.min(item, whole_tiles) + tile, tail - tile * parts, T.Select(item < whole_tiles, 1, parts)


@T.macro
def count_arrival(counters: Any, tile: Any, arrived: Any) -> None:
    """Announce that this block's part of a tile is stored. `arrived[0]`, shared, counts the parts before it.

    The block that comes last must collect the parts, and set `counters[tile]` to zero for the next call.
    """
    T.sync_threads()
    for _ in T.Parallel(1):
        arrived[0] = T.atomic_add(counters[tile], 1, memory_order="acq_rel", return_prev=True)
    T.sync_threads()


def sum_partials(partials: Any, tile: Any, row: Any, column: Any) -> Any:
    """Sum an element's parts in a fixed order, as one expression, so that all the loads are in flight."""
    terms = [partials[tile, part, row, column] for part in range(int(partials.shape[1]))]
    return sum(terms[1:], terms[0])


@T.macro
def walk_groups(tile: Any, cursor: Any, counts: Any, tiles_n: Any, block_m: int) -> tuple[Any, Any, Any]:
    """The group that holds `tile`, its number within that group, and the group's rows; past the last, none.

    `cursor` keeps the next group, the first tile of the one before it, and that one's rows.
    """
    while cursor[0] < counts.shape[0] and tile >= cursor[1] + T.ceildiv(cursor[2], block_m) * tiles_n:
        cursor[1] += T.ceildiv(cursor[2], block_m) * tiles_n
        cursor[2] = counts[cursor[0]]
        cursor[0] += 1
    inside = tile < cursor[1] + T.ceildiv(cursor[2], block_m) * tiles_n
    return cursor[0] - 1, T.Select(inside, tile - cursor[1], 0), T.Select(inside, cursor[2], 0)


def _step(part: Any, parts: Any) -> Any:
    return T.Select(part == 0, 1 - parts, 1)


@T.macro
def check_in(counters: Any, index: Any, before: Any, part: Any, parts: Any) -> None:
    """Say that this warp of a tile's part is running. See `SplitKMode.SHARED`.

    Nothing reads `before[0]` until `arrive`, so the warp does not wait for it here.
    """
    T.assume(0 <= index < counters.shape[0])
    if T.get_thread_binding() % 32 == 0:
        before[0] = T.atomic_add(counters[index], _step(part, parts), "relaxed", return_prev=True)


@T.macro
def arrive(counters: Any, index: Any, before: Any, part: Any, parts: Any) -> list[Any]:
    """Say that this warp has stored its rows. Returns the range of their `parts` shares that it must sum."""
    T.assume(0 <= index < counters.shape[0])
    T.sync_warp()
    state = T.alloc_local((2,), "int32")  # as this part left the counter, and as it is now
    (ticket,) = kept(T.shfl_sync(before[0], 0) + 128 >> 8)
    change = _step(part, parts) * 0x100 + T.Select(ticket & 0xFF != 0, 0x10000, 0)
    if T.get_thread_binding() % 32 == 0:
        state[0] = T.atomic_add(counters[index], change, "acq_rel", return_prev=True)
    state[0] = T.shfl_sync(state[0], 0) + change
    state[1] = state[0]
    while state[1] & 0xFF == 0 and state[1] & 0xFF00 != 0:  # only for parts that are all running
        state[1] = T.atomic_load(counters[index], memory_order="acquire")
        state[1] = T.shfl_sync(state[1], 0)
    T.sync_warp()
    shared, last = state[1] == ticket << 8, state[0] & 0xFFFF == 0
    return kept(T.Select(shared, part, 0), T.Select(shared, part + 1, T.Select(last, parts, 0)))
