"""All the runs under a folder, gathered into histories of comparable runs."""

import os
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from gemmbench.errors import InputError
from gemmbench.report.changes import identity
from gemmbench.report.conditions import COMPARABLE, conditions, differences, least_noise, method_text
from gemmbench.report.verdicts import median_variance
from gemmbench.store.acceptances import Acceptance, load_acceptances
from gemmbench.store.manifest import MANIFEST, load_manifest
from gemmbench.store.reader import RESULTS, Run, load_run
from gemmbench.store.table import Row

_DISTURBANCES = {"shared": "another process used the GPU", "busy": "the host was busy"}


@dataclass(frozen=True)
class RunSummary:
    """One run of a history, without its rows."""

    path: Path
    started: str
    finished: bool
    conditions: dict[str, str]
    method: str
    suites: tuple[str, ...]
    least_noise: float
    readable: bool = True


class Reading(NamedTuple):
    """One row in one run."""

    run: int
    status: str
    reason: str
    us: float
    """Zero unless the row is ok."""
    variance: float
    """Of the log of `us`."""
    disturbance: str
    timer: str
    config: str
    kernels: str


@dataclass
class Series:
    """One row through a history's runs. Its readings and acceptances are by the index of their run."""

    row: Row
    """As it was first seen."""
    readings: dict[int, Reading] = field(default_factory=dict)
    accepted: dict[int, Acceptance] = field(default_factory=dict)

    @property
    def undisturbed(self) -> list[Reading]:
        return [reading for reading in self.readings.values() if reading.us and not reading.disturbance]


@dataclass
class History:
    suite: str
    method: dict[str, str]
    """The device and timing settings that its runs share."""
    runs: list[RunSummary] = field(default_factory=list)
    series: dict[Hashable, Series] = field(default_factory=dict)
    problems: list[set[Hashable]] = field(default_factory=list)
    """For each run, the problems that it has rows for."""
    baseline: int | None = None
    """The run whose times are the fixed levels."""

    def add(self, summary: RunSummary, rows: Iterable[Row], accepted: Iterable[Acceptance]) -> None:
        index, problems = len(self.runs), set()
        for row in rows:
            if (series := self.series.get(key := identity(row))) is None:
                series = self.series[key] = Series(row)
            series.readings[index] = _reading(index, row)
            problems.add(problem_of(key))
        for acceptance in accepted:
            if acceptance.suite == self.suite and (series := self.series.get(identity(acceptance.row()))):
                series.accepted[index] = acceptance
        self.runs.append(summary)
        self.problems.append(self.problems[-1] if self.problems[-1:] == [problems] else problems)

    def changed(self, series: Series, before: int, after: int) -> list[str]:
        """What differs between two runs and could move this row: its own config and kernels first."""
        old, new, own = series.readings.get(before), series.readings.get(after), []
        if old and new and old.config != new.config and old.us and new.us:
            own.append("config: {} \u2192 {}".format(*_differing(old.config, new.config)))
        if old and new and old.kernels != new.kernels and old.kernels and new.kernels:
            own.append(f"kernels: {old.kernels} \u2192 {new.kernels}")
        shared = differences(self.runs[before].conditions, self.runs[after].conditions)
        return own + [str(change) for change in shared if change.can_affect(series.row["provider"])]


def problem_of(key: Any) -> Hashable:
    """A row's identity without its provider and pins."""
    return key[:-2]


def _differing(old: str, new: str) -> Iterator[str]:
    for ours, theirs in ((old, new), (new, old)):
        yield " ".join(word for word in ours.split() if word not in theirs.split()) or "none"


def _reading(run: int, row: Row) -> Reading:
    ok = row["status"] == "ok"
    return Reading(
        run,
        sys.intern(row["status"]),
        sys.intern(row["reason"]),
        row["latency_us"] if ok else 0,
        median_variance(row) if ok else 0,
        next((words for flag, words in _DISTURBANCES.items() if flag in row["flags"].split()), ""),
        *(sys.intern(row[name]) for name in ("timer", "config", "kernels")),
    )


def _summary(folder: Path, manifest: Mapping[str, Any]) -> RunSummary:
    return RunSummary(
        folder,
        manifest["started"],
        bool(manifest.get("finished")),
        conditions(manifest),
        method_text(manifest),
        tuple(dict.fromkeys(case["suite"] for case in manifest["suite"]["cases"])),
        least_noise(manifest),
    )


def find_runs(root: Path, damaged: list[str]) -> list[RunSummary]:
    """Oldest first. A run that cannot be read is named in `damaged`."""
    if not os.path.isdir(root):
        raise InputError(f"{root} is not a folder")
    runs = []
    for folder in _run_folders(root):
        try:
            manifest = load_manifest(folder)
            if manifest.get("shard"):
                raise InputError(f"{folder}: one shard of a run; merge the shards first")
            runs.append(_summary(folder, manifest))
        except InputError as error:
            damaged.append(str(error))
    return sorted(runs, key=lambda summary: (summary.started, summary.path))


def _run_folders(root: Path) -> Iterator[Path]:
    for folder, children, files in os.walk(root):
        children[:] = sorted(name for name in children if not name.startswith("."))
        if MANIFEST in files or RESULTS in files:
            yield Path(folder)


def gather(root: Path, damaged: list[str], baseline: Run | None = None) -> list[History]:
    """One run's rows are in memory at a time. A run without readable rows stays, as a gap."""
    summaries, histories = find_runs(root, damaged), dict[Hashable, History]()
    fixed = baseline and next((s for s in summaries if s.path.samefile(baseline.path)), None)
    if outside := baseline and not fixed and _summary(baseline.path, baseline.manifest):
        summaries.insert(0, fixed := outside)
    for summary in summaries:
        rows, accepted, readable = _contents(summary, damaged)
        method = {name: summary.conditions.get(name, "") for name in COMPARABLE}
        for suite in summary.suites:
            history = histories.setdefault((suite, *method.values()), History(suite, method))
            if summary is fixed:
                history.baseline = len(history.runs)
            ours = (row for row in rows if row["suite"] == suite)
            history.add(replace(summary, readable=readable), ours, accepted)
    for history in histories.values():
        if outside and history.baseline is not None:  # a baseline may hold more than is being watched
            watched = set().union(*history.problems[1:])
            history.series = {key: s for key, s in history.series.items() if problem_of(key) in watched}
    found = [history for history in histories.values() if history.series]
    if baseline and all(history.baseline is None for history in found):
        raise InputError(
            f"the baseline {baseline.path} has no suite, device, timing settings and problem "
            f"in common with a run under {root}"
        )
    return found


def _contents(summary: RunSummary, damaged: list[str]) -> tuple[list[Row], list[Acceptance], bool]:
    """A run's rows and acceptances, and whether the rows could be read."""
    rows, accepted = None, []
    try:
        accepted = load_acceptances(summary.path, summary.started)
    except InputError as error:
        damaged.append(str(error))
    try:
        rows = load_run(summary.path).rows
    except InputError as error:
        damaged.append(str(error))
    return rows or [], accepted, rows is not None
