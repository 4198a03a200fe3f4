"""From a consumer's accumulators to the output. Each warp sees to its own 16 rows, and waits for no other."""

from typing import Any

import tilelang.language as T

from gemmbench_kernels import SLAB
from gemmbench_tilelang.kernels.persistent.roles import Consumer, Item, each
from gemmbench_tilelang.kernels.scheduler import meet

_AT_ONCE = 4  # both of a warp's loads from one part, and of the parts; all are in flight together


def _accumulator_layout(shape: Any) -> Any:
    """wgmma's layout. Inferred, a chunk's would have gaps, which stmatrix stores too."""
    return T.Fragment(
        shape,
        forward_thread_fn=lambda i, j: i // 16 * 32 + i % 8 * 4 + j % 8 // 2,
        forward_index_fn=lambda i, j: j // 8 * 4 + i % 16 // 8 * 2 + j % 2,
    )


@T.macro
def write(consumer: Consumer, item: Item) -> None:
    block = consumer.block
    if block.splits and item.parts > 1:
        each(_hand_in, len(consumer.tops), consumer, item)
        # A sector for each counter.
        meet(
            block.args.counters,
            ((block.index - item.part) * 12 + block.thread // 32) * 8,
            item.part,
            item.parts,
        )
        each(_collect, len(consumer.tops), consumer, item)
    else:
        each(_store, len(consumer.chunks), consumer, item)


@T.macro
def _store(consumer: Consumer, item: Item, chunk: int) -> None:
    block, stages, (slab, left) = consumer.block, len(consumer.staged), consumer.chunks[chunk]
    row, column = item.row + consumer.tops[slab], item.tile_n * block.config.block_n + left
    staged, mine = consumer.staged[chunk % stages], consumer.thread // 32 * 16
    for i, j in T.Parallel(SLAB, consumer.width, loop_layout=_accumulator_layout(consumer.chunk.shape)):
        consumer.chunk[i, j] = block.finished(consumer.accs[slab][i, left + j], item, row + i, column + j)
    if row + mine < item.end:
        T.tma_store_wait(stages - 1 if chunk else 0)
        T.sync_warp()
        T.copy(consumer.chunk, staged)
        T.fence_proxy_async()
        T.sync_warp()
        T.tma_copy(
            staged[mine : mine + 16, :],
            block.args.out[row + mine : row + mine + 16, column : column + consumer.width],
            leader_scope_threads=32,
        )


@T.macro
def _hand_in(consumer: Consumer, item: Item, slab: int) -> None:
    """A warp's part is [columns / 16, rows, 16], which suits both its writer and its readers."""
    block, top, acc = consumer.block, consumer.tops[slab], consumer.accs[slab]
    index = block.index
    T.assume(0 <= index < block.args.partials.shape[0])
    if item.row + top + consumer.thread // 32 * 16 < item.end:
        for i, j in T.Parallel(*acc.shape):
            block.args.partials[index, (top + i) // 16, j // 16 * 256 + i % 16 * 16 + j % 16] = acc[i, j]


@T.macro
def _collect(consumer: Consumer, item: Item, slab: int) -> None:
    """Sum this part's share of the warp's rows over all the parts, in a fixed order, and store it.

    A unit is eight rows of 16 columns: one load of a warp.
    """
    block, partials = consumer.block, consumer.block.args.partials
    strip, lane, units = (
        consumer.tops[slab] // 16 + consumer.thread // 32,
        block.thread % 32,
        block.config.block_n // 8,
    )
    first, last = T.truncdiv(item.part * units, item.parts), T.truncdiv((item.part + 1) * units, item.parts)
    loaded = T.alloc_local((_AT_ONCE, _AT_ONCE, 4), partials.dtype)
    total = T.alloc_local((_AT_ONCE, 4), partials.dtype)
    values = T.alloc_local((4,), block.args.out.dtype)
    if item.row + strip * 16 < item.end:
        for start in T.serial(first, last, _AT_ONCE):
            T.clear(total)
            for base in T.serial(0, item.parts, _AT_ONCE):
                T.clear(loaded)
                for other in T.unroll(_AT_ONCE):
                    for unit in T.unroll(_AT_ONCE):
                        if base + other < item.parts and start + unit < last:
                            source, place = block.index - item.part + base + other, start + unit
                            T.assume(0 <= source < partials.shape[0])
                            T.assume(0 <= place < units)
                            for v in T.vectorized(4):
                                loaded[other, unit, v] = partials[source, strip, place * 128 + lane * 4 + v]
                for other in T.unroll(_AT_ONCE):
                    for unit in T.unroll(_AT_ONCE):
                        for v in T.unroll(4):
                            total[unit, v] += loaded[other, unit, v]
            for unit in T.unroll(_AT_ONCE):
                row = item.row + strip * 16 + (start + unit) % 2 * 8 + lane // 4
                column = item.tile_n * block.config.block_n + (start + unit) // 2 * 16 + lane % 4 * 4
                if start + unit < last and row < item.end and column < block.n:
                    for v in T.unroll(4):
                        values[v] = block.finished(total[unit, v], item, row, column + v)
                    _store_four(block.args.out[row, column], values)


def _store_four(place: Any, values: Any) -> Any:
    store, words = {8: (T.stg32, "uint32"), 16: (T.stg64, "uint32x2"), 32: (T.stg128, "uint32x4")}[
        values.dtype.bits
    ]
    return store(place, T.reinterpret(values[0:4], words))
