"""A consumer warpgroup's walk over its tiles, and its main loops."""

from typing import Any

import tilelang.language as T

from gemmbench_providers.common.elements import promotes
from gemmbench_providers.common.schedule import SplitKMode
from gemmbench_providers.tilelang.kernels.parts import advance, each, stage_before
from gemmbench_providers.tilelang.kernels.specialized import epilogue
from gemmbench_providers.tilelang.kernels.specialized.roles import (
    REGISTER_LIMITS,
    Block,
    Consumer,
    Item,
    Scales,
)


@T.macro
def consume(block: Block, index: int) -> None:
    consumer, config, cursor = Consumer(block, index), block.config, T.alloc_local((3,), "int32")
    if config.threads in REGISTER_LIMITS:
        T.inc_max_nreg(REGISTER_LIMITS[config.threads][0])
    if block.mode is SplitKMode.SHARED:
        epilogue.announce(consumer)
    T.clear(consumer.ring)
    T.clear(cursor)
    for turn in T.serial(block.turns):
        item = block.item(turn, cursor)
        if not config.pingpong:
            _compute(consumer, item)
        elif turn % 2 == index:
            # Until the other has seen its last stage filled, a parity could be that of an earlier lap.
            T.mbarrier_wait_parity(block.turn_of[index], (turn + 3) // 2 % 2)
            _compute(consumer, item)
        else:
            _pass_over(consumer.ring, item.last_step - item.first_step, config.num_stages)
    T.tma_store_wait(0)


@T.macro
def _compute(consumer: Consumer, item: Item) -> None:
    block, config = consumer.block, consumer.block.config
    if block.is_real(item, consumer.tops[0]):
        epilogue.prefetch(consumer, item)
        if config.products > 1:
            _promote_together(consumer, item.last_step - item.first_step)
        elif promotes(block.problem):
            _promote(consumer, item.last_step - item.first_step)
        elif block.problem.sparse:
            _accumulate_sparse(consumer, item.last_step - item.first_step)
        else:
            _accumulate(consumer, item.last_step - item.first_step)
        epilogue.write(consumer, item)
    else:  # this warpgroup holds only padding
        for _ in T.serial(item.first_step, item.last_step):
            _release(consumer, _next_filled(consumer))
            advance(consumer.ring, config.num_stages)
        _hand_over(consumer)


@T.macro
def _pass_over(ring: Any, steps: Any, stages: int) -> None:
    ring[0] += steps
    ring[1] ^= T.truncdiv(ring[0], stages) & 1
    ring[0] = T.truncmod(ring[0], stages)


@T.macro
def _hand_over(consumer: Consumer) -> None:
    if consumer.block.config.pingpong and consumer.thread % 32 == 0:
        T.mbarrier_arrive(consumer.block.turn_of[1 - consumer.index])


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
    _hand_over(consumer)
    T.wait_wgmma(0)
    each(_fence, m_subs, consumer)
    _release(consumer, stage_before(consumer.ring[0], stages))


@T.macro
def _accumulate_sparse(consumer: Consumer, steps: Any) -> None:
    """A sparse wgmma reads its metadata from registers, so it must end before the next step's are loaded."""
    for step in T.serial(steps):
        stage = _next_filled(consumer)
        T.assume(0 <= stage < consumer.block.config.num_stages)
        each(_add_product, len(consumer.accs), consumer, stage, step == 0)
        T.wait_wgmma(0)
        _release(consumer, stage)
        advance(consumer.ring, consumer.block.config.num_stages)
    each(_fence, len(consumer.accs), consumer)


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
            T.clear(consumer.scales.rows)
            T.clear(consumer.scales.columns)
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
    T.warpgroup_fence_operand(consumer.accs[m_sub], num_regs=consumer.block.config.breadth // 2)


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
    if ahead:  # read any later, the scales would hold up the second wgmma
        _read_scales(consumer, stage, m_sub)
        _add_scaled(consumer, consumer.products[0], m_sub - 1)
    consumer.multiply(stage, m_sub, consumer.products[0], True)
    if not ahead:
        _read_scales(consumer, stage, m_sub)
    elif block.block_scaled:
        _keep_scales(consumer.next_scales, consumer.scales)
    if ahead and last and more:
        _next_filled(consumer)
    T.wait_wgmma(0)
    T.warpgroup_fence_operand(consumer.products[0], num_regs=block.config.breadth // 2)
    if last:
        _release(consumer, stage)
    if not ahead:
        _add_scaled(consumer, consumer.products[0], m_sub)


@T.macro
def _read_scales(consumer: Consumer, stage: Any, m_sub: int) -> None:
    block, top = consumer.block, consumer.tops[m_sub]
    if block.block_scaled:
        scales = consumer.next_scales
        for i in T.Parallel(scales.rows.shape[0]):
            scales.rows[i] = block.row_scales[stage, top * (not scales.swap) + i]
        for part in T.unroll(scales.columns.shape[0]):
            scales.columns[part] = block.column_scales[stage, top // scales.span * scales.swap + part]


@T.macro
def _keep_scales(read: Scales, kept: Scales) -> None:
    for i in T.Parallel(read.rows.shape[0]):
        kept.rows[i] = read.rows[i]
    for part in T.unroll(read.columns.shape[0]):
        kept.columns[part] = read.columns[part]


@T.macro
def _add_scaled(consumer: Consumer, product: Any, m_sub: int) -> None:
    acc = consumer.accs[m_sub]
    for i, j in T.Parallel(*acc.shape):
        if consumer.block.block_scaled:
            acc[i, j] += product[i, j] * consumer.scales.at(i, j)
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
    _read_scales(consumer, stage, 0)
    T.wait_wgmma(count - 1 - index)
    T.warpgroup_fence_operand(consumer.products[index], num_regs=block.config.breadth // 2)
    _release(consumer, stage)
    _add_scaled(consumer, consumer.products[index], 0)
