"""K-major problems on Hopper, in Gluon, Triton's dialect with explicit layouts and barriers.

One program stays on each SM and walks over tiles, or over the tiles of a grouped problem's experts. One warp
feeds a ring of stages by TMA. Up to three warpgroups multiply, each at its own pace, so that one's scaling
and storing run under another's wgmmas. Where the last wave has few tiles, their K is split, and the parts
share the reduction.
"""

# Gluon has no annotations for the tuples that a kernel grows as it is traced.
# mypy: disable-error-code="assignment,misc"

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from gemmbench_providers.triton.kernels.parts import SCALE_BLOCK
from gemmbench_providers.triton.kernels.scheduler import arrive, check_in, quotient
from gemmbench_providers.triton.kernels.specialized import epilogue
from gemmbench_providers.triton.kernels.specialized.multiply import accumulate, promote, skip
from gemmbench_providers.triton.kernels.specialized.parts import (
    MMA_M,
    Item,
    Ring,
    Work,
    barrier,
    barriers,
    locate,
    next_stage,
    tma_load,
)


@gluon.jit
def _locate(
    index: tl.tensor,
    cursor: tl.tuple,
    work: Work,
    b: tl.tuple,
    M_SUBS: gl.constexpr,
    ACTIVATION: gl.constexpr,
) -> tl.tuple:
    SECOND_WIDTH: gl.constexpr = b[1].block_shape[0] if len(b) > 1 else 0
    return locate(
        index, cursor, work, M_SUBS * MMA_M, b[0].block_shape[0], SECOND_WIDTH, ACTIVATION == "swiglu"
    )


@gluon.jit
def _produce(
    a: tl.tuple, b: tl.tuple, block_scales: tl.tuple, work: Work, ring: Ring, ACTIVATION: gl.constexpr
) -> None:
    a_tiles, b_tiles, scale_tiles, filled, emptied = ring
    N, items = work.N, work.items
    OTHER_BYTES: gl.constexpr = (
        b[0].block_type.nbytes
        + (b[1].block_type.nbytes if len(b) > 1 else 0)
        + (block_scales[0].block_type.nbytes if len(block_scales) else 0)
    )
    stage, lap = gl.to_tensor(0), gl.to_tensor(1)  # the first lap finds every stage free
    cursor = (gl.to_tensor(0), gl.to_tensor(0))
    for index in range(gl.program_id(0), items, gl.num_programs(0)):
        item, cursor = _locate(index, cursor, work, b, len(a), ACTIVATION)
        gdc_launch_dependents()
        row, end, columns, group = item.row, item.end, item.columns, item.group
        m_subs = gl.minimum(gl.cdiv(end - row, MMA_M), len(a))  # the others hold only padding
        for step in range(item.first_step, item.last_step):
            k, done = step * b[0].block_shape[1], filled.index(stage)
            mbarrier.wait(emptied.index(stage), lap)
            for m_sub in gl.static_range(len(a)):
                mbarrier.expect(
                    done,
                    OTHER_BYTES + m_sub * a[0].block_type.nbytes + a[m_sub].block_type.nbytes,
                    m_subs == m_sub + 1,
                )
            for n_sub in gl.static_range(len(b)):
                tma_load(b[n_sub], [group * N + columns[n_sub], k], done, b_tiles[n_sub].index(stage))
            for m_sub in gl.static_range(len(a)):
                box = a_tiles[m_sub].index(stage).slice(0, a[m_sub].block_shape[0])
                tma_load(a[m_sub], [row + m_sub * MMA_M, k], done, box, m_sub < m_subs)
            if len(block_scales):
                tma_load(block_scales[0], [step * block_scales[1] + row], done, scale_tiles.index(stage))
            stage, lap = next_stage(stage, lap, filled.shape[0])


@gluon.jit
def _counter(counters: tl.tensor, part: tl.tensor, CONSUMER: gl.constexpr) -> tl.tensor:
    """A split tile has one for each warpgroup, in a sector of its own. Its parts are neighbours."""
    return counters + ((gl.program_id(0) - part) * 4 + CONSUMER) * 8


@gluon.jit
def _check_in(counters: tl.tensor, work: Work, CONSUMER: gl.constexpr) -> tl.tensor:
    """For the split tile that is this program's last item, if it has one. The first loads hide the wait."""
    items, whole_tiles, parts = work.items, work.whole_tiles, work.parts
    ticket = gl.to_tensor(0)
    if (parts > 1) & (whole_tiles + gl.program_id(0) < items):
        part = gl.program_id(0) - quotient(gl.program_id(0), parts) * parts
        gdc_wait()
        ticket = check_in(_counter(counters, part, CONSUMER), part, parts)
    return ticket


