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

from gemmbench import ELEMENTS, Problem
from gemmbench_tilelang.kernels.parts import Buffers, finish
from gemmbench_tilelang.kernels.persistent.config import SLAB, PersistentConfig
from gemmbench_tilelang.kernels.scheduler import locate_tile


def persistent(problem: Problem, config: PersistentConfig) -> Any:
    p = Buffers(problem, config)
    m, n, k, depth, rows, slots = map(T.dynamic, ("m", "n", "k", "depth", "rows", "slots"))
    a_scale_shape, b_scale_shape = {
        "row": ((1, 1, m), (1, n, 1)),
        "block": ((1, depth, rows), (1, depth, slots)),
    }.get(problem.recipe.a_scaling, ((1, 1, 1), (1, 1, 1)))
    paired = config.multicast != "none"

    @T.prim_func
    def persistent_gemm(
        a: T.Tensor((m, k), p.a_type),
        b: T.Tensor((n, k), p.b_type),
        a_scale: T.Tensor(a_scale_shape, "float32"),
        b_scale: T.Tensor(b_scale_shape, "float32"),
        out: T.Tensor((m, n), p.out_type),
        blocks: T.int32,
    ) -> None:
        with T.Kernel(blocks, threads=config.threads + 128, cluster_dims=2 if paired else None) as index:
            block = _Block(problem, config, (a, b, a_scale, b_scale, out), index, blocks)
            if paired:
                T.cluster_sync()  # the partner's barriers must exist before they are signalled
            # Each warpgroup has its own copy of the code, in which its place in a tile is a constant.
            if block.thread < 128:
                _consume(_Group(block, 0))
            elif config.threads == 256 and block.thread < 256:
                _consume(_Group(block, 1))
            else:
                if config.threads == 256:  # two warpgroups need the third's registers
                    T.dec_max_nreg(40)
                if block.thread < config.threads + 32:
                    _produce(block)
            if paired:
                T.cluster_sync()  # and must outlive the last signal

    return persistent_gemm


