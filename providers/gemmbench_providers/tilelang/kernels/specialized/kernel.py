"""The warp-specialised kernel for K-major problems on Hopper. Configs call it `persistent`.

One block stays on each SM, and walks over tiles, or over the experts' tiles.
One warp feeds a ring of stages by TMA, and each warpgroup multiplies at its own pace. Where the last wave has
few tiles, their K is split, and the parts share the reduction: in a cluster if they can, and else through L2.
Or two blocks pair up on neighbouring tiles, so that the operand they share is read from L2 once and multicast
to both. The sizes are arguments, so one build serves every shape.

B is [groups * N, K]. Its block scales are [1, K blocks, groups * tiles * scale_slots]: one for each
`scale_span` columns of a tile. With swiglu, a tile has its gates in its left half, and their values beside.
"""

from typing import Any

import tilelang.language as T

from gemmbench import Device, Problem
from gemmbench_providers.common.elements import promotes
from gemmbench_providers.common.schedule import MMA_M, SplitKMode
from gemmbench_providers.tilelang.kernels.gather import GATHER, Gather
from gemmbench_providers.tilelang.kernels.parts import Buffers, advance, each, stage_before
from gemmbench_providers.tilelang.kernels.scheduler import QUOTIENT, SEND
from gemmbench_providers.tilelang.kernels.specialized import epilogue
from gemmbench_providers.tilelang.kernels.specialized.roles import Arguments, Block, Build, Consumer
from gemmbench_providers.tilelang.kernels.warps import in_threads

_REGISTERS = {256: (232, 40), 384: (160, 32)}  # of a consumer and of the producer, by the consumers' threads
_GATHERERS = 64  # the last threads of the producer's warpgroup


