"""The bias and the activation, for a kernel that computes the transpose of its tile.

With swiglu the tile's columns alternate, each gate beside its value.
"""

import triton
import triton.language as tl

from gemmbench_providers.common.unfused.kernels import gelu


@triton.jit
def column_of_b(place: tl.tensor, N: tl.constexpr, ACTIVATION: tl.constexpr) -> tl.tensor:
    """For a place among the tiles' columns. One past N stays there."""
    if ACTIVATION == "swiglu":
        place = tl.where(place < N, place // 2 + place % 2 * (N // 2), place)
    return place


@triton.jit
def store_transposed(
    acc: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    row: tl.tensor,
    real: tl.tensor,
    first: tl.tensor,
    N: tl.constexpr,
    ACTIVATION: tl.constexpr,
) -> None:
    """`acc` is [columns from the place `first` on, rows], and `real` says which rows exist."""
    if bias is not None:
        place = first + tl.arange(0, acc.shape[0])[:, None]
        acc += tl.load(bias + column_of_b(place, N, ACTIVATION), mask=place < N, other=0.0).to(tl.float32)
    SHARE: tl.constexpr = 2 if ACTIVATION == "swiglu" else 1
    if ACTIVATION == "gelu":
        acc = gelu(acc)
    elif ACTIVATION == "swiglu":
        gate, value = acc.reshape(acc.shape[0] // 2, 2, acc.shape[1]).permute(0, 2, 1).split()
        acc = gate * tl.sigmoid(gate) * value
    column = first // SHARE + tl.arange(0, acc.shape[0])[:, None]
    tl.store(
        out + row * (N // SHARE) + column, acc.to(out.dtype.element_ty), mask=real & (column < N // SHARE)
    )
