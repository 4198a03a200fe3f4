"""Follow one row's times against its accepted level. Plain floats only, in one pass."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from gemmbench.report.history import History, Reading
from gemmbench.report.verdicts import stray_noise

_POOLED = 7  # the most readings that make a level, or are averaged against it
_SLOWER, _FASTER, _SAME = 4, 3, 2  # standard deviations


class Slowdown(NamedTuple):
    gradual: bool
    before: Reading
    """The last reading at the level."""
    first: Reading
    latest: Reading


def run_to_run_noise(history: History) -> dict[Hashable, float]:
    """For each row, the log standard deviation of its change from one run to the next.

    It is the larger of the row's own and of how far all rows stray from their provider's change. Neither
    takes a steady drift, or a whole provider's step, for noise.
    """
    own, families = {}, defaultdict(list)
    for key, series in history.series.items():
        jumps = {new.run: _shift(old, new) for old, new in itertools.pairwise(series.undisturbed)}
        own[key] = stray_noise([list(jumps.values())] if jumps else [], 0)
        for run, jump in jumps.items():
            families[series.row["provider"], run].append(jump)
    common = stray_noise(families.values(), history.runs[-1].least_noise)
    return {key: max(noise, common) for key, noise in own.items()}


def _shift(old: Reading, new: Reading) -> float:
    return math.log(new.us / old.us)


class Level:
    """The time that a row is held to. It never rises, and unless `fixed` it falls with a lasting speed-up."""

    def __init__(self, first: Reading, threshold: float, noise: float, fixed: bool) -> None:
        self._limit, self._noise, self._fixed = math.log1p(threshold), noise, fixed
        self._start(first)

    def _start(self, reading: Reading) -> None:
        self.reading, self._pool, self._seen = reading, [reading], [reading]
        self._above = 0  # how many of the latest readings lie clear of the level
        self._slower = False

    def see(self, reading: Reading) -> None:
        previous, shift = self._seen[-1], _shift(self.reading, reading)
        self._seen.append(reading)
        # The bar lies a little under the limit, so that a row right at the limit does not open and close.
        if shift > max(self._limit - self._noise, _SAME * self._noise):
            self._above += 1
            self._slower |= self._shown([reading]) or self._shown(self._seen[-min(self._above, _POOLED) :])
            return
        self._above, self._slower = 0, False
        if self._fixed:
            return
        if self.reading.disturbance or (self._is_faster(reading) and self._is_faster(previous)):
            self._start(reading)
        elif len(self._pool) < _POOLED and abs(shift) <= _SAME * self._noise:
            self._pool.append(reading)
            self.reading = sorted(self._pool, key=lambda pooled: pooled.us)[(len(self._pool) - 1) // 2]

    def _is_faster(self, reading: Reading) -> bool:
        return -_shift(self.reading, reading) > _FASTER * math.sqrt(self._noise**2 + reading.variance)

    def _shown(self, readings: list[Reading]) -> bool:
        """Whether these readings together are slower, beyond the threshold and beyond doubt."""
        shift = statistics.fmean(_shift(self.reading, reading) for reading in readings)
        variance = sum(
            statistics.fmean(self._noise**2 / 2 + reading.variance for reading in side) / len(side)
            for side in (self._pool, readings)
        )
        return shift > max(self._limit, _SLOWER * math.sqrt(variance))

    @property
    def in_doubt(self) -> bool:
        """The latest time would be a slowdown, but for the scatter of its own samples or the level's."""
        shift = _shift(self.reading, self._seen[-1])
        return not self._slower and shift > max(self._limit, _SLOWER * self._noise)

    @property
    def slowdown(self) -> Slowdown | None:
        if not self._slower:
            return None
        seen, shifts = self._seen, [_shift(self.reading, reading) for reading in self._seen]
        above = range(len(seen) - self._above, len(seen))
        start = next(index for index in above if shifts[index] > self._limit)
        largest = max(shifts[index] - shifts[index - 1] for index in above)
        gradual = largest <= max(self._limit, _SLOWER * self._noise) and largest < shifts[-1] / 2
        while gradual and start > 1 and shifts[start - 1] > self._noise:
            start -= 1
        return Slowdown(gradual, seen[start - 1], seen[start], seen[-1])
