"""16-bit activations times 4-bit weights on Hopper, with the epilogue fused.

As the dequant kernel does, it computes the transpose. As in the specialized one, a program stays on each SM,
and one warp feeds a ring of stages by TMA. Each of up to four warpgroups takes 64 columns, at its own pace,
so that one unpacks under another's wgmmas. Of a split tile's parts, the last to finish adds them up.
"""

# Gluon has no annotations for the tuples that a kernel grows as it is traced.
# mypy: disable-error-code="assignment,misc"

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from gemmbench_providers.triton.kernels.specialized.parts import (
    MMA_M,
    Ring,
    Work,
    barriers,
    locate,
    next_stage,
    tma_load,
)
from gemmbench_providers.triton.kernels.specialized_dequant import epilogue
from gemmbench_providers.triton.kernels.specialized_dequant.multiply import accumulate


@gluon.jit
def _produce(desc: tl.tuple, work: Work, ring: Ring) -> None:
    a, words, scales = desc
    a_tiles, word_tiles, scale_tiles, filled, emptied = ring
    N, steps, items = work.N, work.steps, work.items
    BYTES: gl.constexpr = 2 * a.block_type.nbytes + len(word_tiles) * (
        words.block_type.nbytes + scales.block_type.nbytes
    )
    stage, lap = gl.to_tensor(0), gl.to_tensor(1)  # the first lap finds every stage free
    cursor = (gl.to_tensor(0), gl.to_tensor(0))
    for index in range(gl.program_id(0), items, gl.num_programs(0)):
        item, cursor = locate(index, cursor, work, a.block_shape[0], len(word_tiles) * MMA_M)
        gdc_launch_dependents()
        row, columns, group = item.row, item.columns, item.group
        first_line = (group * gl.cdiv(N, MMA_M) + columns[0] // MMA_M) * steps
        for step in range(item.first_step, item.last_step):
            done = filled.index(stage)
            mbarrier.wait(emptied.index(stage), lap)
            mbarrier.expect(done, BYTES)
            for consumer in gl.static_range(len(word_tiles)):
                line = first_line + consumer * steps + step
                tma_load(words, [line * words.block_shape[0], 0], done, word_tiles[consumer].index(stage))
                tma_load(scales, [line * scales.block_shape[0]], done, scale_tiles[consumer].index(stage))
            for half in gl.static_range(2):
                tma_load(a, [row, (2 * step + half) * a.block_shape[1]], done, a_tiles[half].index(stage))
            stage, lap = next_stage(stage, lap, filled.shape[0])


@gluon.jit
def _consume(
    shared: tl.tuple,
    CONSUMER: gl.constexpr,
    SCALE: gl.constexpr,
    ACTIVATION: gl.constexpr,
    PROMOTES: gl.constexpr,
) -> None:
    global_scale, bias, out, split, work, ring = shared
    ROWS: gl.constexpr = ring.a_tiles[0].shape[1]
    CONSUMERS: gl.constexpr = len(ring.b_tiles)
    N = work.N
    state, cursor = (gl.to_tensor(0), gl.to_tensor(0)), (gl.to_tensor(0), gl.to_tensor(0))
    for index in range(gl.program_id(0), work.items, gl.num_programs(0)):
        item, cursor = locate(index, cursor, work, ROWS, CONSUMERS * MMA_M)
        row, end, columns, group = item.row, item.end, item.columns, item.group
        if row < end:  # for groups, the number of items is only a bound
            pair = (columns[0] + CONSUMER * MMA_M) // 2
            terms = epilogue.fetch(global_scale, bias, group, pair, N, ACTIVATION)
            sums, state = accumulate(item, ring, state, CONSUMER, SCALE, PROMOTES)
            whole = gl.to_tensor(True)
            if len(split) > 0 and item.parts > 1:
                slot = gl.program_id(0) // item.parts * CONSUMERS + CONSUMER
                sums, whole = epilogue.reduce(sums, split, slot, item, end - row)
            if whole:
                epilogue.store(sums, terms, out, (row, pair), (end, N // 2), ACTIVATION)


@gluon.jit
def _stages(desc: tl.tensor_descriptor, COUNT: gl.constexpr, STAGES: gl.constexpr) -> tl.tuple:
    SHAPE: gl.constexpr = [STAGES] + desc.block_shape  # noqa: RUF005 (Triton 3.6 cannot unpack into a list)
    buffers = ()
    for _ in gl.static_range(COUNT):
        buffers += (gl.allocate_shared_memory(desc.dtype, SHAPE, desc.layout),)
    return buffers


@gluon.jit(
    do_not_specialize=["M", "N", "steps", "tiles_n", "group_m", "items", "whole_tiles", "parts", "groups"]
)
def specialized_dequant_gemm(
    a: tl.tensor_descriptor,
    words: tl.tensor_descriptor,
    scales: tl.tensor_descriptor,
    global_scale: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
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
    CONSUMERS: gl.constexpr,
    STAGES: gl.constexpr,
    SCALE: gl.constexpr,
    ACTIVATION: gl.constexpr,
    PROMOTES: gl.constexpr,
) -> None:
    tiles = (_stages(a, 2, STAGES), _stages(words, CONSUMERS, STAGES), _stages(scales, CONSUMERS, STAGES))
    filled, emptied = barriers(STAGES, CONSUMERS)
    ring = Ring(tiles[0], tiles[1], tiles[2], filled, emptied)
    routing = () if group_rows is None else (group_starts, group_rows, groups)
    split = () if partials is None else (partials, counters)
    work = Work(M, N, steps, tiles_n, group_m, items, whole_tiles, parts, routing)
    scale = () if global_scale is None else (global_scale,)
    shared = (scale, () if bias is None else (bias,), out, split, work, ring)

    if len(routing):  # finding a tile reads the groups' rows
        gdc_wait()
    # The lists give the warps and the registers of each part after the first.
    if CONSUMERS == 1:
        gl.warp_specialize(
            [
                (_consume, (shared, gl.constexpr(0), SCALE, ACTIVATION, PROMOTES)),
                (_produce, ((a, words, scales), work, ring)),
            ],
            [1],
            [40],
        )
    elif CONSUMERS == 2:
        gl.warp_specialize(
            [
                (_consume, (shared, gl.constexpr(0), SCALE, ACTIVATION, PROMOTES)),
                (_consume, (shared, gl.constexpr(1), SCALE, ACTIVATION, PROMOTES)),
                (_produce, ((a, words, scales), work, ring)),
            ],
            [4, 1],
            [232, 40],
        )
    elif CONSUMERS == 3:
        gl.warp_specialize(
            [
                (_consume, (shared, gl.constexpr(0), SCALE, ACTIVATION, PROMOTES)),
                (_consume, (shared, gl.constexpr(1), SCALE, ACTIVATION, PROMOTES)),
                (_consume, (shared, gl.constexpr(2), SCALE, ACTIVATION, PROMOTES)),
                (_produce, ((a, words, scales), work, ring)),
            ],
            [4, 4, 1],
            [152, 152, 40],
        )
    else:
        gl.warp_specialize(
            [
                (_consume, (shared, gl.constexpr(0), SCALE, ACTIVATION, PROMOTES)),
                (_consume, (shared, gl.constexpr(1), SCALE, ACTIVATION, PROMOTES)),
                (_consume, (shared, gl.constexpr(2), SCALE, ACTIVATION, PROMOTES)),
                (_consume, (shared, gl.constexpr(3), SCALE, ACTIVATION, PROMOTES)),
                (_produce, ((a, words, scales), work, ring)),
            ],
            [4, 4, 4, 1],
            [104, 104, 104, 40],
        )
