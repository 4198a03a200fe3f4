"""Large K-major problems on Hopper: one resident block on each SM, walking over many tiles.

One warp feeds a ring of stages by TMA, and each warpgroup multiplies at its own pace. Two blocks can pair
up on neighbouring tiles, so that the operand they share is read from L2 once and multicast to both. The
sizes are arguments, so one build serves every shape.

B's block scales are [1, K blocks, tiles * scale_slots]: one for each `scale_span` columns of a tile.
"""

import math
from typing import Any

import tilelang.language as T
from tilelang.layout import make_swizzled_layout

from gemmbench import Problem
from gemmbench_tilelang.config import SLAB, Tiling
from gemmbench_tilelang.kernels.parts import Buffers, finish


def persistent(problem: Problem, tiling: Tiling) -> Any:
    p = Buffers(problem, tiling)
    m, n, k, depth, rows, slots = map(T.dynamic, ("m", "n", "k", "depth", "rows", "slots"))
    a_scale_shape, b_scale_shape = {
        "row": ((1, 1, m), (1, n, 1)),
        "block": ((1, depth, rows), (1, depth, slots)),
    }.get(problem.recipe.a_scaling, ((1, 1, 1), (1, 1, 1)))
    paired = tiling.multicast != "none"

    @T.prim_func
    def persistent_gemm(
        a: T.Tensor((m, k), p.a_type),
        b: T.Tensor((n, k), p.b_type),
        a_scale: T.Tensor(a_scale_shape, "float32"),
        b_scale: T.Tensor(b_scale_shape, "float32"),
        out: T.Tensor((m, n), p.out_type),
        blocks: T.int32,
    ) -> None:
        with T.Kernel(blocks, threads=tiling.threads + 128, cluster_dims=2 if paired else None) as index:
            block = _Block(problem, tiling, (a, b, a_scale, b_scale, out), index, blocks)
            if paired:
                T.cluster_sync()  # the partner's barriers must exist before they are signalled
            # Each warpgroup has its own copy of the code, in which its place in a tile is a constant.
            if block.thread < 128:
                _consume(_Group(block, 0))
            elif tiling.threads == 256 and block.thread < 256:
                _consume(_Group(block, 1))
            else:
                if tiling.threads == 256:  # two warpgroups need the third's registers
                    T.dec_max_nreg(40)
                if block.thread < tiling.threads + 32:
                    _produce(block)
            if paired:
                T.cluster_sync()  # and must outlive the last signal

    return persistent_gemm


