"""Tile scheduling: which tile a block takes, and how the parts of a split tile become one.

A kernel with a block for each tile gets the grouped order from `T.use_swizzle` instead.
"""

from typing import Any

import tilelang.language as T


def locate_tile(tile: Any, tiles_m: Any, tiles_n: Any, group_m: int) -> tuple[Any, Any]:
    """Walk the output in bands of group_m tile rows, so that tiles in flight share operands in L2."""
    band, within = T.truncdiv(tile, group_m * tiles_n), T.truncmod(tile, group_m * tiles_n)
    height = T.min(tiles_m - band * group_m, group_m)
    return band * group_m + T.truncmod(within, height), T.truncdiv(within, height)


@T.macro
def hand_in(arrivals: Any, tile: Any, arrived: Any) -> None:
    """Announce that this block's part of a tile is stored. `arrived[0]`, shared, counts the parts before it.

    The block that comes last must collect the parts, and set `arrivals[tile]` to zero for the next call.
    """
    T.sync_threads()
    for _ in T.Parallel(1):
        arrived[0] = T.atomic_add(arrivals[tile], 1, memory_order="acq_rel", return_prev=True)
    T.sync_threads()


def collect(partials: Any, tile: Any, row: Any, column: Any) -> Any:
    """Sum an element's parts in a fixed order, as one expression, so that all the loads are in flight."""
    terms = [partials[tile, part, row, column] for part in range(int(partials.shape[1]))]
    return sum(terms[1:], terms[0])