@gluon.jit
def _compute(
    m_subs: tl.tuple,
    item: Item,
    state: tl.tuple,
    shared: tl.tuple,
    staged: tl.tensor,
    CONSUMER: gl.constexpr,
    PRODUCTS: gl.constexpr,
    SCALING: gl.constexpr,
    ACTIVATION: gl.constexpr,
) -> tl.tuple:
    """Some m_subs of one tile, from the first step to the output."""
    b, scales, bias, out, split, work, ring = shared
    row, end, columns, group = item.row, item.end, item.columns, item.group
    stage, lap, slot = state
    N, steps = work.N, work.steps
    b_scales = ()
    if SCALING == "block":
        for n_sub in gl.static_range(len(b)):
            block = group * gl.cdiv(N, SCALE_BLOCK) + gl.minimum(columns[n_sub], N - 1) // SCALE_BLOCK
            b_scales += (scales[1] + block * steps,)
    elif SCALING == "tensor":
        scales = (scales[0], scales[1] + group)
    elif SCALING == "row":
        scales = (scales[0], scales[1] + group * N)
        epilogue.prefetch(scales[0], row, end, 256)
        for n_sub in gl.static_range(len(b)):
            epilogue.prefetch(scales[1], columns[n_sub], N, b[n_sub].block_shape[0])
    if len(bias):
        for n_sub in gl.static_range(len(b)):
            epilogue.prefetch(bias[0] + group * N, columns[n_sub], N, b[n_sub].block_shape[0])
    if len(out[2]):
        for m_sub in gl.static_range(len(m_subs)):
            for n_sub in gl.static_range(len(b)):
                corner = (row + m_subs[m_sub] * MMA_M, columns[n_sub])
                epilogue.prefetch_addend(out[1], corner, (end, N), b[n_sub].block_shape[0])
    if PRODUCTS == 0:
        accs, stage, lap = accumulate(m_subs, item, ring, stage, lap)
    else:
        accs, stage, lap = promote(m_subs, item, b_scales, ring, (stage, lap), PRODUCTS)

    FIRST_WIDTH: gl.constexpr = b[0].block_shape[0]
    WIDTH: gl.constexpr = FIRST_WIDTH + (b[1].block_shape[0] if len(b) > 1 else 0)
    TILE: gl.constexpr = len(ring.a_tiles) * MMA_M * WIDTH
    GATED: gl.constexpr = ACTIVATION == "swiglu"
    part, parts, ends = item.part, item.parts, (end, N // 2 if GATED else N)
    for m_sub in gl.static_range(len(m_subs)):
        top, gate = row + m_subs[m_sub] * MMA_M, accs[0]
        for n_sub in gl.static_range(len(b)):
            acc, corner = accs[m_sub * len(b) + n_sub], (top, columns[n_sub])
            if SCALING == "tensor" or SCALING == "row":
                acc = epilogue.scale_outer(acc, scales, corner, (end, N), SCALING == "row")
            if len(bias):
                acc = epilogue.add_bias(acc, bias[0] + group * N, columns[n_sub], N, part == 0)
            if GATED and n_sub == 0:
                gate = acc
            if len(split) > 0 and parts > 1:
                offset = gl.program_id(0) * TILE + (m_subs[m_sub] * WIDTH + n_sub * FIRST_WIDTH) * MMA_M
                epilogue.store_partial(acc, split[0] + offset, end - top)
            elif not GATED or n_sub == 1:
                values = epilogue.activated(acc, gate, ACTIVATION)
                if not len(out[2]):
                    values = values.to(out[0].dtype)
                slot = epilogue.store(values, out, (top, columns[0]) if GATED else corner, ends, staged, slot)
    if len(split) > 0 and parts > 1:
        partials, counters, ticket = split
        barrier()  # every thread's stores come before the one thread that announces them
        mine = arrive(_counter(counters, part, CONSUMER), ticket, part, parts)
        for m_sub in gl.static_range(len(m_subs)):
            first = partials + (gl.program_id(0) - part) * TILE + m_subs[m_sub] * WIDTH * MMA_M
            top = row + m_subs[m_sub] * MMA_M
            epilogue.sum_partials(
                first, TILE, mine, parts, out[1], top, columns, ends, FIRST_WIDTH, WIDTH, ACTIVATION
            )
    return stage, lap, slot


@gluon.jit
def _consume(
    shared: tl.tuple,
    staged: tl.tensor,
    CONSUMER: gl.constexpr,
    PRODUCTS: gl.constexpr,
    SCALING: gl.constexpr,
    ACTIVATION: gl.constexpr,
) -> None:
    """A warpgroup takes the m_sub of its own number, and in a tile of four also the next but one."""
    b, scales, bias, out, split, work, ring = shared
    if len(split):
        shared = (b, scales, bias, out, (split[0], split[1], _check_in(split[1], work, CONSUMER)), work, ring)
    M_SUBS: gl.constexpr = len(ring.a_tiles)
    state = (gl.to_tensor(0), gl.to_tensor(0), gl.to_tensor(0))
    cursor = (gl.to_tensor(0), gl.to_tensor(0))
    for index in range(gl.program_id(0), work.items, gl.num_programs(0)):
        item, cursor = _locate(index, cursor, work, b, M_SUBS, ACTIVATION)
        rows = item.end - item.row
        if rows <= CONSUMER * MMA_M:
            stage, lap, slot = state
            stage, lap = skip(item, ring, stage, lap)
            state = (stage, lap, slot)
        elif M_SUBS < 4 or rows <= (CONSUMER + 2) * MMA_M:
            state = _compute(
                (CONSUMER,), item, state, shared, staged, CONSUMER, PRODUCTS, SCALING, ACTIVATION
            )
        else:
            state = _compute(
                (CONSUMER, CONSUMER + 2),
                item,
                state,
                shared,
                staged,
                CONSUMER,
                PRODUCTS,
                SCALING,
                ACTIVATION,
            )
    tma.store_wait(0)


@gluon.jit
def _stages(desc: tl.tensor_descriptor, STAGES: gl.constexpr, ROWS: gl.constexpr) -> tl.tensor:
    return gl.allocate_shared_memory(desc.dtype, [STAGES, ROWS, desc.block_shape[1]], desc.layout)


@gluon.jit(
    do_not_specialize=[
        "M",
        "N",
        "steps",
        "tiles_n",
        "group_m",
        "items",
        "whole_tiles",
        "parts",
        "groups",
        "scale_stride",
    ]
)
def specialized_gemm(
    a: tl.tensor_descriptor,
    a_last: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    b_second: tl.tensor_descriptor,
    out_desc: tl.tensor_descriptor,
    out: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    bias: tl.tensor,
    group_starts: tl.tensor,
    group_rows: tl.tensor,
    partials: tl.tensor,
    counters: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    steps: tl.tensor,
    tiles_n: tl.tensor,
    group_m: tl.tensor,
    items: tl.tensor,
    whole_tiles: tl.tensor,
    parts: tl.tensor,
    groups: tl.tensor,
    scale_stride: tl.tensor,
    M_SUBS: gl.constexpr,
    STAGES: gl.constexpr,
    OUT_STAGES: gl.constexpr,
    PRODUCTS: gl.constexpr,
    SCALING: gl.constexpr,
    ACTIVATION: gl.constexpr,
    ACCUMULATE: gl.constexpr,
) -> None:
    CONSUMERS: gl.constexpr = 2 if M_SUBS == 4 else M_SUBS
    m_subs, a_tiles = (), ()
    for m_sub in gl.static_range(M_SUBS):
        m_subs += (a_last if m_sub == M_SUBS - 1 and a_last is not None else a,)
        a_tiles += (_stages(a, STAGES, MMA_M),)
    n_subs, b_tiles = (b,), (_stages(b, STAGES, b.block_shape[0]),)
    if b_second is not None:
        n_subs += (b_second,)
        b_tiles += (_stages(b_second, STAGES, b_second.block_shape[0]),)
    scales, block_scales, scale_tiles = (), (), ()
    if SCALING == "block":
        scales, block_scales = (b_scale, b_scale), (a_scale, scale_stride)
        scale_tiles = gl.allocate_shared_memory(gl.float32, [STAGES, a_scale.block_shape[0]], a_scale.layout)
    elif SCALING != "none":
        scales = (a_scale, b_scale)
    filled, emptied = barriers(STAGES, CONSUMERS)
    routing = () if group_rows is None else (group_starts, group_rows, groups)
    split = (partials, counters) if group_rows is None and not ACCUMULATE else ()
    work = Work(M, N, steps, tiles_n, group_m, items, whole_tiles, parts, routing)
    ring = Ring(a_tiles, b_tiles, scale_tiles, filled, emptied)
    output = (out_desc, out, (out,) if ACCUMULATE else ())
    shared = (n_subs, scales, () if bias is None else (bias,), output, split, work, ring)
    staged = ()
    for _ in gl.static_range(CONSUMERS):
        staged += (_stages(out_desc, OUT_STAGES, MMA_M),)

    if len(routing):  # finding a tile reads the groups' rows
        gdc_wait()
    # The lists give the warps and the registers of each part after the first.
    if CONSUMERS == 1:
        gl.warp_specialize(
            [
                (_consume, (shared, staged[0], gl.constexpr(0), PRODUCTS, SCALING, ACTIVATION)),
                (_produce, (m_subs, n_subs, block_scales, work, ring, ACTIVATION)),
            ],
            [1],
            [40],
        )
    elif CONSUMERS == 2:
        gl.warp_specialize(
            [
                (_consume, (shared, staged[0], gl.constexpr(0), PRODUCTS, SCALING, ACTIVATION)),
                (_consume, (shared, staged[1], gl.constexpr(1), PRODUCTS, SCALING, ACTIVATION)),
                (_produce, (m_subs, n_subs, block_scales, work, ring, ACTIVATION)),
            ],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize(
            [
                (_consume, (shared, staged[0], gl.constexpr(0), PRODUCTS, SCALING, ACTIVATION)),
                (_consume, (shared, staged[1], gl.constexpr(1), PRODUCTS, SCALING, ACTIVATION)),
                (_consume, (shared, staged[2], gl.constexpr(2), PRODUCTS, SCALING, ACTIVATION)),
                (_produce, (m_subs, n_subs, block_scales, work, ring, ACTIVATION)),
            ],
            [4, 4, 1],
            [160, 160, 32],
        )
