"""All the runs under a folder, gathered into histories of comparable runs."""

import os
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from gemmbench.analysis.conditions import (
    DISTURBANCES,
    conditions,
    differences,
    least_noise,
    method_text,
    timing_of,
)
from gemmbench.analysis.diff import identity
from gemmbench.analysis.significance import median_variance
from gemmbench.core.errors import InputError, NothingMeasuredError
from gemmbench.store.acceptances import Acceptance, load_acceptances
from gemmbench.store.manifest import MANIFEST, load_manifest
from gemmbench.store.reader import RESULTS, Run, load_run
from gemmbench.store.table import Row


@dataclass(frozen=True)
class RunSummary:
    """One run of a history, without its rows."""

    path: Path
    started: str
    finished: bool
    conditions: dict[str, str]
    timing: dict[str, str]
    """The device and the timing settings."""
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
    rel_error: float | None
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
    accepted: dict[int, list[Acceptance]] = field(default_factory=dict)

    @property
    def undisturbed(self) -> list[Reading]:
        return [reading for reading in self.readings.values() if reading.us and not reading.disturbance]


@dataclass
class History:
    suite: str
    method: dict[str, str]
    """The device and timing settings of its first run."""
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
                series.accepted.setdefault(index, []).append(acceptance)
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
        row["rel_error"],
        next((words for flag, words in DISTURBANCES.items() if flag in row["flags"].split()), ""),
        *(sys.intern(row[name]) for name in ("timer", "config", "kernels")),
    )


def _summary(folder: Path, manifest: Mapping[str, Any]) -> RunSummary:
    return RunSummary(
        folder,
        manifest["started"],
        bool(manifest.get("finished")),
        conditions(manifest),
        timing_of(manifest),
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


def _chains(
    summaries: Sequence[RunSummary], baseline: RunSummary | None
) -> list[tuple[str, list[RunSummary]]]:
    """Each history's suite and runs.

    Runs by a new timing method carry on the most similar history that had ended by then. Methods whose runs
    alternate have a history each, and so has a baseline's, which says nothing of times by another method.
    """
    groups, chains = defaultdict(list), list[tuple[str, list[RunSummary]]]()
    for summary in summaries:
        for suite in summary.suites:
            groups[suite, frozenset(summary.timing.items())].append(summary)
    for (suite, _), group in groups.items():
        first = group[0]
        ended = [
            runs
            for name, runs in chains
            if (name, runs[-1].timing["device"]) == (suite, first.timing["device"])
            and runs[-1].started < first.started
            and baseline not in (*runs, *group)
        ]
        if ended:
            nearest = max(ended, key=lambda r: (-len(differences(r[-1].timing, first.timing)), r[-1].started))
            nearest += group
        else:
            chains.append((suite, group))
    return chains


def gather(root: Path, damaged: list[str], baseline: Run | None = None) -> list[History]:
    """One run's rows are in memory at a time. A run without readable rows stays, as a gap."""
    summaries = find_runs(root, damaged)
    fixed = next((s for s in summaries if baseline and s.path.samefile(baseline.path)), None)
    if outside := baseline and not fixed and _summary(baseline.path, baseline.manifest):
        summaries.insert(0, fixed := outside)
    histories, homes = [], defaultdict(list)
    for suite, runs in _chains(summaries, fixed):
        histories.append(History(suite, runs[0].timing))
        for summary in runs:
            homes[summary.path].append(histories[-1])
    for summary in summaries:
        rows, accepted, readable = _contents(summary, damaged)
        for history in homes[summary.path]:
            if summary is fixed:
                history.baseline = len(history.runs)
            ours = (row for row in rows if row["suite"] == history.suite)
            history.add(replace(summary, readable=readable), ours, accepted)
    for history in histories:
        if outside and history.baseline is not None:  # a baseline may hold more than is being watched
            watched = set().union(*history.problems[1:])
            history.series = {key: s for key, s in history.series.items() if problem_of(key) in watched}
    found = [history for history in histories if history.series]
    if baseline and all(history.baseline is None for history in found):
        raise InputError(
            f"the baseline {baseline.path} has no suite, device, timing settings and problem "
            f"in common with a run under {root}"
        )
    if not found:
        raise NothingMeasuredError("\n".join([f"no readable run with rows under {root}", *damaged]))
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
