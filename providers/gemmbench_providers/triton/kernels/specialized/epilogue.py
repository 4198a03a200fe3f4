"""From a consumer warpgroup's accumulators to the output."""

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import tma

from gemmbench_providers.common.unfused.kernels import gelu
from gemmbench_providers.triton.kernels.specialized.parts import MMA_M, barrier, tma_store


@gluon.jit
def coordinates(acc: tl.tensor) -> tl.tuple:
    rows = gl.arange(0, acc.shape[0], gl.SliceLayout(1, acc.type.layout))
    return rows[:, None], gl.arange(0, acc.shape[1], gl.SliceLayout(0, acc.type.layout))[None, :]


@gluon.jit
def prefetch(values: tl.tensor, first: tl.tensor, end: tl.tensor, COUNT: gl.constexpr) -> None:
    """Bring scales or a bias into L2 while the main loop runs."""
    _prefetch(
        values + gl.minimum(first + gl.arange(0, COUNT, gl.BlockedLayout([1], [32], [4], [0])), end - 1)
    )


@gluon.jit
def prefetch_addend(out: tl.tensor, corner: tl.tuple, ends: tl.tuple, WIDTH: gl.constexpr) -> None:
    """The same for what a subtile is added to, at every 16th column."""
    index = gl.arange(0, MMA_M * WIDTH // 16, gl.BlockedLayout([1], [32], [4], [0]))
    rows = gl.minimum(corner[0] + index % MMA_M, ends[0] - 1).to(gl.int64)
    _prefetch(out + rows * ends[1] + gl.minimum(corner[1] + index // MMA_M * 16, ends[1] - 1))


@gluon.jit
def _prefetch(places: tl.tensor) -> None:
    addresses = places.to(gl.int64)
    gl.inline_asm_elementwise("prefetch.global.L2 [$1]; // $0", "=r,l", [addresses], gl.int32, False, 1)


@gluon.jit
def scale_outer(
    acc: tl.tensor, scales: tl.tuple, corner: tl.tuple, ends: tl.tuple, BY_ROW: gl.constexpr
) -> tl.tensor:
    """Apply the scales that do not change along K."""
    if BY_ROW:
        rows, columns = coordinates(acc)
        acc *= gl.load(scales[0] + gl.minimum(corner[0] + rows, ends[0] - 1))
        return acc * gl.load(scales[1] + gl.minimum(corner[1] + columns, ends[1] - 1))
    else:
        return acc * (gl.load(scales[0]) * gl.load(scales[1]))


@gluon.jit
def add_bias(acc: tl.tensor, bias: tl.tensor, column: tl.tensor, N: tl.tensor, mine: tl.tensor) -> tl.tensor:
    """Of a split tile's parts, only one takes it."""
    columns = column + coordinates(acc)[1]
    return acc + gl.load(bias + columns, mask=mine & (columns < N), other=0.0).to(gl.float32)


@gluon.jit
def activated(sums: tl.tensor, gate: tl.tensor, ACTIVATION: gl.constexpr) -> tl.tensor:
    if ACTIVATION == "gelu":
        sums = gelu(sums)
    elif ACTIVATION == "swiglu":
        sums *= gate * tl.sigmoid(gate)
    return sums


@gluon.jit
def _places(values: tl.tensor, out: tl.tensor, corner: tl.tuple, ends: tl.tuple) -> tl.tuple:
    """And which of them are real. The compiler must see that columns come in pairs."""
    row, column = corner
    rows, columns = coordinates(values)
    inside = (row + rows < ends[0]) & (column // 2 * 2 + columns < ends[1] // 2 * 2)
    return out + (((row + rows).to(gl.int64) * (ends[1] // 2) + column // 2) * 2 + columns), inside


@gluon.jit
def store(
    values: tl.tensor, out: tl.tuple, corner: tl.tuple, ends: tl.tuple, staged: tl.tensor, slot: tl.tensor
) -> tl.tensor:
    """Halve an n_sub until a piece fits one of the output's buffers, and send the pieces off in turn."""
    desc, pointer, addend = out
    row, column = corner
    if len(addend) > 0 and values.shape[1] <= desc.block_shape[1]:
        places, inside = _places(values, addend[0], corner, ends)
        old = gl.load(places, mask=inside)
        values = (values + (old.to(gl.float32) if old.dtype.is_floating() else old)).to(desc.dtype)
    if values.shape[1] > desc.block_shape[1]:
        left, right = values.reshape(MMA_M, 2, values.shape[1] // 2).permute(0, 2, 1).split()
        slot = store(left, out, corner, ends, staged, slot)
        slot = store(right, out, (row, column + values.shape[1] // 2), ends, staged, slot)
    elif values.shape[1] < desc.block_shape[1]:  # a few stores for each thread, which need no staging
        places, inside = _places(values, pointer, corner, ends)
        gl.store(places, values, mask=inside)
    else:
        tma.store_wait(staged.shape[0] - 1)
        barrier()  # only the thread that sent the buffer off knows that it is free
        staged.index(slot).store(values)
        hopper.fence_async_shared()
        barrier()
        tma_store(desc, [row, column], staged.index(slot))
        slot = gl.where(slot == staged.shape[0] - 1, 0, slot + 1)
    return slot


@gluon.jit
def store_partial(acc: tl.tensor, partial: tl.tensor, rows_left: tl.tensor) -> None:
    """Store an n_sub's part as [columns / 16, rows, 16], which suits both its writers and its readers."""
    rows, columns = coordinates(acc)
    gl.store(partial + (columns // 16 * MMA_M + rows) * 16 + columns % 16, acc, mask=rows < rows_left)


@gluon.jit
def summed(
    places: tl.tensor, inside: tl.tensor, stride: gl.constexpr, parts: tl.tensor, TOGETHER: gl.constexpr = 4
) -> tl.tensor:
    """In a fixed order, with the loads of TOGETHER parts in flight at once."""
    LAYOUT: gl.constexpr = places.type.layout
    total = gl.zeros(places.shape, places.dtype.element_ty, LAYOUT)
    for base in range(0, parts, TOGETHER):
        for other in gl.static_range(TOGETHER):
            real = inside & (base + other < parts)
            total += gl.load(places + (base + other) * stride, mask=real, other=0, cache_modifier=".cg")
    return total


@gluon.jit
def sum_partials(
    partials: tl.tensor,
    stride: gl.constexpr,
    shares: tl.tuple,
    parts: tl.tensor,
    out: tl.tensor,
    row: tl.tensor,
    columns: tl.tuple,
    ends: tl.tuple,
    FIRST_WIDTH: gl.constexpr,
    WIDTH: gl.constexpr,
    ACTIVATION: gl.constexpr,
) -> None:
    """Sum a range of an m_sub's shares over all the parts, in a fixed order, and store it."""
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 4], [32, 1], [4, 1], [1, 0])
    UNITS: gl.constexpr = (FIRST_WIDTH if ACTIVATION == "swiglu" else WIDTH) // 2
    quad = gl.arange(0, 4, gl.SliceLayout(0, LAYOUT))[None, :]
    # In units of eight rows of 16 columns: one load of a warp.
    first, last = shares[0] * UNITS // parts * 32, shares[1] * UNITS // parts * 32
    for start in range(first, last, 512):
        index = (start + gl.arange(0, 512, gl.SliceLayout(1, LAYOUT)))[:, None]
        down, across = row + index // 4 % MMA_M, index // (4 * MMA_M) * 4 + index % 4
        across += (
            gl.where(across < FIRST_WIDTH // 4, columns[0], columns[len(columns) - 1] - FIRST_WIDTH) // 4
        )
        inside = (index < last) & (down < ends[0]) & (across < ends[1] // 4)
        gate = summed(partials + index * 4 + quad, inside, stride, parts)
        total = gate
        if ACTIVATION == "swiglu":
            total = summed(partials + FIRST_WIDTH * MMA_M + index * 4 + quad, inside, stride, parts)
        total = activated(total, gate, ACTIVATION)
        offsets = (down.to(gl.int64) * (ends[1] // 4) + across) * 4 + quad
        gl.store(out + offsets, total.to(out.dtype.element_ty), mask=inside)
