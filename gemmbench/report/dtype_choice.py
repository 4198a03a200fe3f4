"""Which dtype is fastest at which M, for the shapes that a run has in several."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gemmbench.problem import OPTIONS, Problem
from gemmbench.report.case_results import CaseResult
from gemmbench.report.wording import time_text
from gemmbench.store.table import Row

SPEED_ONLY = "This is speed only: it says nothing of a model's accuracy in each dtype."
UNQUANTISED = "Timed without quantising A"
_BASELINE = "bf16"
_MARGIN = 1.02  # a second run can undo a smaller lead, however narrow the intervals within one
_OF_THE_DTYPE = ("out_dtype", "scale_block", "quantize")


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
    def order_changes(self) -> bool:
        """Whether M decides which dtype is fastest, or whether one is slower than the baseline."""
        base = self.results[self.baseline]
        return len(self._leads()) > 1 or any(
            len({self._beats(self.baseline, dtype, m) for m in results if m in base}) > 1
            for dtype, results in self.results.items()
        )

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

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Headers and rows. A cell has the fastest provider, and its gain or else its time."""

        def cell(dtype: str, m: int) -> str:
            if not (row := self.best(dtype, m)):
                return "-"
            gain = dtype != self.baseline and self.gain(dtype, m)
            figure = f"{gain:.2f}x" if gain else f"{time_text(row['latency_us'])} us"
            return f"{row['provider']} {'*' * bool(row['flags'])}{figure}"

        sizes = self.sizes
        rows = [[dtype, *(cell(dtype, m) for m in sizes)] for dtype in self.results]
        return ["dtype", *(f"M={m}" for m in sizes)], rows

    def lines(self) -> list[str]:
        """Where the order changes."""
        leads = [f"{' or '.join(dtypes)} at {_span(sizes)}" for dtypes, sizes in self._leads()]
        slower: dict[str, list[str]] = {}
        for dtype in self.results:
            runs = itertools.groupby(self.sizes, partial(self._beats, self.baseline, dtype))
            if spans := " and ".join(_span(list(sizes)) for loses, sizes in runs if loses):
                slower.setdefault(spans, []).append(dtype)
        losses = [f"{', '.join(dtypes)} at {spans}" for spans, dtypes in slower.items()]
        lists = {
            "Fastest": "; ".join(leads),
            f"Slower than {self.baseline}": "; ".join(losses),
            UNQUANTISED: ", ".join(self.unquantised),
        }
        return [f"{what}: {text}." for what, text in lists.items() if text]

    def _beats(self, dtype: str, other: str, m: int) -> bool:
        """Only if their confidence intervals lie apart, and by a margin."""
        row, rival = self.best(dtype, m), self.best(other, m)
        if not (row and rival and row["ci_high_us"] and rival["ci_low_us"]):
            return False
        return row["timer"] == rival["timer"] and _MARGIN * row["ci_high_us"] < rival["ci_low_us"]

    def _leads(self) -> list[tuple[list[str], list[int]]]:
        """Runs of M, each with the dtypes that no other beats anywhere in it."""
        runs: list[tuple[list[str], list[int]]] = []
        for m in self.sizes:
            rows = {dtype: row for dtype in self.results if (row := self.best(dtype, m))}
            if len(rows) < 2:
                continue
            # Nothing beats a row that has no interval, so it counts only as one of the two fastest.
            second = sorted(row["latency_us"] for row in rows.values())[1]
            present = [d for d, row in rows.items() if row["ci_low_us"] or row["latency_us"] <= second]
            unbeaten = [dtype for dtype in present if not any(self._beats(d, dtype, m) for d in present)]
            if runs and (still := [dtype for dtype in runs[-1][0] if dtype in unbeaten]):
                runs[-1] = still, [*runs[-1][1], m]
            else:
                runs.append((unbeaten, [m]))
        return runs


def _span(sizes: Sequence[int]) -> str:
    return f"M={sizes[0]}" + f" to {sizes[-1]}" * (len(sizes) > 1)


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
