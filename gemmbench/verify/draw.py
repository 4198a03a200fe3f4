"""Seeded matrices, scales and offsets that make a kernel's mistakes show."""

import itertools
import math
import statistics
from dataclasses import replace

import torch

from gemmbench.core.device import Device
from gemmbench.core.dtypes import ELEMENTS, Format, cdiv
from gemmbench.core.operands import Packed, Scaled, Sparse, as_bits, torch_dtype
from gemmbench.core.problem import UNQUANTIZED, Problem

_CHUNK = 2**25
_FP8_SPREAD = 32.0  # seven deviations fit in the narrowest encoding, e4m3fnuz
_INT8_SPREAD = 40.0
_OUTLIER = 2.0**13
_KEPT_PAIRS = [[column in pair for column in range(4)] for pair in itertools.combinations(range(4), 2)]


def _spread(element: str) -> float:
    """About how large the drawn elements are. Their scales undo it."""
    stored = ELEMENTS[element]
    if stored.values:
        return statistics.pstdev(stored.values)
    return 1.0 if stored.bits > 8 else _FP8_SPREAD if stored.precision else _INT8_SPREAD


class Draw:
    def __init__(self, problem: Problem, device: Device, seed: int) -> None:
        self.problem, self.device = problem, device
        self.generator = torch.Generator(device.id).manual_seed(seed)

    def _normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device.id, dtype=torch.float32)

    def _uniform(self, *shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device.id, dtype=torch.float32)

    def _codes(self, shape: tuple[int, ...], low: int, high: int) -> torch.Tensor:
        return torch.randint(
            low, high, shape, generator=self.generator, device=self.device.id, dtype=torch.uint8
        )

    def matrix(self, shape: tuple[int, ...], element: str, layout: str) -> torch.Tensor:
        *items, rows, columns = shape
        if (bits := ELEMENTS[element].bits) < 8:  # every code is as likely as any other
            return self._codes((*items, columns, rows * bits // 8), 0, 256).mT
        flat = torch.empty(math.prod(shape), dtype=torch_dtype(element, self.device), device=self.device.id)
        for chunk in flat.split(_CHUNK):
            chunk.copy_(self._fit(self._normal(len(chunk)), element))
        return flat.view(shape) if layout == "n" else flat.view(*items, columns, rows).mT

    def _fit(self, normal: torch.Tensor, element: str) -> torch.Tensor:
        problem, stored, spread = self.problem, ELEMENTS[element], _spread(element)
        if stored.precision is None:
            if problem.recipe.exact:
                # A narrow output gets small inputs: a result that always saturates would prove nothing.
                deviation = {32: math.inf, 16: 4096, 8: 32}[ELEMENTS[problem.out_dtype].bits]
                spread = min(spread, math.sqrt(deviation / math.sqrt(problem.k)))
            return (normal.abs() * spread).ceil_().copysign_(normal).clamp_(-128, 127)
        if stored.bits == 8:
            return normal.mul_(spread).clamp_(-224, 224)
        if problem.recipe.math == "tf32":  # exact in tf32, so input rounding needs no tolerance
            return (as_bits(normal) & -(2**13)).view(torch.float32)
        return normal

    def scaled(self, data: torch.Tensor, format: Format, is_a: bool) -> torch.Tensor | Scaled:
        if format.scale is None:
            return data
        problem, items = self.problem, data.shape[:-2]
        lines = problem.stored_rows if is_a else problem.n
        block = format.block_of(lines, problem.k)
        shape = (*items, cdiv(lines, block[0]), cdiv(problem.k, block[1]))
        # Scales up to 16 times apart, so that using a neighbour's shows.
        exponent = self._uniform(*shape) * 4 - 2
        if self.device.capability >= 100 and format.scaling == "block":
            exponent.round_()  # Blackwell's block scales are powers of two
        scale, zero, global_scale = exponent.exp2_(), None, None
        if format.global_scale:  # well under 1, so that leaving it out shows
            global_scale = (self._uniform(*items, 1, 1) + 1) / (2 * _spread(format.element))
        else:
            scale /= _spread(format.element)
        if ELEMENTS[problem.out_dtype].bits == 8:
            scale /= problem.k**0.25  # keeps the result inside fp8's range
        if format.zero_point:
            zero = self._codes(shape, 0, 2**format.bits)
        scale = scale.to(torch_dtype(format.scale, self.device))
        if is_a:
            return Scaled(data, scale, block, zero, global_scale)
        parts = (data, scale.mT, block[::-1], None if zero is None else zero.mT, global_scale)
        return Packed(*parts, element=format.element) if format.bits < 8 else Scaled(*parts)

    def unquantized(self, normal: torch.Tensor) -> torch.Tensor:
        """An A from which every correct quantiser gets the same operand, and which differs from that.

        Each scale comes out as a power of two, and each value lies within a quarter step of an element.
        """
        format = self.problem.recipe.a_format
        quantized = Scaled.quantize(normal, format, torch_dtype(format.element, self.device))
        elements = quantized.elements()
        unrounded = replace(quantized, data=normal, scale=1 / quantized.scale).dense()
        near = unrounded.lerp_(elements, 0.5)
        # Below a power of two the steps are finer, and the next element nearer.
        near = torch.where(near.frexp().exponent == elements.frexp().exponent, near, elements)
        exponent = quantized.scale.log2() + self._uniform(*quantized.scale.shape) * 4 - 2
        scale = torch.ldexp(torch.ones_like(exponent), exponent.round_().int())
        return Scaled(near, scale, quantized.block).dense().to(torch_dtype(UNQUANTIZED, self.device))

    def widen_range(self, a: torch.Tensor, b_scale: torch.Tensor, shrunk: float) -> None:
        """Give A a range that fp8 cannot hold without each of its scales. B's scales undo most of it.

        A reaches far beyond fp8's largest value. Every other block of K, and one row, stand so far from the
        rest that a scale shared with them would leave the smaller values among fp8's subnormals.
        """
        problem, format = self.problem, self.problem.recipe.a_format
        gain, outlier = 2.0**10 * shrunk, _OUTLIER
        # The row is a small one, unless a bias would hide that and the output can hold a large one.
        if not problem.bias or problem.out_dtype == "fp16" or problem.activation == "swiglu":
            gain, outlier = gain * outlier, 1 / outlier
        a *= gain
        b_scale /= gain
        if depth := format.block[1]:
            a *= torch.where(torch.arange(problem.k, device=a.device) // depth % 2 == 1, 1 / _OUTLIER, 1)
            b_scale[..., 1::2, :] *= _OUTLIER
        if format.block[0] and problem.m > 1:
            spans = zip(problem.groups.starts, problem.groups.rows, strict=True) if problem.groups else ()
            real = [row for start, rows in spans for row in range(start, start + rows)] or range(problem.m)
            a[..., real[int(self._uniform(1).item() * len(real))], :] *= outlier

    def pruned(self, matrix: torch.Tensor) -> Sparse:
        m, k = matrix.shape
        choice = torch.randint(len(_KEPT_PAIRS), (m, k // 4), generator=self.generator, device=matrix.device)
        keep = torch.tensor(_KEPT_PAIRS, device=matrix.device)[choice].reshape(m, k)
        sparse = Sparse.compress((as_bits(matrix) * keep).view(matrix.dtype))
        data = sparse.data.contiguous() if self.problem.layout[0] == "n" else sparse.data.mT.contiguous().mT
        return replace(sparse, data=data)

    def offsets(self, shape: tuple[int, ...], size: float) -> torch.Tensor:
        """An addend or a bias: as large as the product, so that neither is lost in the other's rounding."""
        values = self._normal(*shape) * size
        if self.problem.recipe.exact:
            values.round_()
        return values.to(torch_dtype(self.problem.out_dtype, self.device))
