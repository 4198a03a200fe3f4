"""Seeded operands for a problem."""

import itertools
import math
from dataclasses import dataclass, replace

import torch

from gemmbench.device import Device
from gemmbench.dtypes import ELEMENTS, SCALE_BLOCK, Scaling
from gemmbench.operands import Grouped, Operand, Scaled, Sparse, as_bits, torch_dtype
from gemmbench.problem import Problem, cdiv

_CHUNK = 2**25
_FP8_SPREAD = 32.0  # seven deviations fit in the narrowest encoding, e4m3fnuz
_KEPT_PAIRS = [[column in pair for column in range(4)] for pair in itertools.combinations(range(4), 2)]


@dataclass(frozen=True)
class Values:
    a: Operand
    b: Operand
    addend: torch.Tensor | None = None
    """What `out` holds before an accumulating call."""


def output_shape(problem: Problem) -> tuple[int, ...]:
    return (*_batch(problem), problem.stored_rows, problem.n)


def _batch(problem: Problem) -> tuple[int, ...]:
    return (problem.batch,) if problem.batch > 1 else ()


def make_values(problem: Problem, device: Device, seed: int) -> Values:
    draw = _Draw(problem, device, seed)
    recipe, groups = problem.recipe, problem.groups
    a = draw.matrix((*_batch(problem), problem.stored_rows, problem.k), recipe.a, problem.layout[0])
    b_shape = (*((groups.count,) if groups else _batch(problem)), problem.k, problem.n)
    b = draw.scaled(draw.matrix(b_shape, recipe.b, problem.layout[1]), recipe.b_scaling, is_a=False)
    addend = draw.addend() if problem.accumulate else None
    scaled_a = draw.scaled(a, recipe.a_scaling, is_a=True)
    if problem.sparse:
        scale = scaled_a.scale if isinstance(scaled_a, Scaled) else None
        return Values(replace(draw.pruned(a), scale=scale), b, addend)
    if groups:
        owners = [[g] * groups.rows[g] + [-1] * (room - groups.rows[g]) for g, room in enumerate(groups.room)]
        tables = (groups.starts, groups.rows, list(itertools.chain.from_iterable(owners)))
        starts, rows, row_group = (torch.tensor(t, dtype=torch.int32, device=device.id) for t in tables)
        return Values(Grouped(scaled_a, starts, rows, row_group), b)
    return Values(scaled_a, b, addend)


class _Draw:
    def __init__(self, problem: Problem, device: Device, seed: int) -> None:
        self.problem, self.device = problem, device
        self.generator = torch.Generator(device.id).manual_seed(seed)

    def _normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device.id)

    def matrix(self, shape: tuple[int, ...], element: str, layout: str) -> torch.Tensor:
        flat = torch.empty(math.prod(shape), dtype=torch_dtype(element, self.device), device=self.device.id)
        for chunk in flat.split(_CHUNK):
            chunk.copy_(self._fit(self._normal(len(chunk)), element))
        return flat.view(shape) if layout == "n" else flat.view(*shape[:-2], shape[-1], shape[-2]).mT

    def _fit(self, normal: torch.Tensor, element: str) -> torch.Tensor:
        if element == "int8":
            # A narrow output gets small inputs: a result that always saturates would prove nothing.
            deviation = {"int32": math.inf, "fp16": 4096, "int8": 32}[self.problem.out_dtype]
            spread = min(40.0, math.sqrt(deviation / math.sqrt(self.problem.k)))
            return (normal.abs() * spread).ceil_().copysign_(normal).clamp_(-128, 127)
        if ELEMENTS[element].size == 1:
            return normal.mul_(_FP8_SPREAD).clamp_(-224, 224)
        if self.problem.dtype == "tf32":  # exact in tf32, so input rounding needs no tolerance
            return (as_bits(normal) & -(2**13)).view(torch.float32)
        return normal

    def scaled(self, data: torch.Tensor, scaling: Scaling, is_a: bool) -> torch.Tensor | Scaled:
        if scaling == "none":
            return data
        rows, columns = data.shape[-2:]
        block = {
            "tensor": (rows, columns),
            "row": (1, columns) if is_a else (rows, 1),
            "block": (1 if is_a else SCALE_BLOCK, SCALE_BLOCK),
        }[scaling]
        grid = (cdiv(rows, block[0]), cdiv(columns, block[1]))
        shape = (*data.shape[:-2], *(grid if is_a else grid[::-1]))
        # Scales up to 16 times apart, so that using a neighbour's shows.
        exponent = torch.rand(shape, generator=self.generator, device=self.device.id) * 4 - 2
        if self.device.capability >= 100 and scaling == "block":
            exponent.round_()  # Blackwell's block scales are powers of two
        scale = exponent.exp2_() / _FP8_SPREAD
        if ELEMENTS[self.problem.out_dtype].size == 1:
            scale /= self.problem.k**0.25  # keeps the result inside fp8's range
        return Scaled(data, scale if is_a else scale.mT, block)

    def pruned(self, matrix: torch.Tensor) -> Sparse:
        m, k = matrix.shape
        choice = torch.randint(len(_KEPT_PAIRS), (m, k // 4), generator=self.generator, device=matrix.device)
        keep = torch.tensor(_KEPT_PAIRS, device=matrix.device)[choice].reshape(m, k)
        sparse = Sparse.compress((as_bits(matrix) * keep).view(matrix.dtype))
        data = sparse.data.contiguous() if self.problem.layout[0] == "n" else sparse.data.mT.contiguous().mT
        return replace(sparse, data=data)

    def addend(self) -> torch.Tensor:
        # As large as the product, so that neither can go missing in the other's rounding.
        values = self._normal(*output_shape(self.problem)) * math.sqrt(self.problem.k)
        if self.problem.dtype == "int8":
            values.round_()
        return values.to(torch_dtype(self.problem.out_dtype, self.device))
