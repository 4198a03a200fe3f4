"""The arithmetic and the epilogue that the kernels share.

SCALING is "none", "tensor", "row", "block", or "weights" (block scales on B alone). Block scales are
laid out [K blocks, M] for A and [N blocks, K blocks] for B.
"""

import triton
import triton.language as tl

SCALE_BLOCK = tl.constexpr(128)


@triton.jit
def block_scales(
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    rows: tl.tensor,
    row_mask: tl.tensor,
    column: tl.tensor,
    k: tl.tensor,
    M: tl.tensor,
    K: tl.tensor,
    SCALING: tl.constexpr,
) -> tl.tensor:
    """For each of `rows`, the scale of its product with the block of B that holds (k, column)."""
    scale = tl.full(rows.shape, 1.0, tl.float32)
    if SCALING == "block" or SCALING == "weights":
        scale *= tl.load(b_scale + column // SCALE_BLOCK * tl.cdiv(K, SCALE_BLOCK) + k // SCALE_BLOCK)
    if SCALING == "block":
        scale *= tl.load(a_scale + tl.cast(k // SCALE_BLOCK, tl.int64) * M + rows, mask=row_mask, other=0.0)
    return scale


@triton.jit
def multiply_add(
    acc: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    scale: tl.tensor,
    SCALING: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """acc + left @ right, times `scale` where there are block scales."""
    if SCALING == "weights":
        acc += tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16)) * scale
    elif SCALING == "block":
        acc += tl.dot(left, right) * scale
    elif SCALING == "none" or left.dtype == tl.int8:
        acc = tl.dot(left, right, acc, input_precision=PRECISION, out_dtype=acc.dtype)
    elif PRECISION == "fast":
        acc = tl.dot(left, right, acc)
    else:  # Hopper's fp8 tensor cores keep only about 14 bits, so add in fp32 at least every 128 terms
        acc = tl.dot(left, right, acc, max_num_imprecise_acc=min(128, left.shape[1]))
    return acc


@triton.jit
def outer_scales(
    acc: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    SCALING: tl.constexpr,
) -> tl.tensor:
    """Apply the scales that do not change along K. `rows` and `columns` broadcast to acc's shape."""
    if SCALING == "tensor":
        acc *= tl.load(a_scale) * tl.load(b_scale)
    elif SCALING == "row":
        acc *= tl.load(a_scale + rows, mask=rows < M, other=0.0)
        acc *= tl.load(b_scale + columns, mask=columns < N, other=0.0)
    return acc


@triton.jit
def narrow(acc: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Round to the output type. int8 saturates here; the conversion to fp8 does so itself."""
    if dtype == tl.int8:
        acc = tl.minimum(tl.maximum(acc, -128), 127)
    return acc.to(dtype)


@triton.jit
def store_tile(acc: tl.tensor, places: tl.tensor, mask: tl.tensor, ACCUMULATE: tl.constexpr) -> None:
    if ACCUMULATE:
        old = tl.load(places, mask=mask)
        acc = acc.to(tl.float32) + old.to(tl.float32) if old.dtype.is_floating() else acc + old
    tl.store(places, narrow(acc, places.dtype.element_ty), mask=mask)
