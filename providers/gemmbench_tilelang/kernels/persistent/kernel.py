"""K-major problems on Hopper: one resident block on each SM, walking over tiles, or over the experts' tiles.

One warp feeds a ring of stages by TMA, and each warpgroup multiplies at its own pace. Where the last wave has
few tiles, their K is split, and the parts share the reduction. Or two blocks pair up on neighbouring tiles,
so that the operand they share is read from L2 once and multicast to both. The sizes are arguments, so one
build serves every shape.

B is [groups * N, K]. Its block scales are [1, K blocks, groups * tiles * scale_slots]: one for each
`scale_span` columns of a tile.
"""

from typing import Any

import tilelang.language as T

from gemmbench import Device, Problem
from gemmbench_kernels import SLAB
from gemmbench_tilelang.kernels.parts import Buffers
from gemmbench_tilelang.kernels.persistent import epilogue
from gemmbench_tilelang.kernels.persistent.config import PersistentConfig
from gemmbench_tilelang.kernels.persistent.roles import Arguments, Block, Consumer, Item, each

_REGISTERS = {256: (232, 40), 384: (160, 32)}  # of a consumer and of the producer, by the consumers' threads


def persistent(problem: Problem, device: Device, config: PersistentConfig) -> Any:
    """Of the problem's sizes only M counts here: it is the rows of A that a tile loads."""
    p = Buffers(problem, config)
    names = ("m", "n", "k", "lines", "depth", "rows", "slots", "groups", "splitting", "counted")
    m, n, k, lines, depth, rows, slots, groups, splitting, counted = map(T.dynamic, names)
    a_scale_shape, b_scale_shape = {
        "row": ((1, 1, m), (groups, n, 1)),
        "block": ((1, depth, rows), (1, depth, slots)),
    }.get(problem.recipe.a_scaling, ((1, 1, 1), (groups, 1, 1)))
    paired, threads = config.multicast != "none", config.threads

    @T.prim_func
    def persistent_gemm(
        a: T.Tensor((m, k), p.a_type),
        b: T.Tensor((lines, k), p.b_type),
        a_scale: T.Tensor(a_scale_shape, "float32"),
        b_scale: T.Tensor(b_scale_shape, "float32"),
        out: T.Tensor((m, n), p.out_type),
        group_starts: T.Tensor((groups,), "int32"),
        group_rows: T.Tensor((groups,), "int32"),
        partials: T.Tensor((splitting, config.block_m // 16, 16 * config.block_n), p.acc_type),
        counters: T.Tensor((counted,), "int32"),
        blocks: T.int32,
        items: T.int32,
        whole_tiles: T.int32,
        parts: T.int32,
    ) -> None:
        with T.Kernel(blocks, threads=threads + 128, cluster_dims=2 if paired else None) as index:
            tensors = (a, b, a_scale, b_scale, out, group_starts, group_rows, partials, counters)
            block = Block(problem, config, Arguments(*tensors, blocks, items, whole_tiles, parts), index)
            if paired:
                T.cluster_sync()  # the partner's barriers must exist before they are signalled
            T.pdl_sync()
            T.pdl_trigger()
            # Each warpgroup has its own copy of the code, in which its place in a tile is a constant.
            if block.thread < 128:
                _consume(Consumer(block, 0))
            elif threads >= 256 and block.thread < 256:
                _consume(Consumer(block, 1))
            elif threads >= 384 and block.thread < 384:
                _consume(Consumer(block, 2))
            else:
                if threads in _REGISTERS:
                    T.dec_max_nreg(_REGISTERS[threads][1])
                if block.thread < threads + 32:
                    _produce(block)
            if paired:
                T.cluster_sync()  # and must outlive the last signal

    return persistent_gemm


@T.macro
def _advance(ring: Any, stages: int) -> None:
    """A place in a ring is a stage, and the parity of the lap."""
    ring[0] += 1
    if ring[0] == stages:
        ring[0] = 0
        ring[1] ^= 1


@T.macro
def _produce(block: Block) -> None:
    config, args, rows = block.config, block.args, block.problem.m
    ring, cursor = T.alloc_local((2,), "int32"), T.alloc_local((3,), "int32")
    ring[0] = 0
    ring[1] = 1  # the first lap finds every stage free
    T.clear(cursor)
    for turn in T.serial(block.turns):
        item = block.item(turn, cursor)
        row, line = item.row, item.group * block.n + item.tile_n * config.block_n
        slot = (item.group * T.ceildiv(block.n, config.block_n) + item.tile_n) * config.scale_slots
        for step in T.serial(item.first_step, item.last_step):
            stage, k = ring[0], step * config.block_k
            T.assume(0 <= stage < config.num_stages)
            T.mbarrier_wait_parity(block.emptied[stage], ring[1])
            T.tma_copy(
                args.b[line : line + config.block_n, k : k + config.block_k],
                block.b_tiles[stage, :, :],
                barrier=block.filled[stage],
                cluster_mask=0b11 if config.multicast == "b" else None,
            )
            T.tma_copy(
                args.a[row : row + rows, k : k + config.block_k],
                block.a_tiles[stage, 0:rows, :],
                barrier=block.filled[stage],
                cluster_mask=0b11 if config.multicast == "a" else None,
            )
            if block.block_scaled:
                T.tma_copy(
                    args.a_scale[0, step, row : row + config.block_m],
                    block.row_scales[stage, :],
                    barrier=block.filled[stage],
                )
                T.tma_copy(
                    args.b_scale[0, step, slot : slot + config.scale_slots],
                    block.column_scales[stage, 0 : config.scale_slots],
                    barrier=block.filled[stage],
                )
            if T.shuffle_elect(32):
                T.mbarrier_arrive(block.filled[stage])
            _advance(ring, config.num_stages)


@T.macro
def _consume(consumer: Consumer) -> None:
    block, config, cursor = consumer.block, consumer.block.config, T.alloc_local((3,), "int32")
    if config.threads in _REGISTERS:
        T.inc_max_nreg(_REGISTERS[config.threads][0])
    T.clear(consumer.ring)
    T.clear(cursor)
    for turn in T.serial(block.turns):
        item = block.item(turn, cursor)
        if item.row + consumer.tops[0] < item.end:
            _multiply(consumer, item)
            epilogue.write(consumer, item)
        else:  # this warpgroup holds only padding
            for _ in T.serial(item.first_step, item.last_step):
                _release(consumer, _next_filled(consumer))
                _advance(consumer.ring, config.num_stages)
    T.tma_store_wait(0)


@T.macro
def _next_filled(consumer: Consumer) -> Any:
    stage = consumer.ring[0]
    T.assume(0 <= stage < consumer.block.config.num_stages)
    T.mbarrier_wait_parity(consumer.block.filled[stage], consumer.ring[1])
    return stage


@T.macro
def _multiply(consumer: Consumer, item: Item) -> None:
    config, slabs, scaled = consumer.block.config, len(consumer.accs), consumer.block.problem.recipe.scaled
    if scaled:
        each(_clear, slabs, consumer)
    for step in T.serial(item.last_step - item.first_step):
        stage = _next_filled(consumer)
        T.assume(0 <= stage < config.num_stages)
        if scaled:
            each(_add_scaled_product, slabs, consumer, stage)
        else:  # this step's instructions are queued before the last step's are waited for
            each(_add_product, slabs, consumer, stage, step == 0)
            T.wait_wgmma(slabs)
            if step > 0:
                _release(consumer, _before(stage, config))
        _advance(consumer.ring, config.num_stages)
    if not scaled:
        T.wait_wgmma(0)
        each(_fence, slabs, consumer)
        _release(consumer, _before(consumer.ring[0], config))


def _before(stage: Any, config: PersistentConfig) -> Any:
    return T.Select(stage == 0, config.num_stages, stage) - 1


@T.macro
def _clear(consumer: Consumer, slab: int) -> None:
    T.clear(consumer.accs[slab])


@T.macro
def _fence(consumer: Consumer, slab: int) -> None:
    T.warpgroup_fence_operand(consumer.accs[slab], num_regs=consumer.block.config.block_n // 2)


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
def _add_product(consumer: Consumer, stage: Any, first: Any, slab: int) -> None:
    consumer.multiply(stage, slab, consumer.accs[slab], first)


@T.macro
def _add_scaled_product(consumer: Consumer, stage: Any, slab: int) -> None:
    """Hopper's fp8 tensor cores keep only about 14 bits, so each step's product is added in fp32."""
    block, acc, product = consumer.block, consumer.accs[slab], consumer.product
    if block.block_scaled:
        for i in T.Parallel(SLAB):
            consumer.row_scale[i] = block.row_scales[stage, consumer.tops[slab] + i]
        for part in T.unroll(consumer.column_scale.shape[0]):
            consumer.column_scale[part] = block.column_scales[stage, part]
    consumer.multiply(stage, slab, product, True)
    T.wait_wgmma(0)
    T.warpgroup_fence_operand(product, num_regs=block.config.block_n // 2)
    if slab == len(consumer.accs) - 1:
        _release(consumer, stage)
    for i, j in T.Parallel(*acc.shape):
        if block.block_scaled:
            acc[i, j] += product[i, j] * (consumer.row_scale[i] * consumer.scale_of_column(j))
        else:
            acc[i, j] += product[i, j]
