"""The warp-specialised kernel for K-major problems on Hopper. Configs call it `persistent`.

One block stays on each SM, and walks over tiles, or over the experts' tiles.
One warp feeds a ring of stages by TMA, and each warpgroup multiplies at its own pace. Where the last wave has
few tiles, their K is split, and the parts share the reduction: in a cluster if they can, and else through L2.
Or two blocks pair up on neighbouring tiles, so that the operand they share is read from L2 once and multicast
to both. The sizes are arguments, so one build serves every shape.

Swapped, the weights are the wgmma's left operand, so that a tile can have any multiple of 16 rows.
In ping-pong, two warpgroups take whole tiles in turn, and each stores its own while the other multiplies.

B is [groups * N, K]. Its block scales are [1, K blocks, groups * tiles * scale_slots]: one for each
`scale_span` columns of a tile. With swiglu, a tile has its gates in its left half, and their values beside.
"""

from typing import Any

import tilelang.language as T

from gemmbench import Device, Problem
from gemmbench_providers.common.schedule import MMA_M
from gemmbench_providers.tilelang.kernels.gather import GATHER, Gather
from gemmbench_providers.tilelang.kernels.parts import Buffers, advance, each
from gemmbench_providers.tilelang.kernels.scheduler import QUOTIENT, SEND
from gemmbench_providers.tilelang.kernels.sparse.config import meta_word
from gemmbench_providers.tilelang.kernels.specialized import epilogue
from gemmbench_providers.tilelang.kernels.specialized.config import META_WORDS
from gemmbench_providers.tilelang.kernels.specialized.consumer import consume
from gemmbench_providers.tilelang.kernels.specialized.roles import (
    REGISTER_LIMITS,
    Arguments,
    Block,
    Build,
)
from gemmbench_providers.tilelang.kernels.warps import in_threads

_GATHERERS = 64  # the last threads of the producer's warpgroup


def specialized(problem: Problem, device: Device, config: Build, gathers: bool = False) -> Any:
    """Of the problem's sizes only M counts here: it is the rows of A that a tile loads.

    If it `gathers`, A is a layer's tokens, with scales [1, tokens, K blocks]. `tokens` has each row's.
    """
    p = Buffers(problem, config)
    names = ("m", "n", "columns", "k", "lines", "depth", "rows", "slots", "groups", "splitting", "counted")
    m, n, columns, k, lines, depth, rows, slots, groups, splitting, counted = map(T.dynamic, names)
    a_rows, listed = T.dynamic("a_rows") if gathers else m, T.dynamic("listed")
    a_columns = T.dynamic("kept") if problem.sparse else k
    meta_shape = (depth, rows, MMA_M * META_WORDS) if problem.sparse else (1,)
    a_scale_shape, b_scale_shape = {
        "row": ((1, 1, m), (groups, columns, 1)),
        "block": ((1, a_rows, depth) if gathers else (1, depth, rows), (1, depth, slots)),
    }.get(problem.recipe.a_scaling, ((1, 1, 1), (groups, 1, 1)))
    operand = T.tfloat32 if problem.recipe.math == "tf32" else p.a_type  # float32 would not get a wgmma
    paired, threads = config.multicast != "none", config.threads
    cluster = 2 if paired else config.cluster_parts

    @T.prim_func
    def persistent_gemm(
        a: T.Tensor((a_rows, a_columns), operand),
        b: T.Tensor((lines, k), operand),
        a_scale: T.Tensor(a_scale_shape, "float32"),
        b_scale: T.Tensor(b_scale_shape, "float32"),
        out: T.Tensor((m, n), p.out_type),
        group_starts: T.Tensor((groups,), "int32"),
        group_rows: T.Tensor((groups,), "int32"),
        tokens: T.Tensor((listed,), "int32"),
        meta: T.Tensor(meta_shape, f"int{meta_word(problem) if problem.sparse else 32}"),
        bias: T.Tensor((groups, columns) if problem.bias else (1, 1), p.out_type),
        partials: T.Tensor((splitting, config.height // 16, 16 * config.breadth), p.acc_type),
        counters: T.Tensor((counted,), "int32"),
        blocks: T.int32,
        items: T.int32,
        whole_tiles: T.int32,
        parts: T.int32,
    ) -> None:
        with T.Kernel(blocks, threads=threads + 128, cluster_dims=cluster if cluster > 1 else None) as index:
            T.import_source(QUOTIENT + SEND + epilogue.REGISTERS + GATHER * gathers)
            tensors = (a, b, a_scale, b_scale, out, group_starts, group_rows, tokens, meta, bias)
            arguments = Arguments(*tensors, partials, counters, blocks, items, whole_tiles, parts)
            block = Block(problem, config, arguments, index, _GATHERERS * gathers)
            if paired:
                T.cluster_sync()  # the partner's barriers must exist before they are signalled
            if problem.groups is not None:  # finding a tile reads the groups' rows
                T.pdl_sync()
            # Each warpgroup has its own copy of the code, in which its place in a tile is a constant.
            if block.warp < 4:
                in_threads(0, 128, consume, block, 0)
            elif threads >= 256 and block.warp < 8:
                in_threads(128, 128, consume, block, 1)
            elif threads >= 384 and block.warp < 12:
                in_threads(256, 128, consume, block, 2)
            else:
                if threads in REGISTER_LIMITS:
                    T.dec_max_nreg(REGISTER_LIMITS[threads][1])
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
                    args.a[row : row + rows, step * block.a_depth : (step + 1) * block.a_depth],
                    block.a_tiles[stage, 0:rows, :],
                    barrier=block.filled[stage],
                    cluster_mask=0b11 if config.multicast == "a" else None,
                )
            if block.block_scaled and not block.gatherers:
                T.tma_copy(
                    args.a_scale[0, step, row : row + config.block_m],
                    block.row_scales[stage, 0 : config.block_m],
                    barrier=block.filled[stage],
                )
            if block.block_scaled:
                T.tma_copy(
                    args.b_scale[0, step, slot : slot + slots],
                    block.column_scales[stage, 0:slots],
                    barrier=block.filled[stage],
                )
            if block.problem.sparse:
                T.tma_copy(
                    args.meta[step, row // MMA_M : row // MMA_M + config.block_m // MMA_M, :],
                    block.meta_runs[stage, :, :],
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
