"""What the specialized kernel's roles share.

A tile is cut into subtiles, one for each wgmma: `m_sub`s of 64 rows, and one or two `n_sub`s of columns.
Gluon's shapes are powers of two, so a width such as 160 is 128 and 32. All tiles' first n_subs lie side by
side, and their second ones after those: each then starts at a multiple of its own width, and never crosses a
block scale. With swiglu, a tile's two n_subs are its gates and their values.
"""

# Gluon has no annotations for the tuples that a kernel grows as it is traced.
# mypy: disable-error-code="assignment"

from typing import Any, NamedTuple

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.language.extra.cuda import gdc_wait

from gemmbench_providers.triton.kernels.scheduler import locate_tile, quotient, share_of_tile, walk_groups

MMA_M = gl.constexpr(64)

# These were renamed after Triton 3.6.
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
barrier = getattr(gl, "barrier", None) or gl.thread_barrier


class Work(NamedTuple):
    """The problem, and how its tiles are scheduled. In these records, () stands for what a problem lacks."""

    M: Any
    N: Any
    steps: Any
    tiles_n: Any
    group_m: Any
    items: Any
    whole_tiles: Any
    parts: Any
    routing: Any


class Ring(NamedTuple):
    """The pipeline's stages in shared memory, and their barriers."""

    a_tiles: Any
    b_tiles: Any
    scale_tiles: Any
    filled: Any
    emptied: Any


class Item(NamedTuple):
    """A tile, or one part of its K. `end` is that of the real rows, and `columns` has each n_sub's first."""

    row: Any
    end: Any
    columns: Any
    group: Any
    first_step: Any
    last_step: Any
    part: Any
    parts: Any


@gluon.jit
def barriers(STAGES: gl.constexpr, CONSUMERS: gl.constexpr) -> tl.tuple:
    """For each stage, one that says that it is filled, and one that says that all have emptied it."""
    filled = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    emptied = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(filled.index(stage), count=1)
        mbarrier.init(emptied.index(stage), count=CONSUMERS)
    return filled, emptied


@gluon.jit
def next_stage(stage: tl.tensor, lap: tl.tensor, STAGES: gl.constexpr) -> tl.tuple:
    wraps = stage == STAGES - 1
    return gl.where(wraps, 0, stage + 1), lap ^ wraps.to(gl.int32)


@gluon.jit
def locate(
    index: tl.tensor,
    cursor: tl.tuple,
    work: tl.tuple,
    BLOCK_M: gl.constexpr,
    WIDTH: gl.constexpr,
    SECOND_WIDTH: gl.constexpr = 0,
    GATED: gl.constexpr = False,
) -> tl.tuple:
    """The item of that index, and the cursor moved on. It returns once the previous kernel has ended."""
    M, N, steps, tiles_n, group_m, _, whole_tiles, parts, groups = work
    group, first_tile = cursor
    if len(groups):
        starts, counts, count = groups
        group, first_tile, rows = walk_groups(index, group, first_tile, counts, count, tiles_n, BLOCK_M)
        top = gl.load(starts + gl.minimum(group, count - 1))
        tile, part, parts = gl.where(rows > 0, index - first_tile, 0), gl.to_tensor(0), gl.to_tensor(1)
        steps = gl.where(rows > 0, steps, 0)
    else:
        top, rows = 0, M
        tile, part, parts = share_of_tile(index, whole_tiles, parts)
    tile_m, tile_n = locate_tile(tile, gl.maximum(gl.cdiv(rows, BLOCK_M), 1), tiles_n, group_m, True)
    columns = (tile_n * WIDTH,)
    if GATED:
        columns += (N // 2 + columns[0],)
    elif SECOND_WIDTH:
        columns += (tiles_n * WIDTH + tile_n * SECOND_WIDTH,)
    row, end = top + tile_m * BLOCK_M, top + rows
    first_step, last_step = quotient(part * steps, parts), quotient((part + 1) * steps, parts)
    # This always holds. It keeps the divisions ahead of the wait, while the previous kernel is still running.
    if row | columns[0] | first_step | last_step >= 0:
        gdc_wait()
    return Item(row, end, columns, group, first_step, last_step, part, parts), (group, first_tile)
