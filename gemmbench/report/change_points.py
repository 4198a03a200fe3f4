"""Find where a history of times moved to a new level. Plain floats only, in one pass."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

_LEVEL, _CONFIRM = 7, 3  # the points that define the old level, and that must agree on a new one
_DEVIATIONS = 4


class ChangePoint(NamedTuple):
    at: int
    """The first point at the new level."""
    change: float
    confirmed: bool
    """False while the history ends too soon to tell a new level from a spike."""


def find_change_points(times: Sequence[float], threshold: float) -> list[ChangePoint]:
    """A change point passes `threshold` (a fraction) and four times the run-to-run noise, and it lasts."""
    logs = [math.log(time) for time in times]
    jumps = [abs(after - before) for before, after in itertools.pairwise(logs)]
    noise = statistics.median_low(jumps) / (0.6745 * math.sqrt(2)) if len(jumps) >= _CONFIRM else 0
    limit = max(math.log1p(threshold), _DEVIATIONS * noise)
    found, level = [], logs[:1]
    for index in range(1, len(logs)):
        old = statistics.median(level[-_LEVEL:])
        if abs(logs[index] - old) > limit:
            ahead = logs[index : index + _CONFIRM]
            new = statistics.median(ahead)
            if abs(new - old) > limit and all(
                (point - old) * (new - old) > limit * abs(new - old) / 2 for point in ahead
            ):
                found.append(ChangePoint(index, math.expm1(new - old), len(ahead) == _CONFIRM))
                level = []
        level.append(logs[index])
    return found
