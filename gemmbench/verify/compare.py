"""Compare outputs with the reference: element by element, and as a whole."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from gemmbench.core.problem import Problem
from gemmbench.verify.bounds import Tolerance, weight_roundings
from gemmbench.verify.reference import Reference

_CHUNK = 2**25
_INEXACT = 1.2  # two parts give 1.4 times the error of one rounding, and truncation twice
_GROWTH = 1.8  # of the squared error when weighted by the squared result: 3 for one rounding, 2 for many


class WrongResult(Exception):
    """The provider did something other than the GEMM it was given."""

    def __init__(self, reason: str, rel_error: float | None = None) -> None:
        super().__init__(reason)
        self.rel_error = rel_error


@contextlib.contextmanager
def stage(name: str) -> Iterator[None]:
    """Say in which check a result was wrong."""
    try:
        yield
    except WrongResult as wrong:
        raise WrongResult(f"{name}: {wrong}", wrong.rel_error) from None


class Accuracy(NamedTuple):
    inexact: bool
    """Whether it is less accurate than one rounding of the exact result, and of each scaled 4-bit weight."""
    rel_error: float
    """||out - ref|| / ||ref||"""


def verify(outputs: torch.Tensor, reference: Reference, declared_roundings: float = 1) -> Accuracy:
    """Check a stack of outputs [copies, ..., n]; raises WrongResult."""
    problem, tolerance = reference.problem, Tolerance.of(reference.problem, declared_roundings)
    outputs, elements = outputs.flatten(1, -2), problem.batch * problem.m * problem.out_columns
    errors, limit = _compare(outputs, reference, tolerance), tolerance.overall(elements)
    once = math.hypot(errors.of_rounding, tolerance.accumulation)
    # Nearly every kernel rounds a scaled 4-bit weight once, so that is no news.
    usual = math.hypot(once, errors.of_rounding * bool(weight_roundings(problem.recipe.b_format)))
    rounds_again, inexact = (errors.overall > _INEXACT * error for error in (once, usual))
    # An output is allowed only as many roundings in any one place as it shows all over.
    doubtful = errors.fault and rounds_again and errors.overall <= limit and outputs.element_size() == 2
    if doubtful and declared_roundings <= 1 and _grows_with_the_result(outputs, reference):
        roundings = (errors.overall / max(errors.of_rounding, tolerance.typical / 3)) ** 2
        errors = _compare(outputs, reference, tolerance.with_running_sums(max(1, roundings)))
    if errors.fault:
        raise WrongResult(errors.fault, errors.relative if math.isfinite(errors.relative) else None)
    if errors.overall > limit:
        raise WrongResult(
            f"the error over all elements is {errors.overall:.2e}, above the {limit:.2e} that "
            f"{problem.dtype} allows at K={problem.k}: precision was lost, or terms are missing",
            errors.relative,
        )
    return Accuracy(inexact, errors.relative)


def _grows_with_the_result(outputs: torch.Tensor, reference: Reference) -> bool:
    """Roundings are larger where the result is. The error from a missing term is the same everywhere."""
    assert reference.magnitude is not None
    rows = slice(None) if reference.real_rows is None else reference.real_rows
    expected, magnitude = reference.expected[rows], reference.magnitude[rows]
    squares = ((outputs[0, rows].float() - expected) / magnitude).square_()
    weights = (expected / magnitude).square_()
    return bool((squares * weights).mean() > _GROWTH * squares.mean() * weights.mean())


class _Errors(NamedTuple):
    relative: float
    overall: float
    """The root mean square of each element's error over its magnitude."""
    of_rounding: float
    """The same for the exact result, rounded once."""
    fault: str
    """How many elements are out of bounds, and the first of them."""


def _compare(outputs: torch.Tensor, reference: Reference, tolerance: Tolerance) -> _Errors:
    problem, copies = reference.problem, len(outputs)
    step = max(1, _CHUNK // (copies * problem.out_columns))
    totals = torch.zeros(5, dtype=torch.float64, device=outputs.device)
    first_fault = ""
    for start in range(0, outputs.shape[1], step):
        rows = slice(start, start + step)
        got = outputs[:, rows]
        expected, allowed, unit = expectation(reference, rows, got.dtype, tolerance)
        error = (got.to(expected.dtype) - expected).abs_()
        if reference.real_rows is not None:
            padding = ~reference.real_rows[rows, None]
            error, expected = error.masked_fill_(padding, 0), expected.masked_fill(padding, 0)
        rounding = expected.to(got.dtype).to(expected.dtype).sub_(expected).div_(unit)
        bad = ~(error <= allowed)  # NaN is never within bounds
        parts = (error, expected, error / unit, rounding)
        faults = bad.count_nonzero()
        totals += torch.stack([faults.double(), *(torch.linalg.vector_norm(p).double() ** 2 for p in parts)])
        if not first_fault and faults:
            copy, row, column = _first(bad)
            first_fault = _describe(
                _place(problem, start + row, column, copy if copies > 1 else None),
                got[copy, row, column].double().item(),
                expected[row, column].item(),
                allowed.expand_as(expected)[row, column].item(),
            )

    faults_in_all, error_squares, expected_squares, relative_squares, rounding_squares = totals.tolist()
    elements = problem.batch * problem.m * problem.out_columns
    return _Errors(
        relative=math.sqrt(error_squares / max(expected_squares * copies, 1e-300)),
        overall=math.sqrt(relative_squares / (elements * copies)),
        of_rounding=math.sqrt(rounding_squares / elements),
        fault=first_fault
        and f"{faults_in_all:,.0f} of {elements * copies:,} elements are wrong; {first_fault}",
    )


def expectation(
    reference: Reference, rows: slice, out_type: torch.dtype, tolerance: Tolerance
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For some rows: the expected values, the error allowed, and the unit of the overall error."""
    expected = reference.expected[rows]
    limits = torch.finfo(out_type) if out_type.is_floating_point else torch.iinfo(out_type)
    if out_type.itemsize == 1:  # one-byte outputs saturate
        expected = expected.clamp(limits.min, limits.max)
    if reference.magnitude is None:
        expected = expected.to(out_type).double()
        return expected, expected.new_zeros(()), expected.new_ones(())
    assert isinstance(limits, torch.finfo)
    magnitude = reference.magnitude[rows].clamp(min=limits.tiny)  # below that, precision is absolute
    size = expected.abs().clamp_(min=limits.tiny)
    return expected, tolerance.rounding * size + tolerance.element * magnitude, magnitude


def _first(flags: torch.Tensor) -> tuple[int, int, int]:
    rest, column = divmod(int(flags.flatten().byte().argmax()), flags.shape[2])
    return *divmod(rest, flags.shape[1]), column


def _place(problem: Problem, row: int, column: int, copy: int | None) -> str:
    index = [*divmod(row, problem.m), column] if problem.batch > 1 else [row, column]
    return f"out{index}" + ("" if copy is None else f" of copy {copy}")


def _describe(place: str, got: float, expected: float, allowed: float) -> str:
    if math.isnan(got):
        return (
            f"{place} is NaN, not {expected:.6g}: it was never written, was added onto the old output, "
            "or came from memory outside the inputs"
        )
    return (
        f"{place} is {got:.8g}, not {expected:.8g} (off by {abs(got - expected):.3g}, allowed {allowed:.3g})"
    )
