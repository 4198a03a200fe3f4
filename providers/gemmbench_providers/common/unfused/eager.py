"""The steps around a GEMM on a CPU, as torch's own calls."""

import torch
from torch.nn.functional import gelu, silu

from gemmbench import Device, Problem, Scaled


class Quantizer:
    def __init__(self, problem: Problem, device: Device) -> None:
        self._format = problem.recipe.a_format

    def __call__(self, a: torch.Tensor, into: Scaled, row_group: torch.Tensor | None) -> None:
        quantized = Scaled.quantize(a, self._format, into.data.dtype)
        into.data.copy_(quantized.data)
        into.scale.copy_(quantized.scale)


class Epilogue:
    def __init__(self, problem: Problem, device: Device, activation: str) -> None:
        self._activation = activation

    def __call__(
        self,
        product: torch.Tensor,
        out: torch.Tensor,
        a_scale: torch.Tensor | None,
        b_scale: torch.Tensor | None,
        bias: torch.Tensor | None,
        row_group: torch.Tensor | None,
    ) -> None:
        if a_scale is not None and b_scale is not None:
            product = (product * a_scale).mul_(b_scale)
        if bias is not None:
            product += bias[..., None, :] if row_group is None else bias[row_group]
        if self._activation == "swiglu":
            gate, up = product.chunk(2, -1)
            torch.mul(silu(gate), up, out=out)
        elif self._activation == "gelu":
            out.copy_(gelu(product, approximate="tanh"))
        elif product is not out:
            out.copy_(product)
