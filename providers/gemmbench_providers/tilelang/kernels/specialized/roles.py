"""What a thread block of the persistent kernel works with, and what each of its consumer warpgroups does."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import tilelang.language as T
from tilelang.layout import make_swizzled_layout

from gemmbench import ELEMENTS, Problem
from gemmbench_providers.common.config import halves
from gemmbench_providers.common.elements import promotes
from gemmbench_providers.common.schedule import MMA_M, SplitKMode
from gemmbench_providers.tilelang.kernels.parts import Tensors, ceildiv, finish, kept
from gemmbench_providers.tilelang.kernels.scheduler import locate_tile, quotient, share_of_tile, walk_groups
from gemmbench_providers.tilelang.kernels.specialized.config import SpecializedConfig
from gemmbench_providers.tilelang.kernels.warps import wait_for_inputs, warp_index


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
        self.steps = T.ceildiv(arguments.a.shape[1], config.block_k)
        self._first, self._stride = index // self.cluster, arguments.blocks // self.cluster
        (self.turns,) = kept(quotient(arguments.items - self._first + self._stride - 1, self._stride))

        stages = config.num_stages
        self.a_tiles = T.alloc_shared((stages, config.block_m, config.block_k), arguments.a.dtype)
        self.b_tiles = T.alloc_shared((stages, config.block_n, config.block_k), arguments.b.dtype)
        self.block_scaled = problem.recipe.a_scaling == "block"
        if self.block_scaled:
            self.row_scales = T.alloc_shared((stages, config.block_m), "float32")
            # TMA writes to multiples of 128 bytes.
            self.column_scales = T.alloc_shared((stages, 32), "float32")
        self.filled = T.alloc_barrier([1 + gatherers] * stages)
        self.emptied = T.alloc_barrier([self.cluster * config.threads // 32] * stages)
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

    def finished(self, sums: list[Any], item: Item, row: Any, column: Any) -> Any:
        tensors = Tensors(self.args.a_scale, self.args.b_scale, self.args.out, self.args.bias)
        return finish(self.problem, sums, tensors, (0, row, column), item.group)


class Consumer:
    """The warpgroups take a tile's subtiles of 64 rows, its `m_sub`s, in turn."""

    def __init__(self, block: Block, index: int) -> None:
        self.block, config, problem, out = block, block.config, block.problem, block.args.out
        self.thread = block.thread - 128 * index
        self.warp = block.warp - 4 * index
        self.tops = range(index * MMA_M, config.block_m, config.threads // 128 * MMA_M)
        shape, acc_type = (MMA_M, config.block_n), ELEMENTS[problem.recipe.accumulator].torch_name
        self.accs = [T.alloc_fragment(shape, acc_type) for _ in self.tops]
        if promotes(problem):
            self.products = [T.alloc_fragment(shape, acc_type) for _ in range(config.products)]
        if block.block_scaled:
            self.row_scale = T.alloc_fragment((MMA_M,), "float32")
            self.column_scale = T.alloc_local((config.block_n // config.scale_span(problem),), "float32")
        self.ring = T.alloc_local((2,), "int32")
        self.checked_in = T.alloc_local((1,), "int32")

        self.width = min(1024 // out.dtype.bits, 1 << block.width.bit_length() - 1)
        self.chunk = T.alloc_fragment((MMA_M, self.width), out.dtype)
        if block.halves > 1:
            self.gates = T.alloc_fragment(self.chunk.shape, acc_type)
        # A width that is no multiple of the buffers' has its last chunk overlap the one before.
        lefts = [min(left, block.width - self.width) for left in range(0, block.width, self.width)]
        self.chunks = [(m_sub, left) for m_sub in range(len(self.tops)) for left in lefts]
        self.staged = [T.alloc_shared(self.chunk.shape, out.dtype) for _ in self.chunks[: config.out_stages]]
        T.annotate_layout({buffer: make_swizzled_layout(buffer) for buffer in self.staged})

    def multiply(self, stage: Any, m_sub: int, into: Any, clear: Any) -> Any:
        top, block = self.tops[m_sub], self.block
        rows, columns = block.a_tiles[stage, top : top + MMA_M, :], block.b_tiles[stage, :, :]
        return T.wgmma_gemm(rows, columns, into, False, True, T.GemmWarpPolicy.FullRow, clear)

    def scale_of_column(self, column: Any) -> Any:
        """Written as a choice among constant places, which the unrolled loop resolves."""
        span, last = self.block.config.scale_span(self.block.problem), int(self.column_scale.shape[0]) - 1
        scale = self.column_scale[last]
        for part in reversed(range(last)):
            scale = T.Select(column < (part + 1) * span, self.column_scale[part], scale)
        return scale
