"""From a consumer's accumulators to the output. Each warp sees to its own 16 rows, and waits for no other."""

from typing import Any

import tilelang.language as T

from gemmbench_providers.common.schedule import MMA_M, SplitKMode
from gemmbench_providers.tilelang.kernels.parts import each, kept, store_vector
from gemmbench_providers.tilelang.kernels.scheduler import arrive, check_in, quotient
from gemmbench_providers.tilelang.kernels.specialized.roles import Block, Consumer, Item

_AT_ONCE = 4  # both of a warp's loads from one part, and of the parts; all are in flight together
# A fragment, as a thread holds it in its registers.
REGISTERS = """
template <class Sum> __device__ __forceinline__ float bits_of(Sum *sums, int index) {
  Sum sum = sums[index];
  return *(float *)&sum;
}
template <class Sum> __device__ __forceinline__ void add_four(Sum *sums, int index, void *memory) {
  const uint4 four = *(uint4 *)memory;
  for (int v = 0; v < 4; ++v) sums[index + v] += ((const Sum *)&four)[v];
}
"""


def _accumulator_layout(shape: Any) -> Any:
    """wgmma's layout. Inferred, a chunk's would have gaps, which stmatrix stores too."""
    return T.Fragment(
        shape,
        forward_thread_fn=lambda i, j: i // 16 * 32 + i % 8 * 4 + j % 8 // 2,
        forward_index_fn=lambda i, j: j // 8 * 4 + i % 16 // 8 * 2 + j % 2,
    )


