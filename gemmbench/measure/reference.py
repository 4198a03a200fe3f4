"""The right answer, in float64, from the very values that the providers get."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from gemmbench.dtypes import ELEMENTS
from gemmbench.measure.values import Values
from gemmbench.operands import Grouped, Operand, Scaled, Sparse
from gemmbench.problem import Problem

_PANEL = 4096  # rows and columns at a time; a multiple of the scale block


@dataclass(frozen=True)
class Reference:
    """Both matrices are [batch * stored rows, n]."""

    problem: Problem
    expected: torch.Tensor
    magnitude: torch.Tensor | None
    """The root of the sum of each element's squared terms, which rounding errors scale with.

    None for integer problems, which are exact.
    """
    real_rows: torch.Tensor | None
    """Which rows belong to a group; None where all rows count."""


def compute_reference(problem: Problem, values: Values) -> Reference:
    a, real_rows = values.a, None
    if isinstance(a, Grouped):
        real_rows, a = a.row_group >= 0, a.matrix
    if isinstance(a, Sparse):
        a = a.expand() if a.scale is None else Scaled(a.expand(), a.scale, (problem.m, problem.k))
    exact = problem.dtype == "int8"
    # float32 holds a narrower output's reference with 13 bits to spare.
    kept_as = torch.float64 if ELEMENTS[problem.out_dtype].size == 4 else torch.float32
    shape = (problem.batch, problem.stored_rows, problem.n)
    where = (a.data if isinstance(a, Scaled) else a).device
    expected = torch.zeros(shape, dtype=torch.int32 if exact else kept_as, device=where)
    magnitude = None if exact else torch.ones(shape, device=where)

    for a_items, b_items, row_panels in _products(problem):
        for columns in _panels(0, problem.n):
            right = _panel(values.b, b_items, slice(0, problem.k), columns)
            for rows in row_panels:
                left = _panel(a, a_items, rows, slice(0, problem.k))
                place = (a_items, rows, columns)
                product = left @ right
                addend = None if values.addend is None else values.addend.reshape(shape)[place].double()
                if addend is not None:
                    product += addend
                expected[place] = product.long() if exact else product  # int32 wraps, as the hardware does
                if magnitude is not None:
                    squares = left.float().square_() @ right.float().square_()
                    squares += 1e-30 if addend is None else addend.square()
                    magnitude[place] = squares.sqrt_()
    flat = None if magnitude is None else magnitude.flatten(0, 1)
    return Reference(problem, expected.flatten(0, 1), flat, real_rows)


def _panels(start: int, stop: int, step: int = 0) -> list[slice]:
    step = step or _PANEL
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def _products(problem: Problem) -> Iterator[tuple[slice, slice, list[slice]]]:
    """Which matrices of A and of B go together, over which rows."""
    if groups := problem.groups:
        for group, (start, rows) in enumerate(zip(groups.starts, groups.rows, strict=True)):
            if rows:
                yield slice(0, 1), slice(group, group + 1), _panels(start, start + rows)
    else:
        for items in _panels(0, problem.batch, max(1, _PANEL // max(problem.m, problem.n))):
            yield items, items, _panels(0, problem.m)


def _panel(operand: Operand, items: slice, rows: slice, columns: slice) -> torch.Tensor:
    """Part of an operand's true value, as float64 [items, rows, columns]."""

    def cut(tensor: torch.Tensor, block: tuple[int, int] = (1, 1)) -> torch.Tensor:
        spans = [
            slice(span.start // size, (span.stop - 1) // size + 1)
            for span, size in zip((rows, columns), block, strict=True)
        ]
        return (tensor if tensor.dim() == 3 else tensor[None])[items, spans[0], spans[1]]

    if isinstance(operand, Scaled):
        return Scaled(cut(operand.data), cut(operand.scale, operand.block), operand.block).dense(
            torch.float64
        )
    assert isinstance(operand, torch.Tensor)
    return cut(operand).double()
