"""Take one row through the runs of a history, and say where it stands."""

import math
import re
from collections.abc import Hashable
from typing import NamedTuple

from gemmbench.analysis.naming import time_text
from gemmbench.history.noise import run_to_run_noise
from gemmbench.history.open_problems import REGRESSIONS, SLOWDOWNS, Accepted, Judgement, OpenProblem, causes
from gemmbench.history.runs import History, Reading, problem_of
from gemmbench.history.stretch import Slowdown, Step, Stretch
from gemmbench.store.acceptances import Acceptance
from gemmbench.store.table import FAILURES

_NUMBER = r"-?(?:0x[0-9a-f]+|\d[\d,]*\.?\d*(?:e[-+]?\d+)?)"
_WORSE = 2  # a wrong result whose error grows by more than this factor is another failure


class _Trouble(NamedTuple):
    """Why a row has no time to judge."""

    kind: str
    reason: str
    start: int
    acceptable: bool = True
    nature: str = ""
    """Tells it from other trouble of its kind."""
    errors: tuple[float, ...] = ()

    def covers(self, later: "_Trouble") -> bool:
        worse = any(new > _WORSE * old for old, new in zip(self.errors, later.errors, strict=False))
        return (self.kind, self.nature) == (later.kind, later.nature) and not worse


def _failure(reading: Reading) -> _Trouble:
    """Places, addresses and amounts in a reason vary from run to run, so only its words name the failure."""
    reason, errors = f"{reading.status}: {reading.reason}", []
    if reading.status == "wrong":
        errors = [math.inf if reading.rel_error is None else reading.rel_error]
        errors += map(float, re.findall(r"off by (\d+\.?\d*(?:e[-+]?\d+)?)", reason))
    return _Trouble("failed", reason, reading.run, nature=re.sub(_NUMBER, "#", reason), errors=tuple(errors))


def judge_history(history: History, threshold: float) -> dict[Hashable, Judgement]:
    """For each of its series. `threshold` is a fraction."""
    noise = run_to_run_noise(history)
    return {key: _Watch(history, key, math.log1p(threshold), noise[key]).judge() for key in history.series}


