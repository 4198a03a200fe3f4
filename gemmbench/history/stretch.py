"""What the fit of a row's times says: its level, its steps and drifts, and which of them still slow it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gemmbench.history.fit import DEVIATIONS, fit_series
from gemmbench.history.runs import Reading


class Step(NamedTuple):
    """A change of a row's time. `before`, `first` and `last` are indices of runs."""

    kind: str
    """step, drift, or method where the row was timed in a new way."""
    before: int
    first: int
    last: int
    change: float


@dataclass(frozen=True)
class Slowdown:
    excess: float
    """The log of the fitted time over the level."""
    rises: dict[Step, float]
    """Oldest first, the steps and drifts that make it up, and how much of each is left."""
    gradual: bool
    blamed: Step
    """The largest step, or else where the drifting began."""


class Stretch:
    """Readings that are held to one level: from a first run, baseline, acceptance or new timing method on.

    The level never rises. Unless it is `fixed` at the first reading, it falls with a lasting speed-up.
    A slowdown is `carried` over a change of method, which must not close it.
    """

    def __init__(
        self, readings: Sequence[Reading], noise: float, limit: float, fixed: bool, carried: Slowdown | None
    ) -> None:
        self._readings, self._noise, self._limit = readings, noise, limit
        times = np.log([reading.us for reading in readings])
        variance = noise**2 / 2 + np.array([reading.variance for reading in readings])
        self.fit = fit = fit_series(np.array([reading.run for reading in readings]), times, variance)
        lowest = np.where(fit.lasting, fit.y, np.inf).argmin()
        self._level, level_variance = (
            (times[0], variance[0]) if fixed else (fit.y[lowest], fit.variance[lowest])
        )
        if carried:
            self._level = min(self._level, fit.y[0] - carried.excess)
        self.level_us, self.latest_us = math.exp(self._level), math.exp(fit.y[-1])
        runs = fit.x.tolist()
        self.steps = [
            Step(
                "drift" if gradual else "step",
                runs[before],
                runs[before + 1],
                runs[last],
                math.expm1(fit.y[last] - fit.y[before]),
            )
            for gradual, before, last in fit.moves
        ]
        doubt = 0 if carried else DEVIATIONS * math.sqrt(level_variance + fit.variance[-1])
        excess = float(fit.y[-1] - self._level)
        self.slowdown = self._explain(excess, carried) if excess > max(limit, doubt) else None

    def _explain(self, excess: float, carried: Slowdown | None) -> Slowdown | None:
        rises, above = dict(carried.rises if carried else {}), np.maximum(self.fit.y, self._level)
        for step, move in zip(self.steps, self.fit.moves, strict=True):
            if (size := float(above[move.last] - above[move.before])) > 0:
                rises[step] = size
            else:
                self._take_back(rises, -size)
        if not rises:
            return None
        slight = min(self._limit / 3, max(rises.values()))
        rises = {step: size for step, size in rises.items() if size >= slight}
        drifts = [step for step in rises if step.kind == "drift"]
        largest = max((step for step in rises if step.kind == "step"), key=rises.__getitem__, default=None)
        if largest and rises[largest] > max(
            sum(map(rises.__getitem__, drifts)), min(self._limit, excess * 0.75)
        ):
            return Slowdown(excess, rises, False, largest)
        return Slowdown(excess, rises, True, next(iter(drifts or rises)))

    def _take_back(self, rises: dict[Step, float], fall: float) -> None:
        """A fall undoes the rise of its own size if there is one, and otherwise the latest ones."""
        for step in sorted(reversed(rises), key=lambda step: abs(rises[step] - fall) > 2 * self._noise):
            taken = min(fall, rises[step])
            rises[step] -= taken
            fall -= taken
            if not rises[step]:
                del rises[step]

    @property
    def in_doubt_since(self) -> int | None:
        """The run from which the times would be a slowdown, but for the scatter of their samples."""
        bar, since = self._level + max(self._limit, DEVIATIONS * self._noise), None
        for reading in reversed(self._readings):
            if math.log(reading.us) <= bar:
                break
            since = reading.run
        return since