def specialized(problem: Problem, device: Device, config: Build, gathers: bool = False) -> Any:
    """Of the problem's sizes only M counts here: it is the rows of A that a tile loads.

    If it `gathers`, A is a layer's tokens, with scales [1, tokens, K blocks]. `tokens` has each row's.
    """
    p = Buffers(problem, config)
    names = ("m", "n", "columns", "k", "lines", "depth", "rows", "slots", "groups", "splitting", "counted")
    m, n, columns, k, lines, depth, rows, slots, groups, splitting, counted = map(T.dynamic, names)
    a_rows, listed = T.dynamic("a_rows") if gathers else m, T.dynamic("listed")
    a_scale_shape, b_scale_shape = {
        "row": ((1, 1, m), (groups, columns, 1)),
        "block": ((1, a_rows, depth) if gathers else (1, depth, rows), (1, depth, slots)),
    }.get(problem.recipe.a_scaling, ((1, 1, 1), (groups, 1, 1)))
    paired, threads = config.multicast != "none", config.threads
    cluster = 2 if paired else config.cluster_parts

    @T.prim_func
    def persistent_gemm(
        a: T.Tensor((a_rows, k), p.a_type),
        b: T.Tensor((lines, k), p.b_type),
        a_scale: T.Tensor(a_scale_shape, "float32"),
        b_scale: T.Tensor(b_scale_shape, "float32"),
        out: T.Tensor((m, n), p.out_type),
        group_starts: T.Tensor((groups,), "int32"),
        group_rows: T.Tensor((groups,), "int32"),
        tokens: T.Tensor((listed,), "int32"),
        bias: T.Tensor((groups, columns) if problem.bias else (1, 1), p.out_type),
        partials: T.Tensor((splitting, config.block_m // 16, 16 * config.block_n), p.acc_type),
        counters: T.Tensor((counted,), "int32"),
        blocks: T.int32,
        items: T.int32,
        whole_tiles: T.int32,
        parts: T.int32,
    ) -> None:
        with T.Kernel(blocks, threads=threads + 128, cluster_dims=cluster if cluster > 1 else None) as index:
            T.import_source(QUOTIENT + SEND + epilogue.REGISTERS + GATHER * gathers)
            tensors = (
                a,
                b,
                a_scale,
                b_scale,
                out,
                group_starts,
                group_rows,
                tokens,
                bias,
                partials,
                counters,
            )
            arguments = Arguments(*tensors, blocks, items, whole_tiles, parts)
            block = Block(problem, config, arguments, index, _GATHERERS * gathers)
            if paired:
                T.cluster_sync()  # the partner's barriers must exist before they are signalled
            if problem.groups is not None:  # finding a tile reads the groups' rows
                T.pdl_sync()
            # Each warpgroup has its own copy of the code, in which its place in a tile is a constant.
            if block.warp < 4:
                in_threads(0, 128, _consume, block, 0)
            elif threads >= 256 and block.warp < 8:
                in_threads(128, 128, _consume, block, 1)
            elif threads >= 384 and block.warp < 12:
                in_threads(256, 128, _consume, block, 2)
            else:
                if threads in _REGISTERS:
                    T.dec_max_nreg(_REGISTERS[threads][1])
                if block.warp == threads // 32:
                    in_threads(threads, 32, _produce, block)
                elif gathers and block.warp >= threads // 32 + 2:
                    in_threads(threads + 64, _GATHERERS, _gather, block)
            if paired:
                T.cluster_sync()  # and must outlive the last signal

    return persistent_gemm


@T.macro
def _produce(block: Block) -> None:
    config, args, rows = block.config, block.args, block.problem.m
    slots = config.scale_slots(block.problem)
    ring, cursor = T.alloc_local((2,), "int32"), T.alloc_local((3,), "int32")
    ring[0] = 0
    ring[1] = 1  # the first lap finds every stage free
    T.clear(cursor)
    for turn in T.serial(block.turns):
        item = block.item(turn, cursor)
        row, line = item.row, item.group * block.halves * block.n + item.tile_n * block.width
        slot = (item.group * T.ceildiv(block.n, block.width) + item.tile_n) * slots
        T.pdl_trigger()
        for step in T.serial(item.first_step, item.last_step):
            stage, k = ring[0], step * config.block_k
            T.assume(0 <= stage < config.num_stages)
            T.mbarrier_wait_parity(block.emptied[stage], ring[1])
            each(_load_weights, block.halves, block, line, k, stage)
            if not block.gatherers:
                T.tma_copy(
                    args.a[row : row + rows, k : k + config.block_k],
                    block.a_tiles[stage, 0:rows, :],
                    barrier=block.filled[stage],
                    cluster_mask=0b11 if config.multicast == "a" else None,
                )
            if block.block_scaled and not block.gatherers:
                T.tma_copy(
                    args.a_scale[0, step, row : row + config.block_m],
                    block.row_scales[stage, :],
                    barrier=block.filled[stage],
                )
            if block.block_scaled:
                T.tma_copy(
                    args.b_scale[0, step, slot : slot + slots],
                    block.column_scales[stage, 0:slots],
                    barrier=block.filled[stage],
                )
            if T.shuffle_elect(32):
                T.mbarrier_arrive(block.filled[stage])
            advance(ring, config.num_stages)


@T.macro
def _gather(block: Block) -> None:
    config, args = block.config, block.args
    gather = Gather(args.a, config.block_m, block.gatherers)
    ring, cursor = T.alloc_local((2,), "int32"), T.alloc_local((3,), "int32")
    ring[0] = 0
    ring[1] = 1
    T.clear(cursor)
    for turn in T.serial(block.turns):
        item = block.item(turn, cursor)
        gather.find(args.tokens, item.row, item.end)
        for step in T.serial(item.first_step, item.last_step):
            stage = ring[0]
            T.assume(0 <= stage < config.num_stages)
            T.mbarrier_wait_parity(block.emptied[stage], ring[1])
            gather.copy(block.a_tiles, stage, step, item.end - item.row)
            if block.block_scaled:
                gather.copy_scales(block.row_scales, stage, args.a_scale, step)
            gather.arrive(block.filled[stage])
            advance(ring, config.num_stages)
    gather.finish()


@T.macro
def _load_weights(block: Block, line: Any, k: Any, stage: Any, half: int) -> None:
    first, width = line + half * block.n, block.width
    T.tma_copy(
        block.args.b[first : first + width, k : k + block.config.block_k],
        block.b_tiles[stage, half * width : (half + 1) * width, :],
        barrier=block.filled[stage],
        cluster_mask=0b11 if block.config.multicast == "b" else None,
    )


@T.macro
def _consume(block: Block, index: int) -> None:
    consumer, config, cursor = Consumer(block, index), block.config, T.alloc_local((3,), "int32")
    if config.threads in _REGISTERS:
        T.inc_max_nreg(_REGISTERS[config.threads][0])
    if block.mode is SplitKMode.SHARED:
        epilogue.announce(consumer)
    T.clear(consumer.ring)
    T.clear(cursor)
    for turn in T.serial(block.turns):
        item = block.item(turn, cursor)
        if item.row + consumer.tops[0] < item.end:
            epilogue.prefetch(consumer, item)
            if config.products > 1:
                _promote_together(consumer, item.last_step - item.first_step)
            elif promotes(block.problem):
                _promote(consumer, item.last_step - item.first_step)
            else:
                _accumulate(consumer, item.last_step - item.first_step)
            epilogue.write(consumer, item)
        else:  # this warpgroup holds only padding
            for _ in T.serial(item.first_step, item.last_step):
                _release(consumer, _next_filled(consumer))
                advance(consumer.ring, config.num_stages)
    T.tma_store_wait(0)


@T.macro
def _next_filled(consumer: Consumer) -> Any:
    stage = consumer.ring[0]
    T.assume(0 <= stage < consumer.block.config.num_stages)
    T.mbarrier_wait_parity(consumer.block.filled[stage], consumer.ring[1])
    return stage


@T.macro
def _accumulate(consumer: Consumer, steps: Any) -> None:
    """The tensor cores keep the sums. A step's wgmmas are queued before the last step's are waited for."""
    m_subs, stages = len(consumer.accs), consumer.block.config.num_stages
    for step in T.serial(steps):
        stage = _next_filled(consumer)
        T.assume(0 <= stage < stages)
        each(_add_product, m_subs, consumer, stage, step == 0)
        T.wait_wgmma(m_subs)
        if step > 0:
            _release(consumer, stage_before(stage, stages))
        advance(consumer.ring, stages)
    T.wait_wgmma(0)
    each(_fence, m_subs, consumer)
    _release(consumer, stage_before(consumer.ring[0], stages))


@T.macro
def _promote(consumer: Consumer, steps: Any) -> None:
    """Hopper's fp8 tensor cores keep only about 14 bits, so each step's product is added in fp32.

    Looking ahead, a warpgroup does nothing else between two products. It waits for the next stage under a
    wgmma, and adds a product at the top of the loop, where ptxas can mix in the next one's addresses.
    """
    m_subs, config = len(consumer.accs), consumer.block.config
    each(_clear, m_subs, consumer)
    if config.ahead:
        T.clear(consumer.products[0])
        if consumer.block.block_scaled:
            T.clear(consumer.row_scale)
            T.clear(consumer.column_scale)
        _next_filled(consumer)
    for step in T.serial(steps):
        # After a shuffle, ptxas knows the descriptors to be uniform.
        stage = T.shfl_sync(consumer.ring[0], 0) if config.ahead else _next_filled(consumer)
        T.assume(0 <= stage < config.num_stages)
        advance(consumer.ring, config.num_stages)
        each(_next_product, m_subs, consumer, stage, step + 1 < steps)
    if config.ahead:
        _add_scaled(consumer, consumer.products[0], m_subs - 1)


@T.macro
def _clear(consumer: Consumer, m_sub: int) -> None:
    T.clear(consumer.accs[m_sub])


@T.macro
def _fence(consumer: Consumer, m_sub: int) -> None:
    T.warpgroup_fence_operand(consumer.accs[m_sub], num_regs=consumer.block.config.block_n // 2)


@T.macro
def _release(consumer: Consumer, stage: Any) -> None:
    """Each warp tells the producer, and with multicast its partner too, that it is done with a stage."""
    block = consumer.block
    if block.cluster == 1:
        if block.thread % 32 == 0:
            T.mbarrier_arrive(block.emptied[stage])
    elif block.thread % 32 < 2:
        T.ptx_arrive_cluster_barrier(block.emptied[stage], block.thread % 32)


@T.macro
def _add_product(consumer: Consumer, stage: Any, first: Any, m_sub: int) -> None:
    consumer.multiply(stage, m_sub, consumer.accs[m_sub], first)


@T.macro
def _next_product(consumer: Consumer, stage: Any, more: Any, m_sub: int) -> None:
    block, last, ahead = consumer.block, m_sub == len(consumer.accs) - 1, consumer.block.config.ahead
    if ahead:
        _add_scaled(consumer, consumer.products[0], m_sub - 1)
    consumer.multiply(stage, m_sub, consumer.products[0], True)
    if block.block_scaled:
        for i in T.Parallel(MMA_M):
            consumer.row_scale[i] = block.row_scales[stage, consumer.tops[m_sub] + i]
        for part in T.unroll(consumer.column_scale.shape[0]):
            consumer.column_scale[part] = block.column_scales[stage, part]
    if ahead and last and more:
        _next_filled(consumer)
    T.wait_wgmma(0)
    T.warpgroup_fence_operand(consumer.products[0], num_regs=block.config.block_n // 2)
    if last:
        _release(consumer, stage)
    if not ahead:
        _add_scaled(consumer, consumer.products[0], m_sub)


@T.macro
def _add_scaled(consumer: Consumer, product: Any, m_sub: int) -> None:
    acc = consumer.accs[m_sub]
    for i, j in T.Parallel(*acc.shape):
        if consumer.block.block_scaled:
            acc[i, j] += product[i, j] * (consumer.row_scale[i] * consumer.scale_of_column(j))
        else:
            acc[i, j] += product[i, j]


@T.macro
def _promote_together(consumer: Consumer, steps: Any) -> None:
    count = len(consumer.products)
    stages = T.alloc_local((count,), "int32")
    T.clear(consumer.accs[0])
    for _ in T.serial(T.truncdiv(steps, count)):
        each(_queue_product, count, consumer, stages)
        each(_take_product, count, consumer, stages, count)
    for _ in T.serial(T.truncmod(steps, count)):
        _queue_product(consumer, stages, 0)
        _take_product(consumer, stages, 1, 0)


@T.macro
def _queue_product(consumer: Consumer, stages: Any, index: int) -> None:
    stage = _next_filled(consumer)
    T.assume(0 <= stage < consumer.block.config.num_stages)
    stages[index] = stage
    consumer.multiply(stage, 0, consumer.products[index], True)
    advance(consumer.ring, consumer.block.config.num_stages)


@T.macro
def _take_product(consumer: Consumer, stages: Any, count: int, index: int) -> None:
    block, stage = consumer.block, stages[index]
    T.assume(0 <= stage < block.config.num_stages)
    if block.block_scaled:
        for i in T.Parallel(MMA_M):
            consumer.row_scale[i] = block.row_scales[stage, consumer.tops[0] + i]
        for part in T.unroll(consumer.column_scale.shape[0]):
            consumer.column_scale[part] = block.column_scales[stage, part]
    T.wait_wgmma(count - 1 - index)
    T.warpgroup_fence_operand(consumer.products[index], num_regs=block.config.block_n // 2)
    _release(consumer, stage)
    _add_scaled(consumer, consumer.products[index], 0)
