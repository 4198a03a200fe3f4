"""16-bit activations times narrower weights on Hopper, with the epilogue fused.

It computes the transpose: only wgmma's left operand can come from registers, where the weights are unpacked.
One warp feeds a ring of stages by TMA. Each warpgroup takes 64 columns, and unpacks 64 of K while the
64 before are multiplied. The blocks of a cluster share a tile's K, and sum it through their shared memory.
A block that has an SM to itself is persistent, so that a tile's first loads run under the tile before.
The sizes are arguments, so one build serves every shape.
"""

from typing import Any, NamedTuple

import tilelang.language as T
from tilelang.layout import make_full_bank_swizzled_layout

from gemmbench import ELEMENTS, Device, Problem
from gemmbench_providers.common.config import halves
from gemmbench_providers.common.weights import scale_word_depth
from gemmbench_providers.tilelang.kernels.dequant import epilogue, unpack
from gemmbench_providers.tilelang.kernels.dequant.config import RUN, DequantConfig
from gemmbench_providers.tilelang.kernels.gather import GATHER, Gather
from gemmbench_providers.tilelang.kernels.parts import advance, ceildiv, each, kept, stage_before
from gemmbench_providers.tilelang.kernels.scheduler import QUOTIENT, SEND, locate_tile, quotient, walk_groups
from gemmbench_providers.tilelang.kernels.warps import in_threads, wait_for_inputs, warp_index

_HALF = RUN // 2
_SWIZZLE_128 = 1  # in a wgmma descriptor


class _Arguments(NamedTuple):
    a: Any
    weights: Any
    global_scale: Any
    bias: Any
    out: Any
    group_starts: Any
    group_rows: Any
    tokens: Any
    blocks: Any
    items: Any
    """The tiles' parts."""


class _Item(NamedTuple):
    place: epilogue.Place
    line: Any
    """The tile's first, in the weights."""
    first_step: Any
    steps: Any
    real: Any
    """For groups, the number of items is only a bound."""