class _Block:
    """What one thread block works with."""

    def __init__(
        self, problem: Problem, config: PersistentConfig, tensors: tuple[Any, ...], index: Any, blocks: Any
    ) -> None:
        self.problem, self.config = problem, config
        self.a, self.b, self.a_scale, self.b_scale, self.out = tensors
        (m, k), n, (down, across) = self.a.shape, self.b.shape[0], config.pair
        self.cluster = down * across
        self.thread = T.get_thread_binding()
        self.steps = T.ceildiv(k, config.block_k)
        self._tiles = T.ceildiv(m, down * config.block_m), T.ceildiv(n, across * config.block_n)
        self._first, self._rank = index // self.cluster, index % self.cluster
        self._stride = blocks // self.cluster
        self.turns = T.ceildiv(math.prod(self._tiles) - self._first, self._stride)

        stages = config.num_stages
        self.a_tiles = T.alloc_shared((stages, config.block_m, config.block_k), self.a.dtype)
        self.b_tiles = T.alloc_shared((stages, config.block_n, config.block_k), self.b.dtype)
        self.block_scaled = problem.recipe.a_scaling == "block"
        if self.block_scaled:
            self.row_scales = T.alloc_shared((stages, config.block_m), "float32")
            self.column_scales = T.alloc_shared(
                (stages, 32), "float32"
            )  # TMA writes to multiples of 128 bytes
        self.filled = T.alloc_barrier([1] * stages)
        self.emptied = T.alloc_barrier([self.cluster * config.threads // 32] * stages)

    def corner(self, turn: Any) -> tuple[Any, Any]:
        """The tile that this block takes in a turn. The blocks of a cluster walk the output together."""
        down, across = self.config.pair
        group_m = max(1, self.config.group_m // down)
        tile_m, tile_n = locate_tile(self._first + turn * self._stride, *self._tiles, group_m)
        return tile_m * down + self._rank % down, tile_n * across + self._rank % across


class _Group:
    """What one multiplying warpgroup works with. The warpgroups take a tile's slabs of 64 rows in turn."""

    def __init__(self, block: _Block, index: int) -> None:
        self.block, config, problem = block, block.config, block.problem
        self.thread = block.thread - 128 * index
        self.tops = range(index * SLAB, config.block_m, config.threads // 128 * SLAB)
        shape, acc_type = (SLAB, config.block_n), ELEMENTS[problem.recipe.accumulator].torch_name
        self.accs = [T.alloc_fragment(shape, acc_type) for _ in self.tops]
        if problem.recipe.scaled:
            self.product = T.alloc_fragment(shape, acc_type)
        if block.block_scaled:
            self.row_scale = T.alloc_fragment((SLAB,), "float32")
            self.column_scale = T.alloc_local((config.block_n // config.scale_span,), "float32")
        self.ring = T.alloc_local((2,), "int32")

        self.width = 1024 // block.out.dtype.bits
        self.chunk = T.alloc_fragment((SLAB, self.width), block.out.dtype)
        # A width that is no multiple of the buffers' has its last chunk overlap the one before.
        lefts = [min(left, config.block_n - self.width) for left in range(0, config.block_n, self.width)]
        self.chunks = [(slab, left) for slab in range(len(self.tops)) for left in lefts]
        self.staged = [
            T.alloc_shared(self.chunk.shape, block.out.dtype) for _ in self.chunks[: config.out_stages]
        ]
        T.annotate_layout({buffer: make_swizzled_layout(buffer) for buffer in self.staged})

    def multiply(self, stage: Any, slab: int, into: Any, clear: Any) -> Any:
        top, block = self.tops[slab], self.block
        rows, columns = block.a_tiles[stage, top : top + SLAB, :], block.b_tiles[stage, :, :]
        return T.wgmma_gemm(rows, columns, into, False, True, T.GemmWarpPolicy.FullRow, clear)

    def scale_of_column(self, column: Any) -> Any:
        """Written as a choice among constant places, which the unrolled loop resolves."""
        span, last = self.block.config.scale_span, int(self.column_scale.shape[0]) - 1
        scale = self.column_scale[last]
        for part in reversed(range(last)):
            scale = T.Select(column < (part + 1) * span, self.column_scale[part], scale)
        return scale

    def finished(self, value: Any, row: Any, column: Any) -> Any:
        block = self.block
        return finish(block.problem, value, block.a_scale, block.b_scale, block.out, (0, row, column))


def _accumulator_layout(shape: Any) -> Any:
    """wgmma's layout. Inferred, a chunk's would have gaps, which stmatrix stores too."""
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
    config, ring = block.config, T.alloc_local((2,), "int32")
    ring[0] = 0
    ring[1] = 1  # the first lap finds every stage free
    for turn in T.serial(block.turns):
        tile_m, tile_n = _pinned(block.corner(turn))
        row, column, slot = tile_m * config.block_m, tile_n * config.block_n, tile_n * config.scale_slots
        for step in T.serial(block.steps):
            stage, k = ring[0], step * config.block_k
            T.assume(0 <= stage < config.num_stages)
            T.mbarrier_wait_parity(block.emptied[stage], ring[1])
            T.tma_copy(
                block.a[row : row + config.block_m, k : k + config.block_k],
                block.a_tiles[stage, :, :],
                barrier=block.filled[stage],
                cluster_mask=0b11 if config.multicast == "a" else None,
            )
            T.tma_copy(
                block.b[column : column + config.block_n, k : k + config.block_k],
                block.b_tiles[stage, :, :],
                barrier=block.filled[stage],
                cluster_mask=0b11 if config.multicast == "b" else None,
            )
            if block.block_scaled:
                T.tma_copy(
                    block.a_scale[0, step, row : row + config.block_m],
                    block.row_scales[stage, :],
                    barrier=block.filled[stage],
                )
                T.tma_copy(
                    block.b_scale[0, step, slot : slot + config.scale_slots],
                    block.column_scales[stage, 0 : config.scale_slots],
                    barrier=block.filled[stage],
                )
            if T.shuffle_elect(32):
                T.mbarrier_arrive(block.filled[stage])
            _advance(ring, config.num_stages)


@T.macro
def _consume(group: _Group) -> None:
    block, config, slabs = group.block, group.block.config, len(group.accs)
    if config.threads == 256:
        T.inc_max_nreg(232)
    T.clear(group.ring)
    for turn in T.serial(block.turns):
        if block.problem.recipe.scaled:
            _each(_clear, slabs, group)
        for step in T.serial(block.steps):
            stage = group.ring[0]
            T.assume(0 <= stage < config.num_stages)
            T.mbarrier_wait_parity(block.filled[stage], group.ring[1])
            if block.problem.recipe.scaled:
                _each(_add_scaled_product, slabs, group, stage)
            else:  # this step's wgmmas are queued before the last step's are waited for
                _each(_add_product, slabs, group, stage, step)
                T.wait_wgmma(slabs)
                if step > 0:
                    _release(group, _before(stage, config))
            _advance(group.ring, config.num_stages)
        tile_m, tile_n = _pinned(block.corner(turn))  # here, its divisions run under the last step
        if not block.problem.recipe.scaled:
            T.wait_wgmma(0)
            _each(_fence, slabs, group)
            _release(group, _before(group.ring[0], config))
        _each(_store, len(group.chunks), group, (tile_m * config.block_m, tile_n * config.block_n))
    T.tma_store_wait(0)


def _before(stage: Any, config: PersistentConfig) -> Any:
    return T.Select(stage == 0, config.num_stages, stage) - 1


@T.macro
def _clear(group: _Group, slab: int) -> None:
    T.clear(group.accs[slab])


@T.macro
def _fence(group: _Group, slab: int) -> None:
    T.warpgroup_fence_operand(group.accs[slab], num_regs=group.block.config.block_n // 2)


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
    """Hopper's fp8 tensor cores keep only about 14 bits, so each step's product is added in fp32."""
    block, acc, product = group.block, group.accs[slab], group.product
    if block.block_scaled:
        for i in T.Parallel(SLAB):
            group.row_scale[i] = block.row_scales[stage, group.tops[slab] + i]
        for part in T.unroll(group.column_scale.shape[0]):
            group.column_scale[part] = block.column_scales[stage, part]
    group.multiply(stage, slab, product, True)
    T.wait_wgmma(0)
    T.warpgroup_fence_operand(product, num_regs=block.config.block_n // 2)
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
    for i, j in T.Parallel(SLAB, group.width, loop_layout=_accumulator_layout(group.chunk.shape)):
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
