"""A layer in plain torch."""

import torch
from torch.nn.functional import gelu, silu

from gemmbench import Grouped, Scaled, matrix_and_bias

ACTIVATIONS = {
    "none": lambda y: y,
    "gelu": lambda y: gelu(y, approximate="tanh"),
    "swiglu": lambda y: silu(y.chunk(2, -1)[0]) * y.chunk(2, -1)[1],
}


def dense(operand):
    return operand.float() if isinstance(operand, torch.Tensor) else operand.dense()


def product(a, b):
    return dense(a) @ dense(b)


def layer(problem, a, b, multiply=product, activate=None):
    """What a kernel does, in fp32. A test swaps one part for another."""
    b, bias = matrix_and_bias(b)
    group, a = (a.row_group, a.matrix) if isinstance(a, Grouped) else (None, a)
    if problem.quantize:
        a = Scaled.quantize(a, problem.recipe.a_format, b.data.dtype)
    y = multiply(a, b)
    y = y if bias is None else y + bias[..., None, :].to(y.dtype)
    y = y if group is None else y[group, torch.arange(len(group))]
    return (activate or ACTIVATIONS[problem.activation])(y)
