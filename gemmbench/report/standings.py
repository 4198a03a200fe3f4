"""A run's rows, gathered by problem."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gemmbench.problem import Problem
from gemmbench.store.reader import Run
from gemmbench.store.table import Row
from gemmbench.suite.model import Case, Suite, filter_terms


@dataclass(frozen=True)
class Standing:
    """One problem's result: each provider's fastest ok row, or else its first."""

    case: Case
    rows: dict[str, Row]

    @property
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


def standings(rows: Iterable[Row]) -> list[Standing]:
    found: dict[int, Standing] = {}
    for row in rows:
        if row["case"] not in found:
            found[row["case"]] = Standing(_case(row), {})
        best = found[row["case"]].rows
        rival = best.setdefault(row["provider"], row)
        if row["status"] == "ok" and (rival["status"] != "ok" or row["latency_us"] < rival["latency_us"]):
            best[row["provider"]] = row
    return [found[index] for index in sorted(found)]


def narrowed(run: Run, terms: str | Sequence[str]) -> Run:
    """The run with only the rows whose problem matches every filter term."""
    if not filter_terms(terms):
        return run
    cases = {row["case"]: _case(row) for row in run.rows}
    wanted = set(map(id, Suite(str(run.path), tuple(cases.values())).filtered(terms).cases))
    return replace(run, rows=[row for row in run.rows if id(cases[row["case"]]) in wanted])


def _case(row: Row) -> Case:
    return Case(Problem.from_dict(row), row["suite"], row["label"], row["count"])
