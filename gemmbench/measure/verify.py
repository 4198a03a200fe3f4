"""Compare outputs with the reference: element by element, and as a whole."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from gemmbench.dtypes import ELEMENTS, Format
from gemmbench.measure.reference import Reference
from gemmbench.problem import ACTIVATIONS, Problem

_CHUNK = 2**25
_INEXACT = 1.2  # two parts give 1.4 times the error of one rounding, and truncation twice
_GROWTH = 1.8  # of the squared error when weighted by the squared result: 3 for one rounding, 2 for many
_STREAM_K_PARTS = 10  # the most that 4-bit kernels such as Humming's add up in the output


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
    """Whether it is less accurate than one rounding of the exact result."""
    rel_error: float
    """||out - ref|| / ||ref||"""


@dataclass(frozen=True)
class Tolerance:
    """An honest kernel's errors. All but `rounding` are in units of an element's magnitude."""

    rounding: float
    """Of the result to the output type, relative to the result."""
    partials: float
    """Of split-K partial sums to a 16-bit output type, as cuBLAS does by default."""
    accumulation: float
    typical: float
    """The root mean square of all roundings to 16 bits or to the output type."""

    @classmethod
    def of(cls, problem: Problem) -> "Tolerance":
        bits = ELEMENTS[problem.out_dtype].precision or 24
        if ELEMENTS[problem.recipe.accumulator].precision is None:  # only applying the scales rounds
            accumulation = 8 * 2.0**-24
        elif problem.recipe.math == "fp32":  # each addition rounds to nearest, so errors grow as a root
            accumulation = (4 + math.sqrt(problem.k)) * 2.0**-24
        else:  # tensor cores truncate after each instruction, so errors add up
            accumulation = (8 + problem.k / (8 if problem.recipe.math == "tf32" else 16)) * 2.0**-23
        if problem.recipe.math == "fp8":  # about 14 bits are kept between promotions to fp32
            accumulation += 2.0**-11
        unit = 2.0**-bits
        of_sum, partials, typical = 1.0, 2.0 ** -max(bits, 8), unit
        if (weights := problem.recipe.b_format).bits < 8:
            of_sum = _running_sums(_STREAM_K_PARTS)
            roundings = of_sum + _weight_roundings(weights)
            # A rounding's root mean square is under half its worst case, and independent ones add as squares.
            partials, typical = partials * math.sqrt(roundings / 2), unit * math.sqrt(roundings) / 2
        # An epilogue that is not fused rounds after the bias, the activation and swiglu's product too.
        steps = ACTIVATIONS[problem.activation] * (of_sum + problem.bias + (problem.activation != "none"))
        return cls(steps * unit, partials, accumulation, typical)

    def with_running_sums(self, roundings: float) -> "Tolerance":
        """For split-K that adds its parts up in the output, by atomics or in turn.

        Each of P parts is rounded, and so is the sum of the first j, about j/P of the result. In units
        of one rounding, both the worst error relative to the result and the variance of the error are then
        `roundings` = 1 + (2 + ... + P) / P. `partials` allows for two, and grows as the root.
        """
        partials = self.partials * math.sqrt(max(1, roundings / 2))
        return replace(self, rounding=self.rounding * roundings, partials=partials)

    @property
    def element(self) -> float:
        return 4 * self.partials + 8 * self.accumulation

    def overall(self, elements: int) -> float:
        """The root-mean-square error; a few elements can stray further from the mean than many."""
        return (self.typical + self.accumulation) * (1 + 3 / math.sqrt(elements))


def _running_sums(parts: int) -> float:
    """The `roundings` of `Tolerance.with_running_sums`."""
    return 1 + sum(range(2, parts + 1)) / parts


def _weight_roundings(weights: Format) -> int:
    """Kernels round each scaled weight to 16 bits; some first round zero * scale, or scale * global scale."""
    inexact_product = weights.scale is not None and ELEMENTS[weights.scale].precision != 1
    return inexact_product + weights.zero_point + weights.global_scale


def verify(outputs: torch.Tensor, reference: Reference) -> Accuracy:
    """Check a stack of outputs [copies, ..., n]; raises WrongResult."""
    problem, tolerance = reference.problem, Tolerance.of(reference.problem)
    outputs, elements = outputs.flatten(1, -2), problem.batch * problem.m * problem.out_columns
    errors, limit = _compare(outputs, reference, tolerance), tolerance.overall(elements)
    inexact = errors.overall > _INEXACT * math.hypot(errors.of_rounding, tolerance.accumulation)
    # An output is allowed only as many roundings in any one place as it shows all over.
    doubtful = errors.fault and inexact and errors.overall <= limit and outputs.element_size() == 2
    admitted = problem.recipe.b_format.bits < 8  # its first bound has them
    if doubtful and not admitted and _grows_with_the_result(outputs, reference):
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
