"""The right answer, in float64, from the very values that the providers get."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from gemmbench.dtypes import ELEMENTS
from gemmbench.measure.values import Values
from gemmbench.operands import Grouped, Operand, Scaled, Sparse
from gemmbench.problem import Problem

_PANEL = 4096  # rows and columns at a time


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
    exact = problem.recipe.exact
    # float32 holds a narrower output's reference with 13 bits to spare.
    kept_as = torch.float64 if ELEMENTS[problem.out_dtype].bits == 32 else torch.float32
    shape = (problem.batch, problem.stored_rows, problem.n)
    where = (a.data if isinstance(a, Scaled) else a).device
    expected = torch.zeros(shape, dtype=torch.int32 if exact else kept_as, device=where)
    magnitude = None if exact else torch.ones(shape, dtype=torch.float32, device=where)

    for a_items, b_items, row_panels in _products(problem):
        for columns in _panels(0, problem.n):
            right = _panel(values.b, b_items, columns, dim=-1)
            for rows in row_panels:
                left = _panel(a, a_items, rows, dim=-2)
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


def _panel(operand: Operand, items: slice, lines: slice, dim: int) -> torch.Tensor:
    """The true value of some rows of A (`dim` -2) or columns of B (-1), as float64 [items, rows, columns]."""

    def matrices(tensor: torch.Tensor) -> torch.Tensor:
        return (tensor if tensor.dim() == 3 else tensor[None])[items]

    def cut(tensor: torch.Tensor) -> torch.Tensor:
        return matrices(tensor).narrow(dim, lines.start, lines.stop - lines.start)

    if isinstance(operand, torch.Tensor):
        return cut(operand).double()
    assert isinstance(operand, Scaled)
    # Each line gets its own copy of its block's scales, so a panel may start anywhere.
    blocks = torch.arange(lines.start, lines.stop, device=operand.data.device) // operand.block[dim]
    scale, zero = (
        None if tensor is None else matrices(tensor).double().index_select(dim, blocks)
        for tensor in (operand.scale, operand.zero)
    )
    assert scale is not None
    return replace(
        operand,
        data=cut(operand.data),
        scale=scale,
        block=(1, operand.block[1]) if dim == -2 else (operand.block[0], 1),
        zero=zero,
        global_scale=None if operand.global_scale is None else matrices(operand.global_scale),
    ).dense(torch.float64)
