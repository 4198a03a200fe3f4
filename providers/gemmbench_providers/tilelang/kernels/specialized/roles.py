"""What a thread block of the persistent kernel works with, and what each of its consumer warpgroups does."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import tilelang.language as T
from tilelang.layout import make_swizzled_layout

from gemmbench import ELEMENTS, Problem, cdiv
from gemmbench_providers.common.config import halves
from gemmbench_providers.common.elements import promotes
from gemmbench_providers.common.schedule import MMA_M, SplitKMode
from gemmbench_providers.tilelang.kernels.parts import Tensors, ceildiv, finish, kept
from gemmbench_providers.tilelang.kernels.scheduler import locate_tile, quotient, share_of_tile, walk_groups
from gemmbench_providers.tilelang.kernels.specialized.config import META_WORDS, SpecializedConfig
from gemmbench_providers.tilelang.kernels.warps import wait_for_inputs, warp_index

REGISTER_LIMITS = {256: (232, 40), 384: (160, 32)}
"""Of a consumer and of the producer, by the consumers' threads."""


@dataclass(frozen=True)
class Build(SpecializedConfig):
    """What is compiled in. Outside a cluster, an argument counts the parts, so `split_k` is 1 or 2."""

    cluster_parts: int = 1
    ahead: bool = False
    products: int = 1

    @property
    def mode(self) -> SplitKMode:
        if self.cluster_parts > 1:
            return SplitKMode.CLUSTER
        return SplitKMode.SHARED if self.split_k > 1 else SplitKMode.NONE


class Arguments(NamedTuple):
    a: Any
    b: Any
    a_scale: Any
    b_scale: Any
    out: Any
    group_starts: Any
    group_rows: Any
    tokens: Any
    meta: Any
    bias: Any
    partials: Any
    counters: Any
    blocks: Any
    items: Any
    whole_tiles: Any
    parts: Any


class Item(NamedTuple):
    """A tile, or one part of its K."""

    row: Any
    end: Any
    """Of the real rows."""
    tile_n: Any
    group: Any
    first_step: Any
    last_step: Any
    part: Any
    parts: Any


