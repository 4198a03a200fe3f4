"""How far a row's time strays from run to run when nothing has changed."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence

from gemmbench.history.runs import History

_FEWEST_JUMPS = 8
_EVENTFUL_NIGHTS = 2
_MOST_NOISE = 0.1


def run_to_run_noise(history: History) -> dict[Hashable, float]:
    """For each row, the log standard deviation of its change from one run to the next.

    It is the larger of the row's own over time, and of that among all rows on a typical night. A night on
    which most rows change must not pass for noise, so the two noisiest nights never count.
    """
    own, by_night = {}, defaultdict(list)
    for key, series in history.series.items():
        jumps = {new.run: math.log(new.us / old.us) for old, new in itertools.pairwise(series.undisturbed)}
        own[key] = _spread(list(jumps.values())) if len(jumps) >= _FEWEST_JUMPS else 0
        for run, jump in jumps.items():
            by_night[run].append(jump)
    nights = sorted(_spread(jumps) for jumps in by_night.values() if len(jumps) >= _FEWEST_JUMPS)
    common = statistics.median_low(nights[:-_EVENTFUL_NIGHTS] or [0])
    least = history.runs[-1].least_noise
    return {key: max(least, min(_MOST_NOISE, max(noise, common))) for key, noise in own.items()}


def _spread(jumps: Sequence[float]) -> float:
    """About their median, so that a steady drift is no noise."""
    centre = statistics.median(jumps)
    return statistics.median_low(abs(jump - centre) for jump in jumps) / 0.6745
