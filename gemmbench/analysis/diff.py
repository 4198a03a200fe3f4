"""What changed between two runs, row by row."""

import math
import statistics
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from gemmbench.analysis.conditions import Difference, conditions, differences, least_noise, timing_of
from gemmbench.analysis.significance import Pair, between_run_noise, judge
from gemmbench.core.errors import InputError, NothingMeasuredError
from gemmbench.store.frames import Frame, to_frame
from gemmbench.store.reader import Run
from gemmbench.store.table import FAILURES, PROBLEM_COLUMNS, Row, case_of, row_key
from gemmbench.suite.model import Case
from gemmbench.suite.shards import Shard

REGRESSIONS = ("broken", "gone", "slower")
VERDICTS = (*REGRESSIONS, "undecided", "faster", "fixed", "new", "same")

_IDENTITY = (*(name for name in PROBLEM_COLUMNS if name != "count"), "provider", "pins")
_FIGURES = ("old_us", "new_us", "change")
_COLUMNS = ("suite", *PROBLEM_COLUMNS, "provider", "pins", "verdict", *_FIGURES, "note", "switched")
_SUSPECT = 3  # thresholds; a row that seems slower by so much may not pass just because it is undecided


@dataclass(frozen=True, repr=False)
class Diff:
    old: Run
    new: Run
    rows: list[Row]
    """Each with its `verdict`, the worst first."""
    threshold: float
    noise: float
    """Like the threshold, a percentage."""
    differences: list[Difference]
    left_out: dict[str, int]
    """For "old" and "new": how many of the other run's problems it never set out to measure."""

    @property
    def tally(self) -> Counter[str]:
        return Counter(row["verdict"] for row in self.rows)

    @property
    def regressions(self) -> int:
        return sum(row["verdict"] in REGRESSIONS for row in self.rows)

    @property
    def suspects(self) -> int:
        """How many undecided rows seem far slower."""
        least = _SUSPECT * self.threshold / 100
        return sum(row["verdict"] == "undecided" and row["change"] > least for row in self.rows)

    @property
    def state(self) -> str:
        """regressed, inconclusive or fine."""
        if self.regressions:
            return "regressed"
        tally = self.tally
        decided = tally["same"] + tally["faster"] + tally["fixed"]
        return "inconclusive" if self.suspects or decided < max(1, tally["undecided"]) else "fine"

    @property
    def unfinished(self) -> list[str]:
        return [str(run.path) for run in (self.old, self.new) if not run.finished]

    def facts(self) -> dict[str, Any]:
        """All but the rows, as plain data."""
        return {
            "old": str(self.old.path),
            "new": str(self.new.path),
            "device": self.new.device,
            "threshold": self.threshold,
            "noise": self.noise,
            "differences": [change._asdict() for change in self.differences],
            "left_out": self.left_out,
            "unfinished": self.unfinished,
            "regressions": self.regressions,
            "state": self.state,
        }

    def frame(self) -> Frame:
        return to_frame(self.rows, _COLUMNS, **self.facts()).astype(dict.fromkeys(_FIGURES, "float64"))


def identity(row: Row) -> tuple[Hashable, ...]:
    """What makes rows of different runs of a suite the same row."""
    return tuple(row[name] for name in _IDENTITY)


def unlikeness(old: Run, new: Run) -> str:
    """Why their times cannot be compared. Empty if they can."""
    return "; ".join(map(str, differences(timing_of(old.manifest), timing_of(new.manifest))))


def check_percentage(name: str, value: float) -> None:
    if not 0 <= value < math.inf:
        raise InputError(f"{name} must be a percentage from 0 up, not {value}")