class Block:
    def __init__(
        self, problem: Problem, config: Build, arguments: Arguments, index: Any, gatherers: int
    ) -> None:
        self.problem, self.config, self.args, self.index = problem, config, arguments, index
        self.gatherers = gatherers
        self.cluster = math.prod(config.pair)
        self.mode, self.splits = config.mode, config.split_k > 1
        self.thread = T.get_thread_binding()
        self.warp = warp_index()
        self.m, self.n = arguments.out.shape
        self.halves, self.width = halves(problem), config.out_width(problem)
        self.steps = T.ceildiv(arguments.b.shape[1], config.block_k)
        self._first, self._stride = index // self.cluster, arguments.blocks // self.cluster
        (self.turns,) = kept(quotient(arguments.items - self._first + self._stride - 1, self._stride))

        stages = config.num_stages
        self.a_depth = config.block_k // (1 + problem.sparse)
        self.a_tiles = T.alloc_shared((stages, config.block_m, self.a_depth), arguments.a.dtype)
        self.b_tiles = T.alloc_shared((stages, config.block_n, config.block_k), arguments.b.dtype)
        self.block_scaled = problem.recipe.a_scaling == "block"
        if self.block_scaled:
            # TMA writes to multiples of 128 bytes.
            self.row_scales = T.alloc_shared((stages, cdiv(config.block_m, 32) * 32), "float32")
            self.column_scales = T.alloc_shared((stages, 32), "float32")
        if problem.sparse:
            self.meta_tiles = T.alloc_shared((stages, config.block_m, META_WORDS), arguments.meta.dtype)
            self.meta_runs = T.reshape(self.meta_tiles, (stages, config.block_m // MMA_M, MMA_M * META_WORDS))
        self.filled = T.alloc_barrier([1 + gatherers] * stages)
        self.emptied = T.alloc_barrier([self.cluster * 4 * config.team] * stages)
        if config.pingpong:
            self.turn_of = T.alloc_barrier([4] * 2)
        if config.cluster_parts > 1:
            self.received = T.alloc_barrier([1] * (config.threads // 32))
            self.inbox = self.a_tiles if config.block_m > config.block_n else self.b_tiles

    def item(self, turn: Any, cursor: Any) -> Item:
        """What this block takes in a turn, once the previous kernel has ended. A cluster walks together."""
        config, args, (down, across) = self.config, self.args, self.config.pair
        tile, part, parts = self._first + turn * self._stride, 0, 1
        top, rows, group, steps = 0, self.m, 0, self.steps
        (tiles_n,) = kept(ceildiv(self.n, across * self.width))
        if self.problem.groups:
            group, tile, rows = kept(
                *walk_groups(tile, cursor, args.group_rows, tiles_n, down * config.block_m)
            )
            top, steps = kept(args.group_starts[group], T.Select(rows > 0, steps, 0))
        elif self.splits:
            tile, part, parts = kept(*share_of_tile(tile, args.whole_tiles, args.parts))
        (tiles_m,) = kept(T.max(ceildiv(rows, down * config.block_m), 1))
        tile_m, tile_n = locate_tile(tile, tiles_m, tiles_n, max(1, config.group_m // down))
        divide = quotient if self.splits else T.truncdiv
        rank = self.index % self.cluster
        row, end, tile_n, first, last = kept(
            top + (tile_m * down + rank % down) * config.block_m,
            top + rows,
            tile_n * across + rank % across,
            divide(part * steps, parts),
            divide((part + 1) * steps, parts),
        )
        wait_for_inputs(row, tile_n, first, last)
        return Item(row, end, tile_n, group, first, last, part, parts)

    def place(self, item: Item, down: Any, across: Any) -> tuple[Any, Any]:
        """The output's row and column, for a place in the tile as the tensor cores see it."""
        row, column = (across, down) if self.config.swap else (down, across)
        return item.row + row, item.tile_n * self.width + column

    def is_real(self, item: Item, down: Any) -> Any:
        """Whether the tile holds more than padding from so far down."""
        row, column = self.place(item, down, 0)
        return column < self.n if self.config.swap else row < item.end

    def finished(self, sums: list[Any], item: Item, row: Any, column: Any) -> Any:
        tensors = Tensors(self.args.a_scale, self.args.b_scale, self.args.out, self.args.bias)
        return finish(self.problem, sums, tensors, (0, row, column), item.group)


class Scales:
    """The block scales of one product, in registers."""

    def __init__(self, problem: Problem, config: Build) -> None:
        self.swap, self.span = config.swap, config.scale_span(problem)
        self.rows = T.alloc_fragment((config.block_m if config.swap else MMA_M,), "float32")
        self.columns = T.alloc_local((1 if config.swap else config.block_n // self.span,), "float32")

    def at(self, down: Any, across: Any) -> Any:
        """A column's is written as a choice among constant places, which the unrolled loop resolves."""
        last = int(self.columns.shape[0]) - 1
        scale = self.columns[last]
        for part in reversed(range(last)):
            scale = T.Select(across < (part + 1) * self.span, self.columns[part], scale)
        return self.rows[across if self.swap else down] * scale


class Consumer:
    """The warpgroups of a team take a tile's subtiles of 64 rows, its `m_sub`s, in turn."""

    def __init__(self, block: Block, index: int) -> None:
        self.block, config, problem, out = block, block.config, block.problem, block.args.out
        self.index, self.thread, self.warp = index, block.thread - 128 * index, block.warp - 4 * index
        self.tops = range(index % config.team * MMA_M, config.height, config.team * MMA_M)
        shape, acc_type = (MMA_M, config.breadth), ELEMENTS[problem.recipe.accumulator].torch_name
        self.accs = [T.alloc_fragment(shape, acc_type) for _ in self.tops]
        if promotes(problem):
            self.products = [T.alloc_fragment(shape, acc_type) for _ in range(config.products)]
        if block.block_scaled:
            self.scales = Scales(problem, config)
            self.next_scales = Scales(problem, config) if config.ahead else self.scales
        self.ring = T.alloc_local((2,), "int32")
        self.checked_in = T.alloc_local((1,), "int32")

        results = config.breadth // block.halves
        self.width = min(1024 // out.dtype.bits, 1 << results.bit_length() - 1)
        self.chunk = T.alloc_fragment((MMA_M, self.width), out.dtype)
        if block.halves > 1:
            self.gates = T.alloc_fragment(self.chunk.shape, acc_type)
        # A width that is no multiple of the buffers' has its last chunk overlap the one before.
        lefts = [min(left, results - self.width) for left in range(0, results, self.width)]
        # In this order, a chunk's scales and bias leave the registers before the next one's arrive.
        self.chunks = [(m_sub, left) for left in lefts for m_sub in range(len(self.tops))]
        staged = (4 * self.width, 16) if config.swap else self.chunk.shape
        self.staged = [T.alloc_shared(staged, out.dtype) for _ in self.chunks[: config.out_stages]]
        if not config.swap:
            T.annotate_layout({buffer: make_swizzled_layout(buffer) for buffer in self.staged})

    def multiply(self, stage: Any, m_sub: int, into: Any, clear: Any) -> Any:
        top, block, policy = self.tops[m_sub], self.block, T.GemmWarpPolicy.FullRow
        left, right = (block.a_tiles, block.b_tiles)[:: -1 if block.config.swap else 1]
        rows, columns = left[stage, top : top + MMA_M, :], right[stage, :, :]
        if block.problem.sparse:
            meta = block.meta_tiles[stage, top : top + MMA_M, :]
            return T.wgmma_gemm_sp(rows, meta, columns, into, False, False, True, policy, clear)
        return T.wgmma_gemm(rows, columns, into, False, True, policy, clear)
