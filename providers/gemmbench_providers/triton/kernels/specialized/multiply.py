"""A consumer warpgroup's main loops. Accumulators are a flat tuple: each m_sub's n_subs, m_sub by m_sub."""

# Gluon has no annotations for the tuples that a kernel grows as it is traced.
# mypy: disable-error-code="assignment"

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from gemmbench_providers.triton.kernels.specialized.parts import MMA_M, Item, Ring, next_stage


@gluon.jit
def _zeros(b_tiles: tl.tuple, M_SUBS: gl.constexpr) -> tl.tuple:
    accs = ()
    for _ in gl.static_range(M_SUBS):
        for n_sub in gl.static_range(len(b_tiles)):
            accs += (_zero(b_tiles[n_sub]),)
    return accs


@gluon.jit
def _zero(tiles: tl.tensor) -> tl.tensor:
    WIDTH: gl.constexpr = tiles.shape[1]
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, WIDTH, tiles.shape[2] // 4])
    return gl.zeros((MMA_M, WIDTH), gl.int32 if tiles.dtype == gl.int8 else gl.float32, LAYOUT)


@gluon.jit
def _wait(pending: tl.tuple) -> tl.tuple:
    done = hopper.warpgroup_mma_wait(0, deps=pending)
    return (done,) if len(pending) == 1 else done


@gluon.jit
def _before(stage: tl.tensor, STAGES: gl.constexpr) -> tl.tensor:
    return gl.where(stage == 0, STAGES, stage) - 1


@gluon.jit
def skip(item: Item, ring: Ring, stage: tl.tensor, lap: tl.tensor) -> tl.tuple:
    """For a warpgroup that holds only padding."""
    _, _, _, filled, emptied = ring
    for _step in range(item.first_step, item.last_step):
        mbarrier.wait(filled.index(stage), lap)
        mbarrier.arrive(emptied.index(stage))
        stage, lap = next_stage(stage, lap, filled.shape[0])
    return stage, lap


@gluon.jit
def accumulate(m_subs: tl.tuple, item: Item, ring: Ring, stage: tl.tensor, lap: tl.tensor) -> tl.tuple:
    """The tensor cores keep the sums. A step's wgmmas are queued before the last step's are waited for."""
    a_tiles, b_tiles, _, filled, emptied = ring
    zeros, pending = _zeros(b_tiles, len(m_subs)), ()
    for index in gl.static_range(len(zeros)):
        pending += (hopper.warpgroup_mma_init(zeros[index]),)
    for step in range(item.first_step, item.last_step):
        mbarrier.wait(filled.index(stage), lap)
        queued = ()
        for m_sub in gl.static_range(len(m_subs)):
            for n_sub in gl.static_range(len(b_tiles)):
                left, right = a_tiles[m_subs[m_sub]].index(stage), b_tiles[n_sub].index(stage).permute((1, 0))
                queued += (hopper.warpgroup_mma(left, right, pending[len(queued)], is_async=True),)
        sums = hopper.warpgroup_mma_wait(len(queued), deps=queued)
        mbarrier.arrive(emptied.index(_before(stage, emptied.shape[0])), pred=step > item.first_step)
        pending = ()
        for index in gl.static_range(len(queued)):
            pending += (hopper.warpgroup_mma_init(sums if len(queued) == 1 else sums[index]),)
        stage, lap = next_stage(stage, lap, filled.shape[0])
    accs = _wait(pending)
    mbarrier.arrive(emptied.index(_before(stage, emptied.shape[0])))
    return accs, stage, lap


@gluon.jit
def _scales_by_lane(b_scales: tl.tuple, step: tl.tensor, last: tl.tensor) -> tl.tuple:
    """Each lane loads one of the next 32 steps' scales. A load in each step would wait for cold memory."""
    lane = gl.inline_asm_elementwise("mov.u32 $0, %laneid;", "=r", [], gl.int32, is_pure=True, pack=1)
    scales = ()
    for n_sub in gl.static_range(len(b_scales)):
        scales += (gl.load(b_scales[n_sub] + gl.minimum(step + lane, last - 1)),)
    return scales


