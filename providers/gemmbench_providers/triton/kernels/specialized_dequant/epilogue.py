"""From a consumer warpgroup's sums to the output. With swiglu, a pair of columns is a gate and its value."""

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from gemmbench_providers.triton.kernels.scheduler import store_partial
from gemmbench_providers.triton.kernels.specialized.epilogue import activated, coordinates, prefetch, summed
from gemmbench_providers.triton.kernels.specialized.parts import Item

_JOIN_BF16 = gl.constexpr("cvt.rn.bf16x2.f32 $0, $1, $2;")
_JOIN_FP16 = gl.constexpr("cvt.rn.f16x2.f32 $0, $1, $2;")


@gluon.jit
def fetch(
    global_scale: tl.tuple,
    bias: tl.tuple,
    group: tl.tensor,
    pair: tl.tensor,
    N: tl.tensor,
    ACTIVATION: gl.constexpr,
) -> tl.tuple:
    """The matrix's global scale and its bias. They come from cold memory while the main loop runs."""
    if len(bias):
        own = bias[0] + group * N
        for half in gl.static_range(2):
            prefetch(own, pair + half * (N // 2) if ACTIVATION == "swiglu" else 2 * pair + 32 * half, N, 32)
        bias = (own,)
    return gl.load(global_scale[0] + group) if len(global_scale) else gl.to_tensor(1.0), bias


@gluon.jit
def reduce(sums: tl.tensor, split: tl.tuple, slot: tl.tensor, item: Item, rows_left: tl.tensor) -> tl.tuple:
    """Store one part of a tile. The last to come gets the whole sums, and is told so."""
    partials, counters = split
    part, parts = item.part, item.parts
    columns, rows = coordinates(sums)
    places = partials + slot * parts * sums.numel + (rows // 8 * sums.shape[0] + columns) * 8 + rows % 8
    real = rows // 8 * 8 < rows_left
    last = store_partial(sums, places, real, counters + slot, part, parts)
    if last:
        sums = summed(places, real, sums.numel, parts, min(4, 128 // sums.shape[1]))
        gl.store(counters + slot, 0)
    return sums, last


@gluon.jit
def store(
    sums: tl.tensor,
    terms: tl.tuple,
    out: tl.tensor,
    corner: tl.tuple,
    ends: tl.tuple,
    ACTIVATION: gl.constexpr,
) -> None:
    """`terms` are from `fetch`. `corner` and `ends` count rows, and pairs of columns."""
    global_scale, bias = terms
    ROWS: gl.constexpr = sums.shape[1]
    first, second = (
        (sums * global_scale).reshape(4, 2, 8, ROWS).permute(0, 2, 3, 1).reshape(32, ROWS, 2).split()
    )
    pairs, rows = coordinates(first)
    pairs += corner[1]
    if len(bias):
        at = pairs if ACTIVATION == "swiglu" else 2 * pairs
        apart = ends[1] if ACTIVATION == "swiglu" else 1
        first += gl.load(bias[0] + at, mask=pairs < ends[1], other=0.0).to(gl.float32)
        second += gl.load(bias[0] + at + apart, mask=pairs < ends[1], other=0.0).to(gl.float32)
    values = activated(second, first, ACTIVATION)
    if ACTIVATION != "swiglu":  # the two leave as one word
        JOIN: gl.constexpr = _JOIN_BF16 if out.dtype.element_ty == gl.bfloat16 else _JOIN_FP16
        both = [values, activated(first, first, ACTIVATION)]
        values = gl.inline_asm_elementwise(JOIN, "=r,f,f", both, gl.int32, is_pure=True, pack=1)
        out = out.to(gl.pointer_type(gl.int32))
    real = rows < gl.where(pairs < ends[1], ends[0] - corner[0], 0)
    gl.store(out + pairs + (corner[0] + rows).to(gl.int64) * ends[1], values, mask=real)
