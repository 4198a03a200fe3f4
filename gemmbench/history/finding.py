"""Choose the two runs of a diff, where a folder of runs stands for one or both."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gemmbench.analysis.conditions import timing_of
from gemmbench.analysis.diff import identity
from gemmbench.core.errors import InputError, NothingMeasuredError
from gemmbench.history.runs import find_runs
from gemmbench.store.reader import Run, RunLike, is_run, load_run


def two_runs(old: RunLike, new: "RunLike | None", terms: Sequence[str]) -> tuple[Run, Run]:
    """A folder of runs stands for its latest that is like the other run. Alone, it stands for both."""
    first = _opened(old)
    if new is None and isinstance(first, Run):
        return _like(first, Path(os.path.normpath(first.path / "..")), terms, earlier=True), first
    second = first if new is None else _opened(new)
    if isinstance(first, Run):
        return first, second if isinstance(second, Run) else _like(first, second, terms)
    latest = second if isinstance(second, Run) else _latest(second)
    return _like(latest, first, terms, earlier=latest.path.resolve().is_relative_to(first.resolve())), latest


def _opened(source: RunLike) -> Run | Path:
    if isinstance(source, str | os.PathLike) and os.path.isdir(source) and not is_run(source):
        return Path(source)
    return load_run(source)


def _latest(folder: Path) -> Run:
    """Never an earlier one in place of a run that stopped: that would pass for a verdict on the last edit."""
    summaries = find_runs(folder, damaged := list[str]())
    if not summaries:
        raise InputError(damaged[0] if damaged else f"{folder} is not a run folder, and has no run under it")
    return load_run(summaries[-1].path)


def _like(other: Run, folder: Path, terms: Sequence[str], earlier: bool = False) -> Run:
    wanted = set(map(identity, other.filtered(terms).rows))
    for run in like_runs(other, folder, earlier):
        if wanted.intersection(map(identity, run.rows)):
            return run
    raise NothingMeasuredError(
        f"{folder} has no {'earlier' if earlier else 'other'} finished run with the device and timing "
        f"settings of {other.path}, and a row in common with it"
    )


def like_runs(other: Run, folder: Path, earlier: bool) -> Iterator[Run]:
    """The finished ones with its device and timing settings, latest first. Damaged ones are passed over."""
    for summary in reversed(find_runs(folder, damaged=[])):
        alike = summary.timing == timing_of(other.manifest)
        in_time = not earlier or summary.started <= other.manifest["started"]
        if alike and in_time and summary.finished and not summary.path.samefile(other.path):
            with contextlib.suppress(InputError):
                yield load_run(summary.path)
