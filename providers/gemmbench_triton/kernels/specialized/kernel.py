"""Large K-major problems on Hopper, in Gluon, Triton's dialect with explicit layouts and barriers.

One warp feeds a ring of stages by TMA. Two warpgroups multiply, each at its own pace, so that one's
scaling and storing run under the other's wgmmas. The tiles of a part-empty last wave are
cut into smaller ones, which more SMs can share.
"""

# Gluon has no annotations for the tuples that a kernel grows as it is traced.
# mypy: disable-error-code="assignment"

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from gemmbench_triton.kernels.parts import SCALE_BLOCK
from gemmbench_triton.kernels.scheduler import locate_tile

SLAB = gl.constexpr(64)
"""The rows of one wgmma. The two warpgroups take a tile's slabs in turn."""

# These were renamed after Triton 3.6.
_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
_send = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
_barrier = getattr(gl, "barrier", None) or gl.thread_barrier


@gluon.jit
def _corner(
    item: tl.tensor, first: tl.tensor, sizes: tl.tuple, whole: tl.tuple, part: tl.tuple, GROUP_M: gl.constexpr
) -> tl.tuple:
    """Where piece `item` lies, when the `whole` tiles from `first` on are cut to the size of `part`."""
    BLOCK_M: gl.constexpr = whole[0].block_shape[0]
    BLOCK_N: gl.constexpr = whole[1].block_shape[0]
    DOWN: gl.constexpr = BLOCK_M // part[0].block_shape[0]
    ACROSS: gl.constexpr = BLOCK_N // part[1].block_shape[0]
    tile = first + item // (DOWN * ACROSS)
    tile_m, tile_n = locate_tile(tile, gl.cdiv(sizes[0], BLOCK_M), gl.cdiv(sizes[1], BLOCK_N), GROUP_M)
    return (
        tile_m * BLOCK_M + item % DOWN * (BLOCK_M // DOWN),
        tile_n * BLOCK_N + item // DOWN % ACROSS * (BLOCK_N // ACROSS),
    )


@gluon.jit
def _next(stage: tl.tensor, lap: tl.tensor, STAGES: gl.constexpr) -> tl.tuple:
    wraps = stage == STAGES - 1
    return gl.where(wraps, 0, stage + 1), lap ^ wraps.to(gl.int32)


@gluon.jit
def _produce(
    phases: tl.tuple, scales: tl.tuple, sizes: tl.tuple, ring: tl.tuple, GROUP_M: gl.constexpr
) -> None:
    a_tiles, b_tiles, scale_tiles, filled, emptied = ring
    stage, lap = gl.to_tensor(0), gl.to_tensor(1)  # the first lap finds every stage free
    SCALE_BYTES: gl.constexpr = scales[0].block_type.nbytes if len(scales) else 0
    for phase in gl.static_range(len(phases)):
        a, b, first, items = phases[phase]
        for item in range(gl.program_id(0), items, gl.num_programs(0)):
            row, column = _corner(item, first, sizes, phases[0], phases[phase], GROUP_M)
            for step in range(gl.cdiv(sizes[2], a.block_shape[1])):
                k, done = step * a.block_shape[1], filled.index(stage)
                mbarrier.wait(emptied.index(stage), lap)
                mbarrier.expect(done, a.block_type.nbytes + b.block_type.nbytes + SCALE_BYTES)
                _load(a, [row, k], done, a_tiles.index(stage).slice(0, a.block_shape[0]))
                _load(b, [column, k], done, b_tiles.index(stage).slice(0, b.block_shape[0]))
                if len(scales):
                    _load(scales[0], [step * sizes[3] + row], done, scale_tiles.index(stage))
                stage, lap = _next(stage, lap, a_tiles.shape[0])


@gluon.jit
def _multiply(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    b_scale: tl.tensor,
    K: tl.tensor,
    ring: tl.tuple,
    stage: tl.tensor,
    lap: tl.tensor,
    HALF: gl.constexpr,
    SCALED: gl.constexpr,
) -> tl.tuple:
    """This warpgroup's slabs of one tile."""
    a_tiles, b_tiles, scale_tiles, filled, emptied = ring
    SLABS: gl.constexpr = a.block_shape[0] // (2 * SLAB)
    WIDTH: gl.constexpr = b.block_shape[0]
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0], [4, 1], [16, WIDTH, 256 // a.dtype.primitive_bitwidth]
    )
    zero = gl.zeros((SLAB, WIDTH), gl.int32 if a.dtype == gl.int8 else gl.float32, LAYOUT)
    accs = ()
    for _ in gl.static_range(SLABS):
        accs += (zero,)
    steps = gl.cdiv(K, a.block_shape[1])
    if SCALED:
        coming = gl.load(b_scale)
    for step in range(steps):
        if SCALED:  # loaded a step ahead; sent through the ring by TMA, it costs 6%
            column_scale, coming = coming, gl.load(b_scale + gl.minimum(step + 1, steps - 1))
        mbarrier.wait(filled.index(stage), lap)
        right = b_tiles.index(stage).slice(0, WIDTH).permute((1, 0))
        updated = ()
        for slab in gl.static_range(SLABS):
            left = a_tiles.index(stage).slice((2 * slab + HALF) * SLAB, SLAB)
            if SCALED:  # each step's product is scaled, and added in fp32
                pending = hopper.warpgroup_mma(left, right, zero, use_acc=False, is_async=True)
                row_scales = scale_tiles.index(stage).slice((2 * slab + HALF) * SLAB, SLAB)
                scale = row_scales.load(gl.SliceLayout(1, LAYOUT)) * column_scale
            else:
                pending = hopper.warpgroup_mma(left, right, accs[slab], is_async=True)
            product = hopper.warpgroup_mma_wait(0, deps=(pending,))
            if slab == SLABS - 1:
                mbarrier.arrive(emptied.index(stage))
            if SCALED:
                product = accs[slab] + product * scale[:, None]
                if slab < SLABS - 1:
                    # Two waits that pass at once. The first keeps LLVM, and the second ptxas, from moving
                    # the sum under the next product, for which there are not the registers.
                    product = hopper.warpgroup_mma_wait(0, deps=(product,))
                    mbarrier.wait(filled.index(stage), lap)
            updated += (product,)
        accs = updated
        stage, lap = _next(stage, lap, a_tiles.shape[0])
    return accs, stage, lap


