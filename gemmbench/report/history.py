"""All the runs under a folder, gathered into histories of comparable runs."""

import math
import os
from array import array
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from gemmbench.errors import InputError
from gemmbench.report.changes import identity
from gemmbench.report.conditions import COMPARABLE, conditions, method_text
from gemmbench.report.wording import problem_text, provider_text
from gemmbench.store.manifest import MANIFEST, load_manifest
from gemmbench.store.reader import RESULTS, Run, load_run


@dataclass(frozen=True)
class RunSummary:
    """One run of a history, without its rows."""

    path: Path
    started: str
    finished: bool
    conditions: dict[str, str]
    method: str


@dataclass
class Series:
    """One row through a history's runs."""

    problem: str
    title: str
    provider: str
    times: "array[float]" = field(default_factory=lambda: array("d"))
    """One for each run; NaN where the row was not ok, or not there."""
    status: str = ""
    """In the latest run that has the row."""
    last_seen: int = 0


@dataclass
class History:
    suite: str
    method: dict[str, str]
    """The device and timing settings that its runs share."""
    runs: list[RunSummary] = field(default_factory=list)
    series: dict[Hashable, Series] = field(default_factory=dict)

    def add(self, summary: RunSummary, run: Run) -> None:
        index = len(self.runs)
        for row in run.rows:
            key = identity(row)
            if (series := self.series.get(key)) is None:
                series = self.series[key] = Series(problem_text(row), provider_text(row), row["provider"])
            series.times.extend([math.nan] * (index + 1 - len(series.times)))
            series.times[index] = row["latency_us"] if row["status"] == "ok" else math.nan
            series.status, series.last_seen = row["status"], index
        self.runs.append(summary)


def only_suite(run: Run, suite: str) -> Run:
    return replace(run, rows=[row for row in run.rows if row["suite"] == suite])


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
            runs.append(
                RunSummary(
                    folder,
                    manifest["started"],
                    bool(manifest.get("finished")),
                    conditions(manifest),
                    method_text(manifest),
                )
            )
        except InputError as error:
            damaged.append(str(error))
    return sorted(runs, key=lambda summary: (summary.started, summary.path))


def _run_folders(root: Path) -> Iterator[Path]:
    for folder, children, files in os.walk(root):
        children[:] = sorted(name for name in children if not name.startswith("."))
        if MANIFEST in files or RESULTS in files:
            yield Path(folder)


def gather(root: Path, damaged: list[str]) -> list[History]:
    """One run's rows are in memory at a time."""
    histories: dict[Hashable, History] = {}
    for summary in find_runs(root, damaged):
        try:
            run = load_run(summary.path)
        except InputError as error:
            damaged.append(str(error))
            continue
        method = {name: summary.conditions.get(name, "") for name in COMPARABLE}
        for suite in dict.fromkeys(row["suite"] for row in run.rows):
            histories.setdefault((suite, *method.values()), History(suite, method)).add(
                summary, only_suite(run, suite)
            )
    return list(histories.values())
