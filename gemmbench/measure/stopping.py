"""When a row has enough samples. Plain floats only."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

ENOUGH_TO_JUDGE = 7
FEWEST = 3


@cache
def _trimmed(count: int) -> int | None:
    """How many samples can be dropped from each end with 95% confidence that the median lies between."""
    trimmed, tail = None, 0
    for below in range(count // 2):
        tail += math.comb(count, below)
        if 40 * tail > 2**count:
            break
        trimmed = below
    return trimmed


def median_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """A 95% interval for the median that assumes no distribution; None for fewer than six samples."""
    trimmed = _trimmed(len(samples))
    if trimmed is None:
        return None
    ordered = sorted(samples)
    return ordered[trimmed], ordered[-1 - trimmed]


def uncertainty(samples: Sequence[float]) -> float:
    """Half the interval's width, in percent of the median."""
    interval = median_interval(samples)
    return math.inf if interval is None else 50 * (interval[1] - interval[0]) / statistics.median(samples)


@dataclass(frozen=True)
class StoppingRule:
    precision: float
    budget: float

    def precise(self, samples: Sequence[float]) -> bool:
        return len(samples) >= ENOUGH_TO_JUDGE and uncertainty(samples) <= self.precision

    def spent(self, samples: Sequence[float], seconds: float) -> bool:
        return len(samples) >= FEWEST and seconds >= self.budget

    def noisy(self, samples: Sequence[float]) -> bool:
        return uncertainty(samples) > 2 * self.precision
