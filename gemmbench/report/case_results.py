"""A run's rows, gathered by problem."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gemmbench.problem import Problem
from gemmbench.store.reader import Run
from gemmbench.store.table import Row
from gemmbench.suite.model import Case, Suite, filter_terms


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

    @property
    def winners(self) -> list[Row]:
        """The fastest row, and any whose confidence interval overlaps its own."""
        ranking = self.ranking
        if not ranking:
            return []
        reach = ranking[0]["ci_high_us"] or ranking[0]["latency_us"]
        return [row for row in ranking if (row["ci_low_us"] or row["latency_us"]) <= reach]

    @property
    def lacks_intervals(self) -> bool:
        """Whether the two fastest rows have too few samples to be told apart, however far apart they lie."""
        leaders = self.ranking[:2]
        return len(leaders) > 1 and not all(row["ci_low_us"] and row["ci_high_us"] for row in leaders)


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


def sparse_beside_dense(results: Sequence[CaseResult]) -> list[tuple[CaseResult, Row, Row]]:
    """For each sparse problem whose dense twin is in the run too: the fastest sparse and dense rows."""
    measured = [result for result in results if result.ranking]
    dense = {result.case.problem: result for result in measured if not result.case.problem.sparse}
    return [
        (result, result.ranking[0], twin.ranking[0])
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


def narrowed(run: Run, terms: str | Sequence[str]) -> Run:
    """The run with only the rows whose problem matches every filter term."""
    if not filter_terms(terms):
        return run
    cases = {row["case"]: case_of(row) for row in run.rows}
    wanted = set(map(id, Suite(str(run.path), tuple(cases.values())).filtered(terms).cases))
    return replace(run, rows=[row for row in run.rows if id(cases[row["case"]]) in wanted])


def case_of(row: Row) -> Case:
    return Case(Problem.from_dict(row), row["suite"], row["label"], row["count"])