@T.macro
def prefetch(consumer: Consumer, item: Item) -> None:
    """Bring in the row scales and the bias while the main loop runs."""
    block, args = consumer.block, consumer.block.args
    within = T.min(item.tile_n * block.width + block.thread % 32 * block.width // 31, block.n - 1)
    column = within + block.thread // 32 % block.halves * block.n
    if block.problem.recipe.a_scaling == "row":
        T.prefetch_l1(args.a_scale[0, 0, T.min(item.row + 2 * consumer.thread, block.m - 1)])
        T.prefetch_l1(args.b_scale[item.group, column, 0])
    if block.problem.bias:
        T.prefetch_l1(args.bias[item.group, column])


def _counter(block: Block, part: Any) -> Any:
    """A split tile has one for each warp, in a sector of its own. Its parts are neighbouring blocks."""
    return ((block.index - part) * 12 + block.thread // 32) * 8


@T.macro
def announce(consumer: Consumer) -> None:
    """Check in for the split tile that is this block's last item, if it has one."""
    block, args = consumer.block, consumer.block.args
    if args.parts > 1 and args.whole_tiles + block.index < args.items:
        (part,) = kept(block.index - quotient(block.index, args.parts) * args.parts)
        T.pdl_sync()
        check_in(args.counters, _counter(block, part), consumer.checked_in, part, args.parts)


@T.macro
def write(consumer: Consumer, item: Item) -> None:
    block = consumer.block
    if block.mode is SplitKMode.CLUSTER:
        _sum_in_cluster(consumer, item)
    elif block.mode is SplitKMode.SHARED and item.parts > 1:
        each(_store_partial, len(consumer.tops), consumer, item)
        counter = _counter(block, item.part)
        shares = arrive(block.args.counters, counter, consumer.checked_in, item.part, item.parts)
        each(_sum_partials, len(consumer.tops), consumer, item, shares)
    else:
        each(_store, len(consumer.chunks), consumer, item)


@T.macro
def _store(consumer: Consumer, item: Item, chunk: int) -> None:
    block, stages, (m_sub, left) = consumer.block, len(consumer.staged), consumer.chunks[chunk]
    row, column = item.row + consumer.tops[m_sub], item.tile_n * block.width + left
    staged, mine = consumer.staged[chunk % stages], consumer.thread // 32 * 16
    acc, layout = consumer.accs[m_sub], _accumulator_layout(consumer.chunk.shape)
    if block.halves > 1:  # a loop can read a fragment at only one place
        for i, j in T.Parallel(MMA_M, consumer.width, loop_layout=layout):
            consumer.gates[i, j] = acc[i, left + j]
    for i, j in T.Parallel(MMA_M, consumer.width, loop_layout=layout):
        value = acc[i, (block.halves - 1) * block.width + left + j]
        sums = [consumer.gates[i, j], value] if block.halves > 1 else [value]
        consumer.chunk[i, j] = block.finished(sums, item, row + i, column + j)
    if row + consumer.warp * 16 < item.end:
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
def _sum_in_cluster(consumer: Consumer, item: Item) -> None:
    """The parts take the warps' rows in turn. Each adds the others' sums to its own, in a fixed order."""
    block, parts, m_subs = consumer.block, consumer.block.config.cluster_parts, len(consumer.accs)
    warp, words = block.warp, 16 * m_subs * block.config.block_n
    T.assume(0 <= warp < block.received.shape[0])
    inbox = warp // parts * (parts - 1) * words + block.thread % 32 * 4
    T.cluster_arrive_relaxed()  # no block reads its stages any more
    T.cluster_wait()
    if item.row + consumer.tops[0] + consumer.warp * 16 < item.end:
        if warp % parts != item.part:
            each(_send, m_subs, consumer, inbox + (item.part + parts - 1 - warp % parts) % parts * words)
        else:
            if block.thread % 32 == 0:
                T.mbarrier_arrive_expect_tx(block.received[warp], 4 * (parts - 1) * words)
            T.mbarrier_wait_parity(block.received[warp], 0)
            for other in T.serial(parts - 1):
                each(_add_received, m_subs, consumer, inbox + other * words)
            each(_store, len(consumer.chunks), consumer, item)


def _slot(block: Block, first: Any, m_sub: int, four: Any) -> Any:
    word = first + 16 * m_sub * block.config.block_n + 128 * four
    return T.handle_add_byte_offset(block.inbox.data, 4 * word)


@T.macro
def _send(consumer: Consumer, first: Any, m_sub: int) -> None:
    block, acc, warp = consumer.block, consumer.accs[m_sub].data, consumer.block.thread // 32
    owner, barrier = warp % block.config.cluster_parts, T.address_of(block.received[warp])
    for four in T.unroll(block.config.block_n // 8):
        sums = [T.call_extern("float32", "bits_of", acc, 4 * four + v) for v in range(4)]
        T.call_extern("handle", "send", owner, _slot(block, first, m_sub, four), barrier, *sums)


@T.macro
def _add_received(consumer: Consumer, first: Any, m_sub: int) -> None:
    block, acc = consumer.block, consumer.accs[m_sub].data
    for four in T.unroll(block.config.block_n // 8):
        T.call_extern("handle", "add_four", acc, 4 * four, _slot(block, first, m_sub, four))


@T.macro
def _store_partial(consumer: Consumer, item: Item, m_sub: int) -> None:
    """A warp's part is [columns / 16, rows, 16], which suits both its writer and its readers."""
    block, top, acc = consumer.block, consumer.tops[m_sub], consumer.accs[m_sub]
    index = block.index
    T.assume(0 <= index < block.args.partials.shape[0])
    if item.row + top + consumer.warp * 16 < item.end:
        for i, j in T.Parallel(*acc.shape):
            block.args.partials[index, (top + i) // 16, j // 16 * 256 + i % 16 * 16 + j % 16] = acc[i, j]


@T.macro
def _sum_partials(consumer: Consumer, item: Item, shares: list[Any], m_sub: int) -> None:
    """Sum a range of the shares of the warp's rows over all the parts, in a fixed order, and store it.

    A unit is eight rows of 16 columns: one load of a warp.
    """
    block, partials = consumer.block, consumer.block.args.partials
    band, lane, units = (
        consumer.tops[m_sub] // 16 + consumer.thread // 32,
        block.thread % 32,
        block.width // 8,
    )
    first, last = T.truncdiv(shares[0] * units, item.parts), T.truncdiv(shares[1] * units, item.parts)
    halves, together = block.halves, _AT_ONCE // block.halves
    loaded = T.alloc_local((_AT_ONCE, _AT_ONCE, 4), partials.dtype)
    total = T.alloc_local((_AT_ONCE, 4), partials.dtype)
    values = T.alloc_local((4,), block.args.out.dtype)
    if item.row + consumer.tops[m_sub] + consumer.warp * 16 < item.end:
        for start in T.serial(first, last, together):
            T.clear(total)
            for base in T.serial(0, item.parts, _AT_ONCE):
                T.clear(loaded)
                for other in T.unroll(_AT_ONCE):
                    for unit in T.unroll(_AT_ONCE):
                        if base + other < item.parts and start + unit // halves < last:
                            source = block.index - item.part + base + other
                            place = start + unit // halves + unit % halves * units
                            T.assume(0 <= source < partials.shape[0])
                            T.assume(0 <= place < halves * units)
                            for v in T.vectorized(4):
                                loaded[other, unit, v] = partials[source, band, place * 128 + lane * 4 + v]
                for other in T.unroll(_AT_ONCE):
                    for unit in T.unroll(_AT_ONCE):
                        for v in T.unroll(4):
                            total[unit, v] += loaded[other, unit, v]
            for unit in T.unroll(together):
                row = item.row + band * 16 + (start + unit) % 2 * 8 + lane // 4
                column = item.tile_n * block.width + (start + unit) // 2 * 16 + lane % 4 * 4
                if start + unit < last and row < item.end and column < block.n:
                    for v in T.unroll(4):
                        sums = [total[unit * halves + half, v] for half in range(halves)]
                        values[v] = block.finished(sums, item, row, column + v)
                    store_vector(block.args.out[row, column], values)