@gluon.jit
def _from_lane(value: tl.tensor, lane: tl.tensor) -> tl.tensor:
    shuffle: gl.constexpr = "shfl.sync.idx.b32 $0, $1, $2, 31, -1;"
    return gl.inline_asm_elementwise(shuffle, "=f,f,r", [value, lane], gl.float32, is_pure=False, pack=1)


@gluon.jit
def _add_products(
    accs: tl.tuple,
    m_subs: tl.tuple,
    by_lane: tl.tuple,
    lane: tl.tensor,
    ring: Ring,
    state: tl.tuple,
    STEPS: gl.constexpr,
) -> tl.tuple:
    """Queue the wgmmas of some steps, and add each product under the next one's."""
    a_tiles, b_tiles, scale_tiles, filled, emptied = ring
    N_SUBS: gl.constexpr = len(b_tiles)
    stages, laps, sums = (), (), ()
    for _ in gl.static_range(STEPS):
        stages += (state[0],)
        laps += (state[1],)
        state = next_stage(state[0], state[1], filled.shape[0])
    for m_sub in gl.static_range(len(m_subs)):
        pending, scales = (), ()
        for step in gl.static_range(STEPS):
            # For a second m_sub it passes at once, but keeps ptxas from moving the first one's sum under this
            # product, for which there are not the registers.
            mbarrier.wait(filled.index(stages[step]), laps[step])
            left = a_tiles[m_subs[m_sub]].index(stages[step])
            for n_sub in gl.static_range(N_SUBS):
                right, zero = b_tiles[n_sub].index(stages[step]).permute((1, 0)), _zero(b_tiles[n_sub])
                pending += (hopper.warpgroup_mma(left, right, zero, use_acc=False, is_async=True),)
        for step in gl.static_range(STEPS):
            for n_sub in gl.static_range(len(by_lane)):
                of_rows = scale_tiles.index(stages[step]).slice(m_subs[m_sub] * MMA_M, MMA_M)
                of_rows = of_rows.load(gl.SliceLayout(1, accs[n_sub].type.layout))
                scales += (of_rows * _from_lane(by_lane[n_sub], lane + step),)
        totals = ()
        for n_sub in gl.static_range(N_SUBS):
            totals += (accs[m_sub * N_SUBS + n_sub],)
        for index in gl.static_range(STEPS * N_SUBS):
            product = hopper.warpgroup_mma_wait(STEPS * N_SUBS - 1 - index, deps=(pending[index],))
            if m_sub == len(m_subs) - 1 and index % N_SUBS == N_SUBS - 1:
                mbarrier.arrive(emptied.index(stages[index // N_SUBS]))
            if len(scales):
                product = product * scales[index][:, None]
            product = totals[index] + product
            if m_sub < len(m_subs) - 1 and index == N_SUBS - 1:  # and this keeps LLVM from the same
                product = hopper.warpgroup_mma_wait(0, deps=(product,))
            totals += (product,)
        for n_sub in gl.static_range(N_SUBS):
            sums += (totals[STEPS * N_SUBS + n_sub],)
    return sums, state


@gluon.jit
def promote(
    m_subs: tl.tuple,
    item: Item,
    b_scales: tl.tuple,
    ring: Ring,
    state: tl.tuple,
    PRODUCTS: gl.constexpr,
) -> tl.tuple:
    """Hopper's fp8 tensor cores keep about 14 bits, so each step's product is scaled and added in fp32."""
    LANES: gl.constexpr = 32 // PRODUCTS * PRODUCTS
    accs, coming = (
        _zeros(ring.b_tiles, len(m_subs)),
        _scales_by_lane(b_scales, item.first_step, item.last_step),
    )
    for first in range(item.first_step, item.last_step, LANES):
        by_lane, coming = coming, _scales_by_lane(b_scales, first + LANES, item.last_step)
        steps = gl.minimum(LANES, item.last_step - first)
        for lane in range(0, steps - PRODUCTS + 1, PRODUCTS):
            accs, state = _add_products(accs, m_subs, by_lane, lane, ring, state, PRODUCTS)
        if PRODUCTS > 1:
            for lane in range(steps - steps % PRODUCTS, steps):
                accs, state = _add_products(accs, m_subs, by_lane, lane, ring, state, 1)
    return accs, state[0], state[1]
