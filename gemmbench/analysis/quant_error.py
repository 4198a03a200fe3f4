"""How far a product of normal bf16 operands moves when they are quantised to a dtype by round-to-nearest.

It is in numpy, since reading a run must not need torch.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemmbench.core.dtypes import ELEMENTS, DType, Element, Format

_LINES, _K = 256, 4096
# Both fp8 types' largest value is this times a power of two. Under a scale the power makes no difference,
# as long as few values are subnormal, and of normal operands about one in 10,000 is.
_LARGEST_FP8 = 1.75

Array = NDArray[Any]


@cache
def quant_error(recipe: DType) -> float | None:
    """The norm of the change over the norm of the product. None for integers that have no scales."""
    if recipe.exact:
        return None
    if not recipe.scaled:
        return 0.0
    normal = np.random.default_rng(0).standard_normal((2, _LINES, _K), np.float32)
    a, b = _nearest(normal, ELEMENTS["bf16"])
    product = a @ b.T
    moved = _quantised(a, recipe.a_format) @ _quantised(b, recipe.b_format).T
    return float(np.linalg.norm(moved - product) / np.linalg.norm(product))


def _quantised(matrix: Array, format: Format) -> Array:
    """What the stored elements stand for."""
    if format.scale is None:
        return matrix
    across, deep = format.block_of(_LINES, _K)
    blocks, element = matrix.reshape(_LINES // across, across, _K // deep, deep), ELEMENTS[format.element]
    low, high = blocks.min((1, 3), keepdims=True), blocks.max((1, 3), keepdims=True)
    if not format.zero_point:
        high = np.maximum(high, -low)
        low = -high
    if format.scale == "e8m0":  # the MX specification's rule, which clips the largest values
        scale = np.exp2(np.floor(np.log2(high)) - np.floor(np.log2(max(element.values))))
    else:
        scale = _nearest((high - low) / _span(element), ELEMENTS[format.scale])
    zero = np.round(-low / scale) if format.zero_point else 0
    return ((_nearest(blocks / scale + zero, element) - zero) * scale).reshape(matrix.shape)


def _span(element: Element) -> float:
    """From its least value to its largest."""
    if element.values:
        return max(element.values) - min(element.values)
    return 2 * _LARGEST_FP8 if element.precision else 2**element.bits - 2


def _nearest(values: Array, element: Element) -> Array:
    if element.values:
        grid = np.unique(np.array(element.values, np.float32))
        return grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, values)]
    if element.precision is None:
        return np.round(values)
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.round(np.ldexp(fraction, element.precision)), exponent - element.precision)
