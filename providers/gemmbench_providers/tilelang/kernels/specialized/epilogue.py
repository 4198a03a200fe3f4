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
template <class Half> __device__ __forceinline__ void store_transposed(Half *chunk, int eight, void *memory) {
  const unsigned *pairs = (const unsigned *)chunk + 2 * eight;
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
               :: "r"((unsigned)__cvta_generic_to_shared(memory)), "r"(pairs[0]), "r"(pairs[1]) : "memory");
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
    """Bring in the row scales, the bias and what is added to, while the main loop runs."""
    block, args = consumer.block, consumer.block.args
    within = T.min(item.tile_n * block.width + block.thread % 32 * block.width // 31, block.n - 1)
    column = within + block.thread // 32 % block.halves * block.n
    if block.problem.recipe.a_scaling == "row":
        T.prefetch_l1(args.a_scale[0, 0, T.min(item.row + 2 * consumer.thread, block.m - 1)])
        T.prefetch_l1(args.b_scale[item.group, column, 0])
    if block.problem.bias:
        T.prefetch_l1(args.bias[item.group, column])
    if block.problem.accumulate:
        for m_sub, line in T.grid(len(consumer.tops), T.ceildiv(block.width, 2 * consumer.width)):
            row = item.row + consumer.tops[0] + m_sub * consumer.tops.step + consumer.thread // 2
            left = item.tile_n * block.width + (2 * line + consumer.thread % 2) * consumer.width
            T.prefetch_l1(args.out[T.min(row, block.m - 1), T.min(left, block.n - 1)])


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
    top, staged, warp = consumer.tops[m_sub], consumer.staged[chunk % stages], consumer.thread // 32
    acc, layout = consumer.accs[m_sub], _accumulator_layout(consumer.chunk.shape)
    if block.halves > 1:  # a loop can read a fragment at only one place
        for i, j in T.Parallel(MMA_M, consumer.width, loop_layout=layout):
            consumer.gates[i, j] = acc[i, left + j]
    for i, j in T.Parallel(MMA_M, consumer.width, loop_layout=layout):
        value = acc[i, (block.halves - 1) * block.width + left + j]
        sums = [consumer.gates[i, j], value] if block.halves > 1 else [value]
        consumer.chunk[i, j] = block.finished(sums, item, *block.place(item, top + i, left + j))
    if block.is_real(item, top + consumer.warp * 16):
        (row, column), rows = block.place(item, top + 16 * warp, left), staged.shape[0] // 4
        T.tma_store_wait(stages - 1 if chunk else 0)
        T.sync_warp()
        if block.config.swap:
            for eight in T.unroll(consumer.width // 8):
                _store_transposed(consumer, staged, eight)
        else:
            T.copy(consumer.chunk, staged)
        T.fence_proxy_async()
        T.sync_warp()
        T.tma_copy(
            staged[warp * rows : (warp + 1) * rows, :],
            block.args.out[row : row + rows, column : column + staged.shape[1]],
            leader_scope_threads=32,
        )
    elif len(consumer.tops) > 1:  # an empty group, since the next chunk's wait counts this one's store
        T.tma_store_arrive()


def _store_transposed(consumer: Consumer, staged: Any, eight: Any) -> None:
    """Eight of a warp's columns become rows of 32 bytes."""
    row = consumer.thread // 32 * consumer.width + 8 * eight + consumer.thread % 8
    place = T.address_of(staged[row, consumer.thread // 8 % 2 * 8])
    T.evaluate(T.call_extern("handle", "store_transposed", consumer.chunk.data, eight, place))


@T.macro
def _sum_in_cluster(consumer: Consumer, item: Item) -> None:
    """The parts take the warps' rows in turn. Each adds the others' sums to its own, in a fixed order."""
    block, parts, m_subs = consumer.block, consumer.block.config.cluster_parts, len(consumer.accs)
    warp, words = block.warp, 16 * m_subs * block.config.breadth
    T.assume(0 <= warp < block.received.shape[0])
    inbox = warp // parts * (parts - 1) * words + block.thread % 32 * 4
    T.cluster_arrive_relaxed()  # no block reads its stages any more
    T.cluster_wait()
    if block.is_real(item, consumer.tops[0] + consumer.warp * 16):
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
    word = first + 16 * m_sub * block.config.breadth + 128 * four
    return T.handle_add_byte_offset(block.inbox.data, 4 * word)


@T.macro
def _send(consumer: Consumer, first: Any, m_sub: int) -> None:
    block, acc, warp = consumer.block, consumer.accs[m_sub].data, consumer.block.thread // 32
    owner, barrier = warp % block.config.cluster_parts, T.address_of(block.received[warp])
    for four in T.unroll(block.config.breadth // 8):
        sums = [T.call_extern("float32", "bits_of", acc, 4 * four + v) for v in range(4)]
        T.call_extern("handle", "send", owner, _slot(block, first, m_sub, four), barrier, *sums)


@T.macro
def _add_received(consumer: Consumer, first: Any, m_sub: int) -> None:
    block, acc = consumer.block, consumer.accs[m_sub].data
    for four in T.unroll(block.config.breadth // 8):
        T.call_extern("handle", "add_four", acc, 4 * four, _slot(block, first, m_sub, four))


@T.macro
def _store_partial(consumer: Consumer, item: Item, m_sub: int) -> None:
    """A warp's part is [columns / 16, rows, 16], which suits both its writer and its readers."""
    block, top, acc = consumer.block, consumer.tops[m_sub], consumer.accs[m_sub]
    index = block.index
    T.assume(0 <= index < block.args.partials.shape[0])
    if block.is_real(item, top + consumer.warp * 16):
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
        block.config.breadth // block.halves // 8,
    )
    first, last = T.truncdiv(shares[0] * units, item.parts), T.truncdiv(shares[1] * units, item.parts)
    halves, together = block.halves, _AT_ONCE // block.halves
    loaded = T.alloc_local((_AT_ONCE, _AT_ONCE, 4), partials.dtype)
    total = T.alloc_local((_AT_ONCE, 4), partials.dtype)
    values = T.alloc_local((4,), block.args.out.dtype)
    if block.is_real(item, consumer.tops[m_sub] + consumer.warp * 16):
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
                down = band * 16 + (start + unit) % 2 * 8 + lane // 4
                row, column = block.place(item, down, (start + unit) // 2 * 16 + lane % 4 * 4)
                if start + unit < last and row < item.end and column < block.n:
                    for v in T.unroll(4):
                        sums = [total[unit * halves + half, v] for half in range(halves)]
                        if block.config.swap:
                            block.args.out[row + v, column] = block.finished(sums, item, row + v, column)
                        else:
                            values[v] = block.finished(sums, item, row, column + v)
                    if not block.config.swap:
                        store_vector(block.args.out[row, column], values)