class _Block:
    """Its buffers, and its share of the work."""

    def __init__(
        self,
        problem: Problem,
        device: Device,
        config: DequantConfig,
        args: _Arguments,
        index: Any,
        gatherers: int,
    ) -> None:
        self.problem, self.config, self.args, self.index = problem, config, args, index
        self.persists, self.turns, self.gatherers = config.persists(problem, device), 1, gatherers
        if self.persists:
            (self.turns,) = kept(quotient(args.items - index + args.blocks - 1, args.blocks))
        self.thread, stages = T.get_thread_binding(), config.num_stages
        self.inputs = T.alloc_shared((stages, config.block_k // _HALF, config.block_m, _HALF), args.a.dtype)
        self.packed = T.alloc_shared((stages, config.stage_words(problem)), "uint32")
        T.annotate_layout({self.inputs: make_full_bank_swizzled_layout(self.inputs)})
        self.filled = T.alloc_barrier([1 + gatherers] * stages)
        self.emptied = T.alloc_barrier([config.threads // 32] * stages)
        self.received = T.alloc_barrier([1]) if config.split_k > 1 else None

    def item(self, turn: Any, cursor: Any) -> _Item:
        """What this block takes in a turn, once the previous kernel has ended."""
        config, args, group = self.config, self.args, 0
        top, rows, index = 0, args.out.shape[0], self.index + turn * args.blocks
        tile, part = T.truncdiv(index, config.split_k), T.truncmod(index, config.split_k)
        tiles_n = ceildiv(args.out.shape[1] * halves(self.problem), config.block_n)
        steps = ceildiv(args.a.shape[1], config.block_k)
        if self.problem.groups:
            group, tile, rows = kept(*walk_groups(tile, cursor, args.group_rows, tiles_n, config.block_m))
            top = args.group_starts[group]
        tile_m, tile_n = locate_tile(tile, T.max(ceildiv(rows, config.block_m), 1), tiles_n, config.group_m)
        row, end, tile_n = kept(top + tile_m * config.block_m, top + rows, tile_n)
        first, last = (T.truncdiv(at * steps, config.split_k) for at in (part, part + 1))
        line, first, count = kept((group * tiles_n + tile_n) * steps, first, last - first)
        wait_for_inputs(row, line, first, count)
        place = epilogue.Place(row, end, tile_n * config.block_n, group, part)
        return _Item(place, line, first, count, row < end if self.problem.groups else True)


class _Consumer:
    """A thread's registers. It has two of the tile's columns."""

    def __init__(self, block: _Block) -> None:
        self.block, problem, config = block, block.problem, block.config
        self.ring, self.inputs = T.alloc_local((2,), "int32"), T.alloc_wgmma_desc()
        self.words = T.alloc_local((2, problem.recipe.b_format.bits), "uint32")
        self.scales = T.alloc_local((2, RUN // scale_word_depth(problem)), "uint32")
        self.operands = [T.alloc_local((_HALF // 4,), "uint32") for _ in range(2)]
        self.acc = T.alloc_local((config.block_m // 2,), "float32")
        self.promotes = config.scales_the_product(problem)
        self.product = T.alloc_local(self.acc.shape, "float32") if self.promotes else self.acc
        self.rescales = config.rescales(problem)
        if self.rescales:
            self.units = T.alloc_local((2,), "float32")


def dequant(problem: Problem, device: Device, config: DequantConfig, gathers: bool = False) -> Any:
    """If it `gathers`, A is a layer's tokens, and `tokens` has each row's. One more warp loads them."""
    m, n, k, columns, lines, groups = map(T.dynamic, ("m", "n", "k", "columns", "lines", "groups"))
    a_rows, listed, gatherers = T.dynamic("a_rows") if gathers else m, T.dynamic("listed"), 32 * gathers
    dtype, threads = ELEMENTS[problem.recipe.a].torch_name, config.threads
    # Only a whole warpgroup can give its registers to the others.
    borrows = config.registers(problem) > 2**16 // (threads + 128)

    @T.prim_func
    def dequant_gemm(
        a: T.Tensor((a_rows, k), dtype),
        weights: T.Tensor((lines, config.stage_words(problem)), "uint32"),
        global_scale: T.Tensor((groups,), "float32"),
        bias: T.Tensor((groups, columns) if problem.bias else (1, 1), dtype),
        out: T.Tensor((m, n), dtype),
        group_starts: T.Tensor((groups,), "int32"),
        group_rows: T.Tensor((groups,), "int32"),
        tokens: T.Tensor((listed,), "int32"),
        blocks: T.int32,
        items: T.int32,
    ) -> None:
        cluster = config.split_k if config.split_k > 1 else None
        with T.Kernel(
            blocks, threads=threads + (128 if borrows else 32 + gatherers), cluster_dims=cluster
        ) as index:
            T.import_source(unpack.BIT_OPERATIONS + epilogue.STORE + QUOTIENT + SEND + GATHER * gathers)
            tensors = (a, weights, global_scale, bias, out, group_starts, group_rows, tokens)
            block = _Block(problem, device, config, _Arguments(*tensors, blocks, items), index, gatherers)
            T.annotate_min_blocks_per_sm(1)
            if problem.groups is not None:  # finding a tile reads the groups' rows
                T.pdl_sync()
            warp = warp_index()
            if warp >= threads // 32:
                if borrows:
                    T.dec_max_nreg(40)
                if warp == threads // 32:
                    in_threads(threads, 32, _produce, block)
                elif gathers and warp == threads // 32 + 1:
                    in_threads(threads + 32, 32, _gather, block)
            else:
                if borrows:
                    T.inc_max_nreg(232)
                in_threads(0, threads, _compute, block)

    return dequant_gemm


@T.macro
def _cleared(registers: Any) -> Any:
    T.clear(registers)
    return registers


@T.macro
def _produce(block: _Block) -> None:
    ring, cursor = T.alloc_local((2,), "int32"), _cleared(T.alloc_local((3,), "int32"))
    ring[0] = 0
    ring[1] = 1  # the first lap finds every stage free
    for turn in T.serial(block.turns):
        item = block.item(turn, cursor)
        T.pdl_trigger()
        if item.real:
            _load(block, item, ring)


@T.macro
def _load(block: _Block, item: _Item, ring: Any) -> None:
    config, args, row = block.config, block.args, item.place.row
    for step in T.serial(item.first_step, item.first_step + item.steps):
        stage, line = ring[0], item.line + step
        T.assume(0 <= stage < config.num_stages)
        T.assume(0 <= line < args.weights.shape[0])
        T.mbarrier_wait_parity(block.emptied[stage], ring[1])
        T.tma_copy(args.weights[line, :], block.packed[stage, :], barrier=block.filled[stage])
        if not block.gatherers:
            for half in T.unroll(config.block_k // _HALF):
                k = step * config.block_k + half * _HALF
                T.tma_copy(
                    args.a[row : row + config.block_m, k : k + _HALF],
                    block.inputs[stage, half, :, :],
                    barrier=block.filled[stage],
                )
        if T.shuffle_elect(32):
            T.mbarrier_arrive(block.filled[stage])
        advance(ring, config.num_stages)


@T.macro
def _gather(block: _Block) -> None:
    config, lines = block.config, block.config.block_k // _HALF
    gather = Gather(block.args.a, config.block_m, block.gatherers)
    ring, cursor = T.alloc_local((2,), "int32"), _cleared(T.alloc_local((3,), "int32"))
    ring[0] = 0
    ring[1] = 1
    for turn in T.serial(block.turns):
        item = block.item(turn, cursor)
        if item.real:
            gather.find(block.args.tokens, item.place.row, item.place.end)
            for step in T.serial(item.first_step, item.first_step + item.steps):
                stage, rows = ring[0], item.place.end - item.place.row
                T.assume(0 <= stage < config.num_stages)
                T.mbarrier_wait_parity(block.emptied[stage], ring[1])
                for line in T.unroll(lines):
                    gather.copy(block.inputs, stage * lines + line, step * lines + line, rows)
                gather.arrive(block.filled[stage])
                advance(ring, config.num_stages)
    gather.finish()


@T.macro
def _compute(block: _Block) -> None:
    consumer, args, cursor = _Consumer(block), block.args, _cleared(T.alloc_local((3,), "int32"))
    T.clear(consumer.ring)
    for turn in T.serial(block.turns):
        item = block.item(turn, cursor)
        if item.real:
            writer = epilogue.Writer(
                block.problem, block.config, item.place, args.global_scale, args.bias, args.out
            )
            epilogue.fetch(writer)
            _consume(consumer, item.steps)
            epilogue.write(writer, consumer.acc, block.received)


@T.macro
def _consume(consumer: _Consumer, steps: Any) -> None:
    block, config, ring = consumer.block, consumer.block.config, consumer.ring
    if consumer.promotes:
        T.clear(consumer.acc)
    if consumer.rescales:
        T.clear(consumer.units)
    for step in T.serial(steps):
        stage = ring[0]
        T.assume(0 <= stage < config.num_stages)
        T.mbarrier_wait_parity(block.filled[stage], ring[1])
        T.initialize_wgmma_descriptor(consumer.inputs, block.inputs.access_ptr("r"), _SWIZZLE_128, 1, 64)
        T.increase_descriptor_offset(consumer.inputs, stage * (2 * config.block_m * config.block_k))
        each(_take_run, config.block_k // RUN, consumer, stage, step)
        advance(ring, config.num_stages)
    T.wait_wgmma(0)
    T.warpgroup_fence_operand(consumer.acc, num_regs=config.block_m // 2)
    if consumer.rescales:
        for i in T.unroll(config.block_m // 2):
            consumer.acc[i] *= consumer.units[i // 2 % 2]
    if block.persists and block.thread % 32 == 0:
        T.mbarrier_arrive(block.emptied[stage_before(ring[0], config.num_stages)])


@T.macro
def _take_run(consumer: _Consumer, stage: Any, step: Any, run: int) -> None:
    block, config = consumer.block, consumer.block.config
    _read(consumer, stage, run * (block.packed.shape[1] * RUN // config.block_k))
    if consumer.rescales:
        _rescale(consumer)
    _multiply(consumer, 2 * run, not consumer.promotes and (run > 0 or step > 0))
    if run == 0 and step > 0 and block.thread % 32 == 0:
        T.mbarrier_arrive(block.emptied[stage_before(stage, config.num_stages)])
    _multiply(consumer, 2 * run + 1, True)
    if consumer.promotes:
        T.wait_wgmma(0)
        T.warpgroup_fence_operand(consumer.product, num_regs=config.block_m // 2)
        for i in T.unroll(config.block_m // 2):
            scale = unpack.scale_of_product(block.problem, consumer.scales[i // 2 % 2, 0])
            consumer.acc[i] += consumer.product[i] * scale


@T.macro
def _rescale(consumer: _Consumer) -> None:
    """Before a tile's first run the sums are anything, and its first wgmma overwrites them."""
    ratios, count = T.alloc_local((2,), "float32"), consumer.block.config.block_m // 2
    for row in T.unroll(2):
        scale = unpack.scale_of_product(consumer.block.problem, consumer.scales[row, 0])
        ratios[row] = T.if_then_else(scale == 0, 1, consumer.units[row] * T.fast_rcp(scale))
        consumer.units[row] = T.if_then_else(scale == 0, consumer.units[row], scale)
    T.wait_wgmma(0)
    T.warpgroup_fence_operand(consumer.acc, num_regs=count)
    for i in T.unroll(count):
        consumer.acc[i] *= ratios[i // 2 % 2]
    T.warpgroup_fence_operand(consumer.acc, num_regs=count)


@T.macro
def _read(consumer: _Consumer, stage: Any, start: int) -> None:
    """A run has the codes, as [2 columns, loads, threads, 16 bytes], and then the scales."""
    block, threads = consumer.block, consumer.block.config.threads
    loads, scales = consumer.words.shape[1] // 4, consumer.scales.shape[1]
    for row, load in T.grid(2, loads):
        for v in T.vectorized(4):
            place = ((row * loads + load) * threads + block.thread) * 4 + v
            consumer.words[row, 4 * load + v] = block.packed[stage, start + place]
    for row, v in T.grid(2, scales):
        place = 8 * loads * threads + (block.thread // 4 * 2 + row) * scales + v
        consumer.scales[row, v] = block.packed[stage, start + place]


@T.macro
def _multiply(consumer: _Consumer, half: int, adds: Any) -> None:
    """Unpack and queue one half of a run, and wait for the half before it."""
    each(_unpack, _HALF // 4, consumer, half % 2)
    T.warpgroup_fence_operand(consumer.operands[half % 2], num_regs=_HALF // 4)
    T.warpgroup_arrive()
    each(_wgmma, _HALF // 16, consumer, half, adds)
    T.warpgroup_commit_batch()
    T.wait_wgmma(1)


@T.macro
def _unpack(consumer: _Consumer, half: int, register: int) -> None:
    row, k = register % 2, half * _HALF + register // 2 * 8
    consumer.operands[half][register] = unpack.pair(
        consumer.block.problem, consumer.words, consumer.scales, row, k, not consumer.promotes
    )


@T.macro
def _wgmma(consumer: _Consumer, half: int, adds: Any, index: int) -> None:
    rows, element = consumer.block.config.block_m, consumer.block.problem.recipe.a
    kind = ("float32", f"m64n{rows}k16", True, element, element, "fp32")
    left = (consumer.operands[half % 2].data, 4 * index)
    # In units of 16 bytes.
    right = (consumer.inputs.data, half * rows * 8 + 2 * index)
    T.ptx_wgmma_rs(*kind, *left, *right, consumer.product.data, 0, 1 if index else T.Select(adds, 1, 0), 1, 1)
