"""Compare outputs with the reference: element by element, and as a whole."""

import math
from dataclasses import dataclass

import torch

from gemmbench.dtypes import ELEMENTS
from gemmbench.measure.reference import Reference
from gemmbench.problem import Problem

_CHUNK = 2**25


class WrongResult(Exception):
    """The provider did something other than the GEMM it was given."""

    def __init__(self, reason: str, rel_error: float | None = None) -> None:
        super().__init__(reason)
        self.rel_error = rel_error


@dataclass(frozen=True)
class Tolerance:
    """The errors of an honest kernel. All but `rounding` are in units of an element's magnitude."""

    rounding: float
    """Of the result to the output type, relative to the result."""
    partials: float
    """Of split-K partial sums to a 16-bit output type, as cuBLAS does by default."""
    accumulation: float

    @classmethod
    def of(cls, problem: Problem) -> "Tolerance":
        bits = ELEMENTS[problem.out_dtype].precision or 24
        if problem.recipe.math == "fp32":  # each addition rounds to nearest, so errors grow as a root
            accumulation = (4 + math.sqrt(problem.k)) * 2.0**-24
        else:  # matrix units truncate after each instruction, so errors add up
            accumulation = (8 + problem.k / (8 if problem.recipe.math == "tf32" else 16)) * 2.0**-23
        if problem.recipe.math == "fp8":  # about 14 bits are kept between promotions to fp32
            accumulation += 2.0**-11
        return cls(2.0**-bits, 2.0 ** -max(bits, 8), accumulation)

    @property
    def element(self) -> float:
        return 4 * self.partials + 8 * self.accumulation

    def overall(self, elements: int) -> float:
        """The root-mean-square error; a few elements can stray further from the mean than many."""
        return (self.rounding + self.accumulation) * (1 + 3 / math.sqrt(elements))


def verify(outputs: torch.Tensor, reference: Reference) -> float:
    """Check a stack of outputs [copies, ..., n]; return ||out - ref|| / ||ref||, or raise WrongResult."""
    problem = reference.problem
    tolerance = Tolerance.of(problem)
    outputs = outputs.flatten(1, -2)
    step = max(1, _CHUNK // (len(outputs) * problem.n))
    totals = torch.zeros(4, dtype=torch.float64, device=outputs.device)
    first_fault = ""
    for start in range(0, outputs.shape[1], step):
        rows = slice(start, start + step)
        got = outputs[:, rows]
        expected, allowed, unit = _expectation(reference, rows, got.dtype, tolerance)
        error = (got.to(expected.dtype) - expected).abs_()
        if reference.real_rows is not None:
            padding = ~reference.real_rows[rows, None]
            error, expected = error.masked_fill_(padding, 0), expected.masked_fill(padding, 0)
        bad = ~(error <= allowed)  # NaN is never within bounds
        norms = [torch.linalg.vector_norm(part).double().square() for part in (error, expected, error / unit)]
        faults = bad.count_nonzero()
        totals += torch.stack([faults.double(), *norms])
        if not first_fault and faults:
            copy, row, column = _first(bad)
            first_fault = _describe(
                _place(problem, start + row, column, copy if len(outputs) > 1 else None),
                got[copy, row, column].float().item()
                if got.is_floating_point()
                else got[copy, row, column].item(),
                expected[row, column].item(),
                allowed.expand_as(expected)[row, column].item(),
            )

    faults_in_all, error_squares, expected_squares, relative_squares = totals.tolist()
    elements = problem.batch * problem.m * problem.n
    rel_error = math.sqrt(error_squares / max(expected_squares * len(outputs), 1e-300))
    if first_fault:
        count = f"{faults_in_all:,.0f} of {elements * len(outputs):,} elements are wrong"
        raise WrongResult(f"{count}; {first_fault}", rel_error if math.isfinite(rel_error) else None)
    rms, limit = math.sqrt(relative_squares / (elements * len(outputs))), tolerance.overall(elements)
    if rms > limit:
        raise WrongResult(
            f"the error over all elements is {rms:.2e}, above the {limit:.2e} that {problem.dtype} allows at "
            f"K={problem.k}: precision was lost, or terms are missing",
            rel_error,
        )
    return rel_error


def _expectation(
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
