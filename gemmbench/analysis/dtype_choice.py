"""Which dtype is fastest at which M, for the shapes that a run has in several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gemmbench.analysis.winners import CaseResult, beats, leaders
from gemmbench.core.problem import OPTIONS, Problem
from gemmbench.store.table import Row

_BASELINE = "bf16"
MARGIN = 1.02  # a second run can undo a smaller lead, however narrow the intervals within one
_OF_THE_DTYPE = ("out_dtype", "scale_block", "quantize", "fast_accum")


@dataclass(frozen=True)
class DtypeChoice:
    suite: str
    label: str
    shape: str
    results: dict[str, dict[int, CaseResult]]
    """By dtype, with any fields that qualify it, and then by M. The first dtype is the baseline."""

    @property
    def title(self) -> str:
        return f"{self.label} {self.shape}".strip()

    @property
    def baseline(self) -> str:
        return next(iter(self.results))

    @property
    def sizes(self) -> list[int]:
        return sorted({m for results in self.results.values() for m in results})

    @property
    def unquantised(self) -> list[str]:
        """The dtypes whose A arrives quantised, so that their times leave that work out."""
        return [dtype for dtype, results in self.results.items() if _arrives_quantised(results)]

    def best(self, dtype: str, m: int) -> Row | None:
        return self.results[dtype][m].ranking[0] if m in self.results[dtype] else None

    def gain(self, dtype: str, m: int) -> float | None:
        """Over the baseline, where both were timed in the same way."""
        row, base = self.best(dtype, m), self.best(self.baseline, m)
        return (
            base["latency_us"] / row["latency_us"] if row and base and row["timer"] == base["timer"] else None
        )

    def fastest(self, m: int) -> list[str]:
        """The fastest dtype and any that tie with it, in the table's order. Empty where one is alone."""
        rows = {dtype: row for dtype in self.results if (row := self.best(dtype, m))}
        timers = {row["timer"] for row in rows.values()}  # times by different timers decide nothing
        ahead = [leaders((row for row in rows.values() if row["timer"] == t), MARGIN) for t in timers]
        return [dtype for dtype, row in rows.items() if len(rows) > 1 and any(row in own for own in ahead)]

    def loses(self, dtype: str, m: int) -> bool:
        """Whether the baseline beats it."""
        row, base = self.best(dtype, m), self.best(self.baseline, m)
        return bool(row and base and row["timer"] == base["timer"] and beats(base, row, MARGIN))


def _arrives_quantised(results: dict[int, CaseResult]) -> bool:
    return next(iter(results.values())).case.problem.a_format.bits < 16


def _words(problem: Problem, of_the_dtype: bool) -> list[str]:
    fields = problem.unusual.items()
    return [
        OPTIONS[name].describe(value) for name, value in fields if (name in _OF_THE_DTYPE) == of_the_dtype
    ]


def dtype_choices(results: Sequence[CaseResult]) -> list[DtypeChoice]:
    """One for each shape that was measured in at least two dtypes at some M."""
    shapes: dict[tuple[str, str, str, int], dict[str, dict[int, CaseResult]]] = {}
    routings: dict[tuple[Any, ...], list[Any]] = {}
    for result in results:
        if not result.ranking:
            continue
        case, problem = result.case, result.case.problem
        shape = (case.suite, case.label, " ".join([f"N={problem.n} K={problem.k}", *_words(problem, False)]))
        # Groups that read alike may still share their rows differently, and are then not compared.
        seen = routings.setdefault((*shape, problem.m), [])
        seen += [problem.groups] * (problem.groups not in seen)
        dtype = " ".join([problem.dtype, *_words(problem, True)])
        shapes.setdefault((*shape, seen.index(problem.groups)), {}).setdefault(dtype, {})[problem.m] = result
    return [
        DtypeChoice(*key[:3], dict(sorted(dtypes.items(), key=lambda item: item[0] != _BASELINE)))
        for key, dtypes in shapes.items()
        if _has_rivals(dtypes)
    ]


def _has_rivals(dtypes: dict[str, dict[int, CaseResult]]) -> bool:
    pairs = {(m, result.case.problem.dtype) for results in dtypes.values() for m, result in results.items()}
    return len(pairs) > len({m for m, _ in pairs})