def diff_runs(
    old: Run,
    new: Run,
    threshold: float = 3.0,
    noise: float | None = None,
    allow_unlike: bool = False,
    terms: Sequence[str] = (),
) -> Diff:
    check_percentage("threshold", threshold)
    check_percentage("noise", noise or 0)
    changed = differences(conditions(old.manifest), conditions(new.manifest))
    if not allow_unlike and (unlike := unlikeness(old, new)):
        raise InputError(f"the runs are not alike ({unlike}); give --allow-unlike to compare them anyway")

    by_suite = any(len({case["suite"] for case in run.manifest["suite"]["cases"]}) > 1 for run in (old, new))
    old, new = old.filtered(terms), new.filtered(terms)
    before, after = (
        {(by_suite and row["suite"], identity(row)): row for row in run.rows} for run in (old, new)
    )
    if old.partial:  # a row that the caller left out is neither new nor gone
        after = {key: row for key, row in after.items() if key in before}
    if new.partial:
        before = {key: row for key, row in before.items() if key in after}
    if not before.keys() & after.keys():
        raise NothingMeasuredError(f"{old.path} and {new.path} have no row in common")
    not_in_old, not_in_new = _unplanned(after, old, by_suite), _unplanned(before, new, by_suite)
    not_in_old = [key for key in not_in_old if after[key]["status"] not in FAILURES]
    left_out = {
        "old": len({after.pop(key)["case"] for key in not_in_old}),
        "new": len({before.pop(key)["case"] for key in not_in_new}),
    }
    both = [key for key in after if key in before and before[key]["status"] == after[key]["status"] == "ok"]
    pairs = [
        Pair(_samples(old, before[key]), _samples(new, after[key]), after[key]["provider"]) for key in both
    ]
    if noise is None:
        noise = 100 * between_run_noise(pairs, least_noise(new.manifest))
    timed = dict(zip(both, judge(pairs, threshold / 100, noise / 100), strict=True))

    rows = (
        _row(before.get(key), after.get(key), timed.get(key), allow_unlike) for key in {**after, **before}
    )
    return Diff(old, new, sorted(filter(None, rows), key=_urgency), threshold, noise, changed, left_out)


def _unplanned(rows: dict[Any, Row], other: Run, by_suite: bool) -> list[Any]:
    """The keys of the rows whose problem `other` never set out to measure."""

    def problem(case: Case) -> Hashable:
        return by_suite and case.suite, case.label, case.problem

    cases, shard = list(map(Case.from_dict, other.manifest["suite"]["cases"])), other.manifest.get("shard")
    planned = {
        problem(cases[index]) for index in (Shard(*shard).select(cases) if shard else range(len(cases)))
    }
    return [key for key, row in rows.items() if problem(case_of(row)) not in planned]


def _samples(run: Run, row: Row) -> list[float]:
    samples = run.samples.get(row_key(row))
    if not samples or not math.isclose(statistics.median(samples), row["latency_us"], rel_tol=1e-4):
        raise InputError(
            f"{run.path}: samples.jsonl {'disagrees with' if samples else 'lacks'} the row of "
            f"{row['provider']} in case {row['case']} of results.csv"
        )
    return samples


def _row(old: Row | None, new: Row | None, timed: str | None, allow_unlike: bool) -> Row | None:
    was, now = (row["status"] if row else None for row in (old, new))
    notes, switched = [], False
    if old and new and timed:
        verdict = timed
        if old["config"] != new["config"]:
            notes.append(f"config was [{old['config']}], is [{new['config']}]")
        if switched := bool(old["kernels"] and new["kernels"] and old["kernels"] != new["kernels"]):
            notes.append(f"kernels were [{old['kernels']}], are [{new['kernels']}]")
        if doubts := _doubts(old, new, timed, allow_unlike):
            verdict, notes = "undecided", doubts + notes
    elif new and now == "ok":
        verdict = "fixed" if old else "new"
    elif new and (was == "ok" or (now in FAILURES and was not in FAILURES)):
        verdict, notes = "broken", [f"{now}: {new['reason']}"]
    elif was == "ok":
        verdict = "gone"
    else:
        return None
    old_us, new_us = (row and row["latency_us"] for row in (old, new))
    change = old_us and new_us and new_us / old_us - 1
    cells = dict(new or old or {}, verdict=verdict, note="; ".join(notes), switched=switched)
    cells.update(old_us=old_us, new_us=new_us, change=change)
    return {name: cells[name] for name in _COLUMNS}


def _doubts(old: Row, new: Row, verdict: str, allow_unlike: bool) -> list[str]:
    """Why the times may not mean what they seem to. A busy host only ever makes a row slower."""
    before, after = old["flags"].split(), new["flags"].split()
    doubts = []
    if verdict != "same" and old["timer"] != new["timer"] and not allow_unlike:
        doubts.append(f"timer was {old['timer']}, is {new['timer']}")
    if verdict != "same" and "shared" in before + after:
        doubts.append("another process used the GPU")
    if verdict != "slower" and "busy" in before:
        doubts.append("the host was busy in the old run")
    if verdict in ("slower", "undecided") and "busy" in after:
        doubts.append("the host was busy in the new run")
    return doubts


def _urgency(row: Row) -> tuple[int, float]:
    return VERDICTS.index(row["verdict"]), -abs(row["change"] or 0)