@gluon.jit
def _store(
    values: tl.tensor,
    out: tl.tensor_descriptor,
    row: tl.tensor,
    column: tl.tensor,
    staged: tl.tensor,
    slot: tl.tensor,
) -> tl.tensor:
    """Halve a slab until a piece fits one of the output's buffers, and send the pieces off in turn."""
    WIDTH: gl.constexpr = values.shape[1]
    if out.block_shape[1] < WIDTH:
        left, right = values.reshape(SLAB, 2, WIDTH // 2).permute(0, 2, 1).split()
        slot = _store(left, out, row, column, staged, slot)
        slot = _store(right, out, row, column + WIDTH // 2, staged, slot)
    else:
        tma.store_wait(staged.shape[0] - 1)
        _barrier()  # only the thread that sent the buffer off knows that it is free
        staged.index(slot).store(values)
        hopper.fence_async_shared()
        _barrier()
        _send(out, [row, column], staged.index(slot))
        slot = gl.where(slot == staged.shape[0] - 1, 0, slot + 1)
    return slot


@gluon.jit
def _consume(
    phases: tl.tuple,
    scales: tl.tuple,
    sizes: tl.tuple,
    ring: tl.tuple,
    out: tl.tensor_descriptor,
    staged: tl.tensor,
    HALF: gl.constexpr,
    GROUP_M: gl.constexpr,
) -> None:
    stage, lap, slot = gl.to_tensor(0), gl.to_tensor(0), gl.to_tensor(0)
    for phase in gl.static_range(len(phases)):
        a, b, first, items = phases[phase]
        for item in range(gl.program_id(0), items, gl.num_programs(0)):
            row, column = _corner(item, first, sizes, phases[0], phases[phase], GROUP_M)
            b_scale = None
            if len(scales):
                b_scale = scales[1] + gl.minimum(column, sizes[1] - 1) // SCALE_BLOCK * gl.cdiv(
                    sizes[2], SCALE_BLOCK
                )
            accs, stage, lap = _multiply(a, b, b_scale, sizes[2], ring, stage, lap, HALF, len(scales) > 0)
            for slab in gl.static_range(len(accs)):
                slot = _store(
                    accs[slab].to(out.dtype), out, row + (2 * slab + HALF) * SLAB, column, staged, slot
                )
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["M", "N", "K", "scale_stride", "whole_tiles", "pieces"])
def specialized_gemm(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    a_piece: tl.tensor_descriptor,
    b_piece: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    a_scale: tl.tensor_descriptor,
    b_scale: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    scale_stride: tl.tensor,
    whole_tiles: tl.tensor,
    pieces: tl.tensor,
    GROUP_M: gl.constexpr,
    STAGES: gl.constexpr,
    OUT_STAGES: gl.constexpr,
    CUT: gl.constexpr,
) -> None:
    a_tiles = gl.allocate_shared_memory(a.dtype, [STAGES, a.block_shape[0], a.block_shape[1]], a.layout)
    b_tiles = gl.allocate_shared_memory(b.dtype, [STAGES, b.block_shape[0], b.block_shape[1]], b.layout)
    first_staged = gl.allocate_shared_memory(out.dtype, [OUT_STAGES, SLAB, out.block_shape[1]], out.layout)
    second_staged = gl.allocate_shared_memory(out.dtype, [OUT_STAGES, SLAB, out.block_shape[1]], out.layout)
    filled = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    emptied = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(filled.index(stage), count=1)
        mbarrier.init(emptied.index(stage), count=2)
    scales, scale_tiles = (), ()
    if a_scale is not None:
        scales = (a_scale, b_scale)
        scale_tiles = gl.allocate_shared_memory(gl.float32, [STAGES, a.block_shape[0]], a_scale.layout)
    phases = ((a, b, gl.to_tensor(0), whole_tiles),)
    if CUT:
        phases += ((a_piece, b_piece, whole_tiles, pieces),)
    sizes, ring = (M, N, K, scale_stride), (a_tiles, b_tiles, scale_tiles, filled, emptied)
    gl.warp_specialize(
        [
            (_consume, (phases, scales, sizes, ring, out, first_staged, gl.constexpr(0), GROUP_M)),
            (_consume, (phases, scales, sizes, ring, out, second_staged, gl.constexpr(1), GROUP_M)),
            (_produce, (phases, scales, sizes, ring, GROUP_M)),
        ],
        [4, 1],  # the warps of the second and third parts
        [240, 24],  # and their registers
    )