class _Watch:
    def __init__(self, history: History, key: Hashable, limit: float, noise: float) -> None:
        self._history, self._key, self._series = history, key, history.series[key]
        self._limit, self._noise = limit, noise
        self._stretches: list[Stretch] = []  # those that have ended
        self._steps: list[Step] = []
        self._readings: list[Reading] = []  # of the present stretch
        self._carried: Slowdown | None = None
        self._latest: Reading | None = None  # the latest undisturbed time, by any timer
        self._trouble: _Trouble | None = None
        self._waiver: tuple[_Trouble, Accepted] | None = None
        self._new_levels: list[Accepted] = []
        self._fixed = self._compared = False

    def judge(self) -> Judgement:
        runs, baseline = self._history.runs, self._history.baseline
        for run, summary in enumerate(runs):
            if run == baseline:
                self._end_stretch()
                self._fixed, self._trouble, self._latest = True, None, None
            if run == baseline or summary.timing != runs[run - 1].timing:
                self._compared = False
            if (reading := self._series.readings.get(run)) is None:
                self._absent(run)
            elif reading.us:
                self._timed(reading)
            else:
                self._untimed(reading)
            for acceptance in self._series.accepted.get(run, ()):
                if baseline is None or (run >= baseline and summary.started >= runs[baseline].started):
                    self._accept(run, acceptance)
        stretch = self._end_stretch()
        problem = self._problem(stretch)
        rises = problem.steps if problem else ()
        return Judgement(
            problem=problem,
            accepted=self._new_levels + ([self._waiver[1]] if self._waiver else []),
            waived=self._waiver is not None,
            compared=self._compared,
            level_us=stretch.level_us if stretch else None,
            fits=[ended.fit for ended in self._stretches],
            steps=[
                step
                for step in self._steps
                if step in rises or step.kind == "method" or abs(math.log1p(step.change)) > self._limit
            ],
        )

    def _stretch(self) -> Stretch | None:
        if not self._readings:
            return None
        return Stretch(self._readings, self._noise, self._limit, self._fixed, self._carried)

    def _end_stretch(self) -> Stretch | None:
        if stretch := self._stretch():
            self._stretches.append(stretch)
            self._steps += stretch.steps
        self._readings, self._carried = [], None
        return stretch

    def _start_stretch(self, reading: Reading) -> Stretch | None:
        """Returns the one before, which has this reading as its last unless the method has changed."""
        last = self._readings[-1] if self._readings else reading
        ended = self._end_stretch()
        if ended and last is not reading:
            change = reading.us / ended.latest_us - 1
            self._steps.append(Step("method", last.run, reading.run, reading.run, change))
        self._readings = [reading]
        return ended

    def _note(self, trouble: _Trouble | None) -> None:
        """The same trouble goes on from where it began. An acceptance covers only the trouble that it saw."""
        old, waived = self._trouble, self._waiver[0] if self._waiver else None
        if (
            trouble
            and old
            and old.covers(trouble)
            and (not waived or (trouble.acceptable and waived.covers(trouble)))
        ):
            self._trouble = trouble._replace(start=old.start)
        else:
            self._trouble, self._waiver = trouble, None

    def _timed(self, reading: Reading) -> None:
        runs, first = self._history.runs, self._readings[0] if self._readings else None
        if not reading.disturbance:
            self._latest = reading
        if first is None or runs[first.run].timing != runs[reading.run].timing:
            # A disturbance only ever slows a row, so even such a time will do until there is a better one.
            ended = self._start_stretch(reading)
            self._carried = ended.slowdown if ended else None
        elif reading.disturbance:
            return self._note(_Trouble("uncompared", reading.disturbance, reading.run, acceptable=False))
        elif reading.timer != first.timer:
            reason = f"the timer was {first.timer}, and is {reading.timer}"
            return self._note(_Trouble("uncompared", reason, reading.run, nature="timer"))
        else:
            if self._readings[-1].disturbance and reading.us < first.us and not self._fixed:
                self._readings.clear()
            self._readings.append(reading)
            self._compared = True
        self._note(None)

    def _untimed(self, reading: Reading) -> None:
        if reading.status in FAILURES:
            self._note(_failure(reading))
        elif self._readings or (self._trouble and reading.status == "unavailable"):
            self._note(_Trouble("lost", f"{reading.status}: {reading.reason}", reading.run))
        else:
            self._note(None)

    def _absent(self, run: int) -> None:
        summary = self._history.runs[run]
        if self._waiver or not (self._readings or self._trouble):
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

    def _accept(self, run: int, acceptance: Acceptance) -> None:
        """Accepting a failure leaves the level alone, so a row that comes back slower is still caught."""
        trouble, kind = self._trouble, acceptance.kind
        stood = self._problem(self._stretch()) or OpenProblem(self._history, self._series, kind, run, "", [])
        accepted = Accepted(stood, run, acceptance)
        retimed = trouble is not None and trouble.nature == "timer"
        if self._latest and (retimed or kind in SLOWDOWNS):
            self._start_stretch(self._latest if retimed else self._readings[-1])
            self._new_levels.append(accepted)
        if retimed:
            self._note(None)
        elif trouble and trouble.acceptable and trouble.kind in (kind, "uncompared"):
            self._waiver = trouble, accepted

    def _problem(self, stretch: Stretch | None) -> OpenProblem | None:
        """A failure or loss stands in front of a slowdown, and that in front of what cannot be compared."""
        trouble, history, series = self._trouble, self._history, self._series
        if stretch and stretch.slowdown and not (trouble and trouble.kind in REGRESSIONS):
            return self._slowdown(stretch, stretch.slowdown)
        if stretch and not trouble and (since := stretch.in_doubt_since) is not None:
            reason = "it seems slower, but its samples scatter too widely to tell"
            trouble = _Trouble("uncompared", reason, since, acceptable=False)
        if not trouble or self._waiver:
            return None
        before = max((run for run in series.readings if run < trouble.start), default=trouble.start)
        changed = history.changed(series, before, trouble.start) if trouble.kind in REGRESSIONS else []
        return OpenProblem(
            history, series, trouble.kind, trouble.start, trouble.reason, changed, None, trouble.acceptable
        )

    def _slowdown(self, stretch: Stretch, found: Slowdown) -> OpenProblem:
        blamed, rises = found.blamed, tuple(found.rises)
        if found.gradual:
            blamed = blamed._replace(kind="drift", last=rises[-1].last)
        return OpenProblem(
            self._history,
            self._series,
            "drift" if found.gradual else "slower",
            blamed.first,
            f"{time_text(stretch.level_us)} \u2192 {time_text(stretch.latest_us)} \u00b5s",
            causes(self._history, self._series, blamed),
            math.expm1(found.excess),
            steps=rises,
        )