class _Block:
    """What one thread block works with."""

    def __init__(
        self, problem: Problem, tiling: Tiling, tensors: tuple[Any, ...], index: Any, blocks: Any
    ) -> None:
        self.problem, self.tiling = problem, tiling
        self.a, self.b, self.a_scale, self.b_scale, self.out = tensors
        (m, k), n, (down, across) = self.a.shape, self.b.shape[0], tiling.pair
        self.cluster = down * across
        self.thread = T.get_thread_binding()
        self.steps = T.ceildiv(k, tiling.block_k)
        self._tiles = T.ceildiv(m, down * tiling.block_m), T.ceildiv(n, across * tiling.block_n)
        self._first, self._rank = index // self.cluster, index % self.cluster
        self._stride = blocks // self.cluster
        self.turns = T.ceildiv(math.prod(self._tiles) - self._first, self._stride)

        stages = tiling.num_stages
        self.a_tiles = T.alloc_shared((stages, tiling.block_m, tiling.block_k), self.a.dtype)
        self.b_tiles = T.alloc_shared((stages, tiling.block_n, tiling.block_k), self.b.dtype)
        self.block_scaled = problem.recipe.a_scaling == "block"
        if self.block_scaled:
            self.row_scales = T.alloc_shared((stages, tiling.block_m), "float32")
            self.column_scales = T.alloc_shared(
                (stages, 32), "float32"
            )  # TMA writes to multiples of 128 bytes
        self.filled = T.alloc_barrier([1] * stages)
        self.emptied = T.alloc_barrier([self.cluster * tiling.threads // 32] * stages)

    def corner(self, turn: Any) -> tuple[Any, Any]:
        """Walk the output in bands of group_m tile rows, so that tiles in flight share operands in L2."""
        (tiles_m, tiles_n), (down, across), tiling = self._tiles, self.tiling.pair, self.tiling
        tile, group = self._first + turn * self._stride, max(1, tiling.group_m // down)
        band, within = T.truncdiv(tile, group * tiles_n), T.truncmod(tile, group * tiles_n)
        height = T.min(tiles_m - band * group, group)
        tile_m, tile_n = band * group + T.truncmod(within, height), T.truncdiv(within, height)
        return tile_m * down + self._rank % down, tile_n * across + self._rank % across


class _Group:
    """What one multiplying warpgroup works with. The warpgroups take a tile's slabs of 64 rows in turn."""

    def __init__(self, block: _Block, index: int) -> None:
        self.block, tiling, problem = block, block.tiling, block.problem
        self.thread = block.thread - 128 * index
        self.tops = range(index * SLAB, tiling.block_m, tiling.threads // 128 * SLAB)
        shape, acc_type = (SLAB, tiling.block_n), "int32" if problem.dtype == "int8" else "float32"
        self.accs = [T.alloc_fragment(shape, acc_type) for _ in self.tops]
        if problem.recipe.scaled:
            self.product = T.alloc_fragment(shape, acc_type)
        if block.block_scaled:
            self.row_scale = T.alloc_fragment((SLAB,), "float32")
            self.column_scale = T.alloc_local((tiling.block_n // tiling.scale_span,), "float32")
        self.ring = T.alloc_local((2,), "int32")

        self.width = 1024 // block.out.dtype.bits
        self.chunk = T.alloc_fragment((SLAB, self.width), block.out.dtype)
        # A width that is no multiple of the buffers' has its last chunk overlap the one before.
        lefts = [min(left, tiling.block_n - self.width) for left in range(0, tiling.block_n, self.width)]
        self.chunks = [(slab, left) for slab in range(len(self.tops)) for left in lefts]
        self.staged = [
            T.alloc_shared(self.chunk.shape, block.out.dtype) for _ in self.chunks[: tiling.out_stages]
        ]
        T.annotate_layout({buffer: make_swizzled_layout(buffer) for buffer in self.staged})

    def multiply(self, stage: Any, slab: int, into: Any, clear: Any) -> Any:
        top, block = self.tops[slab], self.block
        rows, columns = block.a_tiles[stage, top : top + SLAB, :], block.b_tiles[stage, :, :]
        return T.wgmma_gemm(rows, columns, into, False, True, T.GemmWarpPolicy.FullRow, clear)

    def scale_of_column(self, column: Any) -> Any:
        """Written as a choice among constant places, which the unrolled loop resolves."""
        span, last = self.block.tiling.scale_span, int(self.column_scale.shape[0]) - 1
        scale = self.column_scale[last]
        for part in reversed(range(last)):
            scale = T.Select(column < (part + 1) * span, self.column_scale[part], scale)
        return scale

    def finished(self, value: Any, row: Any, column: Any) -> Any:
        block = self.block
        return finish(block.problem, value, block.a_scale, block.b_scale, block.out, (0, row, column))


def _like_sums(shape: Any) -> Any:
    """The matrix instruction's layout. Inferred, a chunk's would have gaps, which stmatrix stores too."""
    return T.Fragment(
        shape,
        forward_thread_fn=lambda i, j: i // 16 * 32 + i % 8 * 4 + j % 8 // 2,
        forward_index_fn=lambda i, j: j // 8 * 4 + i % 16 // 8 * 2 + j % 2,
    )


def _each(macro: Any, count: int, *arguments: Any) -> None:
    """Expand a macro once for each index, since registers can be named only by constants."""
    for index in range(count):
        macro(*arguments, index)


@T.macro
def _pinned(pair: tuple[Any, Any]) -> tuple[Any, Any]:
    """Work two values out here, or their divisions would be repeated at each use."""
    kept = T.alloc_local((2,), "int32")
    kept[0] = pair[0]
    kept[1] = pair[1]
    return kept[0], kept[1]


@T.macro
def _advance(ring: Any, stages: int) -> None:
    """A place in a ring is a stage, and the parity of the lap."""
    ring[0] += 1
    if ring[0] == stages:
        ring[0] = 0
        ring[1] ^= 1


@T.macro
def _produce(block: _Block) -> None:
    tiling, ring = block.tiling, T.alloc_local((2,), "int32")
    ring[0] = 0
    ring[1] = 1  # the first lap finds every stage free
    for turn in T.serial(block.turns):
        tile_m, tile_n = _pinned(block.corner(turn))
        row, column, slot = tile_m * tiling.block_m, tile_n * tiling.block_n, tile_n * tiling.scale_slots
        for step in T.serial(block.steps):
            stage, k = ring[0], step * tiling.block_k
            T.assume(0 <= stage < tiling.num_stages)
            T.mbarrier_wait_parity(block.emptied[stage], ring[1])
            T.tma_copy(
                block.a[row : row + tiling.block_m, k : k + tiling.block_k],
                block.a_tiles[stage, :, :],
                barrier=block.filled[stage],
                cluster_mask=0b11 if tiling.multicast == "a" else None,
            )
            T.tma_copy(
                block.b[column : column + tiling.block_n, k : k + tiling.block_k],
                block.b_tiles[stage, :, :],
                barrier=block.filled[stage],
                cluster_mask=0b11 if tiling.multicast == "b" else None,
            )
            if block.block_scaled:
                T.tma_copy(
                    block.a_scale[0, step, row : row + tiling.block_m],
                    block.row_scales[stage, :],
                    barrier=block.filled[stage],
                )
                T.tma_copy(
                    block.b_scale[0, step, slot : slot + tiling.scale_slots],
                    block.column_scales[stage, 0 : tiling.scale_slots],
                    barrier=block.filled[stage],
                )
            if T.shuffle_elect(32):
                T.mbarrier_arrive(block.filled[stage])
            _advance(ring, tiling.num_stages)


@T.macro
def _consume(group: _Group) -> None:
    block, tiling, slabs = group.block, group.block.tiling, len(group.accs)
    if tiling.threads == 256:
        T.inc_max_nreg(232)
    T.clear(group.ring)
    for turn in T.serial(block.turns):
        if block.problem.recipe.scaled:
            _each(_clear, slabs, group)
        for step in T.serial(block.steps):
            stage = group.ring[0]
            T.assume(0 <= stage < tiling.num_stages)
            T.mbarrier_wait_parity(block.filled[stage], group.ring[1])
            if block.problem.recipe.scaled:
                _each(_add_scaled_product, slabs, group, stage)
            else:  # this step's instructions are queued before the last step's are waited for
                _each(_add_product, slabs, group, stage, step)
                T.wait_wgmma(slabs)
                if step > 0:
                    _release(group, _before(stage, tiling))
            _advance(group.ring, tiling.num_stages)
        tile_m, tile_n = _pinned(block.corner(turn))  # here, its divisions run under the last step
        if not block.problem.recipe.scaled:
            T.wait_wgmma(0)
            _each(_fence, slabs, group)
            _release(group, _before(group.ring[0], tiling))
        _each(_store, len(group.chunks), group, (tile_m * tiling.block_m, tile_n * tiling.block_n))
    T.tma_store_wait(0)


def _before(stage: Any, tiling: Tiling) -> Any:
    return T.Select(stage == 0, tiling.num_stages, stage) - 1


@T.macro
def _clear(group: _Group, slab: int) -> None:
    T.clear(group.accs[slab])


@T.macro
def _fence(group: _Group, slab: int) -> None:
    T.warpgroup_fence_operand(group.accs[slab], num_regs=group.block.tiling.block_n // 2)


@T.macro
def _release(group: _Group, stage: Any) -> None:
    """Each warp tells the producer, and with multicast its partner too, that it is done with a stage."""
    block = group.block
    if block.cluster == 1:
        if block.thread % 32 == 0:
            T.mbarrier_arrive(block.emptied[stage])
    elif block.thread % 32 < 2:
        T.ptx_arrive_cluster_barrier(block.emptied[stage], block.thread % 32)


@T.macro
def _add_product(group: _Group, stage: Any, step: Any, slab: int) -> None:
    group.multiply(stage, slab, group.accs[slab], step == 0)


@T.macro
def _add_scaled_product(group: _Group, stage: Any, slab: int) -> None:
    """Hopper's fp8 units keep only about 14 bits, so each step's product is added in fp32."""
    block, acc, product = group.block, group.accs[slab], group.product
    if block.block_scaled:
        for i in T.Parallel(SLAB):
            group.row_scale[i] = block.row_scales[stage, group.tops[slab] + i]
        for part in T.unroll(group.column_scale.shape[0]):
            group.column_scale[part] = block.column_scales[stage, part]
    group.multiply(stage, slab, product, True)
    T.wait_wgmma(0)
    T.warpgroup_fence_operand(product, num_regs=block.tiling.block_n // 2)
    if slab == len(group.accs) - 1:
        _release(group, stage)
    for i, j in T.Parallel(*acc.shape):
        if block.block_scaled:
            acc[i, j] += product[i, j] * (group.row_scale[i] * group.scale_of_column(j))
        else:
            acc[i, j] += product[i, j]


@T.macro
def _store(group: _Group, corner: tuple[Any, Any], chunk: int) -> None:
    """Each warp sends its own 16 rows through shared memory, so none waits for another."""
    stages, (slab, left) = len(group.staged), group.chunks[chunk]
    row, column, staged = corner[0] + group.tops[slab], corner[1] + left, group.staged[chunk % stages]
    for i, j in T.Parallel(SLAB, group.width, loop_layout=_like_sums(group.chunk.shape)):
        group.chunk[i, j] = group.finished(group.accs[slab][i, left + j], row + i, column + j)
    T.tma_store_wait(stages - 1 if chunk else 0)
    T.sync_warp()
    T.copy(group.chunk, staged)
    T.fence_proxy_async()
    T.sync_warp()
    mine = group.thread // 32 * 16
    T.tma_copy(
        staged[mine : mine + 16, :],
        group.block.out[row + mine : row + mine + 16, column : column + group.width],
        leader_scope_threads=32,
    )
