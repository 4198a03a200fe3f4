"""The right answer, in float64, from the very values that the providers get."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch.nn.functional import gelu, silu

from gemmbench.core.dtypes import ELEMENTS
from gemmbench.core.operands import (
    Experts,
    Grouped,
    Operand,
    Routed,
    Scaled,
    Sparse,
    data_and_scale,
    matrix_and_bias,
)
from gemmbench.core.problem import Problem
from gemmbench.verify.values import Values, nth_routing

_PANEL = 4096  # rows and columns at a time


@dataclass(frozen=True)
class Reference:
    """Both matrices are [batch * stored rows, output columns]."""

    problem: Problem
    expected: torch.Tensor
    magnitude: torch.Tensor | None
    """The root of the sum of each element's squared terms, which rounding errors scale with.

    After an activation, it is as much of that as can come through. None for exact problems.
    """
    real_rows: torch.Tensor | None
    """Which rows belong to a group; None where all rows count."""


class _Sums(NamedTuple):
    value: torch.Tensor
    magnitude: torch.Tensor


_STEEPEST_GELU, _STEEPEST_SILU = 1.13, 1.1
_LARGEST_ERROR = 2**-5  # that the bounds allow a sum, over its magnitude
_BESIDE_FP8 = 2**-3  # the first GEMM's errors, over those of quantising its result


def _gelu(x: _Sums) -> _Sums:
    return _Sums(gelu(x.value, approximate="tanh"), _STEEPEST_GELU * x.magnitude)


def _swiglu(gate: _Sums, up: _Sums) -> _Sums:
    opening = silu(gate.value)
    from_gate = _STEEPEST_SILU * gate.magnitude * (up.value.abs() + _LARGEST_ERROR * up.magnitude)
    return _Sums(opening * up.value, torch.hypot(from_gate, opening * up.magnitude))


_ACTIVATE: dict[str, Callable[..., _Sums]] = {"none": lambda x: x, "gelu": _gelu, "swiglu": _swiglu}


def _sums(left: torch.Tensor, right: torch.Tensor, offset: torch.Tensor | None) -> _Sums:
    product, squares = left @ right, left.float().square_() @ right.float().square_()
    if offset is not None:
        product += offset
    squares += 1e-30 if offset is None else offset.square()
    return _Sums(product, squares.sqrt_())


def compute_reference(problem: Problem, values: Values) -> Reference:
    return compute_references(problem, values, 1)[0]


def compute_references(problem: Problem, values: Values, routings: int) -> list[Reference]:
    """One for each routing of an MoE layer. A GEMM has just one."""
    if isinstance(values.a, Routed) and isinstance(values.b, Experts):
        return _of_layer(problem, [nth_routing(values.a, index) for index in range(routings)], values.b)
    return [_of_gemm(problem, values)]


def _of_layer(problem: Problem, routed: list[Routed], b: Experts) -> list[Reference]:
    """The hidden values are not quantised, since no two right kernels would round them alike."""
    tokens: Operand = routed[0].tokens
    if isinstance(tokens, torch.Tensor) and problem.requantizes:
        tokens = Scaled.quantize(tokens, problem.recipe.a_format, data_and_scale(b)[0].dtype)
    m, n, k = problem.m, problem.n, problem.k
    dense = _panel(tokens, slice(1), slice(0, m), dim=-2)[0]
    ids, weights = torch.cat([a.ids for a in routed]), torch.cat([a.weights for a in routed])
    expected, squares = dense.new_zeros(2, len(ids), k, dtype=torch.float32)
    inherited = _BESIDE_FP8 if problem.requantizes else 1
    for expert in ids.unique().tolist():
        gate, up, down = (
            _panel(matrices, slice(expert, expert + 1), slice(*columns), dim=-1)[0]
            for matrices, columns in ((b.gate_up, (0, n)), (b.gate_up, (n, 2 * n)), (b.down, (0, k)))
        )
        for places in (ids == expert).nonzero().split(_PANEL):
            rows, slots = places.T
            left, weight = dense[rows % m], weights[rows, slots, None]
            hidden = _swiglu(_sums(left, gate, None), _sums(left, up, None))
            size = torch.hypot(hidden.value, inherited * hidden.magnitude).float() * weight
            expected[rows] += (hidden.value @ down * weight).float()
            squares[rows] += size.square_() @ down.float().square_()
    parts = zip(expected.split(m), squares.sqrt_().split(m), strict=True)
    return [Reference(problem, *part, None) for part in parts]


def _of_gemm(problem: Problem, values: Values) -> Reference:
    a, real_rows = values.a, None
    b, bias = matrix_and_bias(values.b)
    if isinstance(a, Grouped):
        real_rows, a = a.row_group >= 0, a.matrix
    if isinstance(a, Sparse):
        a = a.expand() if a.scale is None else Scaled(a.expand(), a.scale, (problem.m, problem.k))
    if problem.quantize:
        assert isinstance(a, torch.Tensor)
        a = Scaled.quantize(a, problem.recipe.a_format, b.data.dtype)  # both have the same elements
    exact, width = problem.recipe.exact, problem.out_columns
    # float32 holds a narrower output's reference with 13 bits to spare.
    kept_as = torch.float64 if ELEMENTS[problem.out_dtype].bits == 32 else torch.float32
    shape = (problem.batch, problem.stored_rows, width)
    where = data_and_scale(a)[0].device
    expected = torch.zeros(shape, dtype=torch.int32 if exact else kept_as, device=where)
    magnitude = None if exact else torch.ones(shape, dtype=torch.float32, device=where)

    def offset(place: tuple[slice, slice, slice], b_items: slice, columns: slice) -> torch.Tensor | None:
        if bias is not None:
            return bias.view(-1, 1, problem.n)[b_items, :, columns].double()
        return None if values.addend is None else values.addend.reshape(shape)[place].double()

    for a_items, b_items, row_panels in _products(problem):
        for columns in _panels(0, width):
            sources = [slice(at + columns.start, at + columns.stop) for at in range(0, problem.n, width)]
            rights = [(_panel(b, b_items, source, dim=-1), source) for source in sources]
            for rows in row_panels:
                left = _panel(a, a_items, rows, dim=-2)
                place = (a_items, rows, columns)
                if magnitude is None:
                    product, addend = left @ rights[0][0], offset(place, b_items, columns)
                    # int32 wraps, as the hardware does.
                    expected[place] = (product if addend is None else product + addend).long()
                else:
                    sums = (_sums(left, right, offset(place, b_items, source)) for right, source in rights)
                    expected[place], magnitude[place] = _ACTIVATE[problem.activation](*sums)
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
