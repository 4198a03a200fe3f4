"""A run's rows, gathered by problem."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gemmbench.store.table import Row, case_of
from gemmbench.suite.model import Case


def beats(row: Row, other: Row, margin: float = 1.0) -> bool:
    """The one test of which row is faster: their confidence intervals lie apart, by a factor of `margin`."""
    return bool(row["ci_high_us"] and other["ci_low_us"]) and margin * row["ci_high_us"] < other["ci_low_us"]


def leaders(rows: Iterable[Row], margin: float = 1.0) -> list[Row]:
    """The fastest row, and those that it does not beat, in order of time.

    Nothing beats a row that has no interval, so without intervals only the two fastest rows count.
    """
    ranking = sorted(rows, key=lambda row: row["latency_us"])
    if not ranking or not ranking[0]["ci_high_us"]:
        return ranking[:2]
    return [
        row
        for place, row in enumerate(ranking)
        if (row["ci_low_us"] or place < 2) and not beats(ranking[0], row, margin)
    ]


@dataclass(frozen=True)
class CaseResult:
    """One problem's result: each provider's fastest ok row, or else its first."""

    case: Case
    rows: dict[str, Row]

    @cached_property
    def ranking(self) -> list[Row]:
        """The ok rows, fastest first."""
        return sorted(
            (row for row in self.rows.values() if row["status"] == "ok"), key=lambda r: r["latency_us"]
        )

    @cached_property
    def winners(self) -> list[Row]:
        return leaders(self.ranking)

    @property
    def verdict(self) -> str:
        """win, tie, alone, or undecided if the two fastest have too few samples. Empty without a time."""
        if len(self.ranking) < 2:
            return "alone" if self.ranking else ""
        if not all(row["ci_low_us"] and row["ci_high_us"] for row in self.ranking[:2]):
            return "undecided"
        return "tie" if len(self.winners) > 1 else "win"

    @property
    def lead(self) -> float | None:
        """The second-fastest time over the fastest."""
        return self.ranking[1]["latency_us"] / self.ranking[0]["latency_us"] if self.ranking[1:] else None

    @property
    def floor_us(self) -> float | None:
        return min((row["floor_us"] for row in self.ranking if row["floor_us"]), default=None)

    def speed(self, row: Row) -> float | None:
        """Against the best opponent: the fastest other provider that was timed in the same way."""
        others = (other for other in self.ranking if other is not row and other["timer"] == row["timer"])
        return next((other["latency_us"] / row["latency_us"] for other in others), None)


def case_results(rows: Iterable[Row]) -> list[CaseResult]:
    found: dict[int, CaseResult] = {}
    for row in rows:
        if row["case"] not in found:
            found[row["case"]] = CaseResult(case_of(row), {})
        best = found[row["case"]].rows
        rival = best.setdefault(row["provider"], row)
        if row["status"] == "ok" and (rival["status"] != "ok" or row["latency_us"] < rival["latency_us"]):
            best[row["provider"]] = row
    return [found[index] for index in sorted(found)]


def sparse_beside_dense(results: Sequence[CaseResult]) -> list[tuple[CaseResult, CaseResult, float]]:
    """Each sparse problem whose dense twin is in the run too, with that twin and its gain over it."""
    measured = [result for result in results if result.ranking]
    dense = {result.case.problem: result for result in measured if not result.case.problem.sparse}
    return [
        (result, twin, twin.ranking[0]["latency_us"] / result.ranking[0]["latency_us"])
        for result in measured
        if result.case.problem.sparse and (twin := dense.get(replace(result.case.problem, sparsity="dense")))
    ]


def kernel_switches(results: Sequence[CaseResult]) -> dict[tuple[str, str], dict[str, list[int]]]:
    """For each weight shape and provider whose kernels change with M: the values of M for each set."""
    found: dict[tuple[str, str], dict[str, list[int]]] = {}
    for result in sorted(results, key=lambda result: result.case.problem.m):
        problem = result.case.problem
        weights = f"{result.case.label} N={problem.n} K={problem.k} {problem.dtype} {problem.traits}".strip()
        for row in result.ranking:
            if row["kernels"]:
                found.setdefault((weights, row["provider"]), {}).setdefault(row["kernels"], []).append(
                    problem.m
                )
    return {key: found[key] for key in sorted(found) if len(found[key]) > 1}
