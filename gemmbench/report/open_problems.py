"""The one list of what is wrong in a history. The pages, the summary and the exit status all come from it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gemmbench.report.history import History, Reading, Series, problem_of
from gemmbench.report.levels import Level, run_to_run_noise
from gemmbench.report.wording import time_text
from gemmbench.store.table import FAILURES

REGRESSIONS = ("failed", "lost", "slower", "drift")
KINDS = (*REGRESSIONS, "uncompared")


@dataclass(frozen=True)
class OpenProblem:
    history: History
    series: Series
    kind: str
    start: int
    """The index of the run in which it began."""
    reason: str
    changed: list[str]
    """What changed then."""
    change: float | None = None
    acceptable: bool = True
    """False where only a better measurement can settle it."""


@dataclass(frozen=True)
class Judgement:
    """Where one row stands after the latest run."""

    problem: OpenProblem | None
    level_us: float | None
    compared: bool
    """Whether any of its times has been set against a level."""
    waived: bool
    """Whether it lacks a time, and that was accepted."""


class _Trouble(NamedTuple):
    """Why a row has no time to judge."""

    kind: str
    reason: str
    start: int
    acceptable: bool = True
    status: str = ""


def judge_history(history: History, threshold: float) -> dict[Hashable, Judgement]:
    """For each of its series. `threshold` is a fraction."""
    noise = run_to_run_noise(history)
    return {key: _Watch(history, key, threshold, noise[key]).judge() for key in history.series}


class _Watch:
    """Takes one row through the runs."""

    def __init__(self, history: History, key: Hashable, threshold: float, noise: float) -> None:
        self._history, self._key, self._series = history, key, history.series[key]
        self._threshold, self._noise = threshold, noise
        self._level: Level | None = None
        self._latest: Reading | None = None  # the latest undisturbed time
        self._trouble: _Trouble | None = None
        self._waived = self._compared = False

    def judge(self) -> Judgement:
        runs, first = self._history.runs, self._history.baseline or 0
        for run in range(first, len(runs)):
            if (reading := self._series.readings.get(run)) is None:
                self._absent(run)
            elif reading.us:
                self._timed(reading)
            else:
                self._untimed(reading)
            if run in self._series.accepted and runs[run].started >= runs[first].started:
                self._accept()
        level_us = self._level.reading.us if self._level else None
        return Judgement(self._problem(), level_us, self._compared, self._waived)

    def _start_level(self, reading: Reading) -> None:
        self._level = Level(reading, self._threshold, self._noise, self._history.baseline is not None)

    def _note(self, trouble: _Trouble) -> None:
        """Trouble of the same kind goes on from where it began. Acceptance covers only what it saw."""
        old = self._trouble
        goes_on = old is not None and old.kind == trouble.kind
        self._waived &= old is not None and goes_on and old.status == trouble.status and trouble.acceptable
        self._trouble = trouble._replace(start=old.start) if old and goes_on else trouble

    def _timed(self, reading: Reading) -> None:
        if not reading.disturbance:
            self._latest = reading
        if self._level is None:
            # A disturbance only ever slows a row, so even such a time will do until there is a better one.
            self._start_level(reading)
        elif reading.disturbance:
            return self._note(_Trouble("uncompared", reading.disturbance, reading.run, acceptable=False))
        elif reading.timer != (timer := self._level.reading.timer):
            reason = f"the timer was {timer}, and is {reading.timer}"
            return self._note(_Trouble("uncompared", reason, reading.run, status="timer"))
        else:
            self._level.see(reading)
            self._compared = True
            if self._level.in_doubt:
                reason = "it seems slower, but its samples scatter too widely to tell"
                return self._note(_Trouble("uncompared", reason, reading.run, acceptable=False))
        self._trouble, self._waived = None, False

    def _untimed(self, reading: Reading) -> None:
        reason = f"{reading.status}: {reading.reason}"
        if reading.status in FAILURES:
            self._note(_Trouble("failed", reason, reading.run, status=reading.status))
        elif self._level or (self._trouble and reading.status == "unavailable"):
            self._note(_Trouble("lost", reason, reading.run))
        else:
            self._trouble, self._waived = None, False

    def _absent(self, run: int) -> None:
        summary = self._history.runs[run]
        if self._waived or not (self._level or self._trouble):
            return
        if summary.finished and problem_of(self._key) in self._history.problems[run]:
            self._note(_Trouble("lost", "the run has the problem, but not this row", run))
        elif self._trouble and self._trouble.kind in REGRESSIONS:
            return
        elif not summary.readable:
            self._note(_Trouble("uncompared", "the run cannot be read", run, acceptable=False))
        elif not summary.finished:
            self._note(_Trouble("uncompared", "the run stopped before this row", run, acceptable=False))
        else:
            self._note(_Trouble("uncompared", "the run left this problem out", run))

    def _accept(self) -> None:
        """Accepting a failure leaves the level alone, so a row that comes back slower is still caught."""
        trouble = self._trouble
        retimed = trouble is not None and trouble.status == "timer"
        if self._latest and (retimed or self._slowdown()):
            self._start_level(self._latest)
        if retimed:
            self._trouble = None
        elif trouble and trouble.acceptable:
            self._waived = True

    def _slowdown(self) -> OpenProblem | None:
        """A failure or loss stands in front of it."""
        if self._trouble and self._trouble.kind in REGRESSIONS:
            return None
        if not self._level or not (found := self._level.slowdown):
            return None
        level, latest = self._level.reading.us, found.latest
        until = latest if found.gradual else found.first
        return OpenProblem(
            self._history,
            self._series,
            "drift" if found.gradual else "slower",
            found.first.run,
            f"{time_text(level)} \u2192 {time_text(latest.us)} \u00b5s",
            self._history.changed(self._series, found.before.run, until.run),
            latest.us / level - 1,
        )

    def _problem(self) -> OpenProblem | None:
        trouble, history, series = self._trouble, self._history, self._series
        if (slowdown := self._slowdown()) or not trouble or self._waived:
            return slowdown
        before = max((run for run in series.readings if run < trouble.start), default=trouble.start)
        changed = history.changed(series, before, trouble.start) if trouble.kind in REGRESSIONS else []
        return OpenProblem(
            history, series, trouble.kind, trouble.start, trouble.reason, changed, None, trouble.acceptable
        )


def by_urgency(judgements: Iterable[Judgement]) -> list[OpenProblem]:
    problems = (judgement.problem for judgement in judgements if judgement.problem)
    return sorted(problems, key=lambda problem: (KINDS.index(problem.kind), -(problem.change or 0)))


def overall(judgements: Sequence[Judgement]) -> tuple[str, str]:
    """The state (regressed, uncompared, new or fine), and a headline for it."""
    kinds = Counter(problem.kind for problem in by_urgency(judgements))
    regressions, unknown = sum(kinds[kind] for kind in REGRESSIONS), kinds["uncompared"]
    rest = f"{unknown} row{'s' * (unknown > 1)} could not be compared"
    if regressions:
        return "regressed", f"{regressions} regression{'s' * (regressions > 1)}" + f"; {rest}" * bool(unknown)
    if unknown:
        return "uncompared", rest
    if not any(judgement.compared for judgement in judgements):
        return "new", "Nothing to compare yet"
    return "fine", "No regression"
