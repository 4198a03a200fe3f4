"""Fit a series of log times as levels and slopes, with outliers allowed.

Brief excursions are set aside. The rest is cut into flat and sloped segments by optimal partitioning, which
finds the least weighted squared error plus a penalty for each segment. The step detectors of asv and Apache
Otava have no slopes, so they report a drift as steps, each with a culprit.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import scipy
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_Where = TypeVar("_Where", Floats, float)

DEVIATIONS = 4.5
"""How many standard deviations make a change real."""
LASTING = 3
"""The points that make a level. An excursion with fewer is an outlier."""

_SEGMENT_PENALTY, _SLOPE_PENALTY = DEVIATIONS**2, 12
_SHORTEST_SLOPE = 5  # or steps on successive nights would be taken for a drift
_CORNER_DEVIATIONS = 3  # a smaller gap between a slope and its neighbour is no step
_TREND_WINDOW = 9


class Move(NamedTuple):
    """A step or a drift, between two of a fit's points."""

    gradual: bool
    before: int
    last: int


@dataclass(frozen=True)
class Fit:
    """Each array has an entry for each point that is no outlier. The first and last points never are."""

    x: NDArray[np.int64]
    y: Floats
    variance: Floats
    """Of the fitted value."""
    lasting: NDArray[np.bool_]
    """Whether the point's segment is the first, or long enough to be a level."""
    moves: list[Move]

    @property
    def pieces(self) -> list[list[tuple[int, float]]]:
        """The fitted line between one step and the next, as the x and y of each corner."""
        starts = [0, *(move.last for move in self.moves if not move.gradual), len(self.x)]
        corners = {point for move in self.moves for point in (move.before, move.last)} | {0, len(self.x) - 1}
        return [
            [(int(self.x[at]), self.y[at]) for at in sorted(corners) if start <= at < stop]
            for start, stop in itertools.pairwise(starts)
        ]


@dataclass
class _Segment:
    start: int
    stop: int
    centre: float
    mean: float
    slope: float
    mean_variance: float
    slope_variance: float

    def at(self, x: _Where) -> _Where:
        return self.mean + self.slope * (x - self.centre)

    def variance_at(self, x: _Where) -> _Where:
        return self.mean_variance + self.slope_variance * (x - self.centre) ** 2


def fit_series(x: NDArray[np.int64], y: Floats, variance: Floats) -> Fit:
    """`x` rises, and may have gaps. `variance` is that of each `y`."""
    kept = _inliers(y, variance)
    at, y, variance = x[kept].astype(float), y[kept], variance[kept]
    segments = [_segment(at, y, 1 / variance, *cut) for cut in _partition(at, y, 1 / variance)]
    steps = set()
    for left, right in itertools.pairwise(segments):
        if (corner := _corner(left, right, at)) is None:
            steps.add(right.start)
        else:
            left.stop = right.start = corner
    fitted = np.concatenate([s.at(at[s.start : s.stop]) for s in segments])
    spread = np.concatenate([s.variance_at(at[s.start : s.stop]) for s in segments])
    lengths = [s.stop - s.start for s in segments]
    lasting = np.repeat([not index or length >= LASTING for index, length in enumerate(lengths)], lengths)
    return Fit(x[kept], fitted, spread, lasting, _moves(fitted, steps))


def _inliers(y: Floats, variance: Floats) -> NDArray[np.int64]:
    """An outlier leaves the local trend, and the series is back on it before a level could form."""
    kept = np.arange(len(y))
    if len(y) < 3:
        return kept
    trend = scipy.ndimage.median_filter(np.diff(y), _TREND_WINDOW, mode="constant")
    flat = y - np.concatenate([[0], np.cumsum(trend)])

    def apart(first: int | NDArray[np.int64], second: int | NDArray[np.int64]) -> NDArray[np.bool_]:
        return (flat[first] - flat[second]) ** 2 > DEVIATIONS**2 * (variance[first] + variance[second])

    for width in range(1, LASTING):  # single ones first, as they may lie just after a real step
        dropped: list[int] = []
        for before in np.flatnonzero(apart(kept[:-1], kept[1:])):
            after = before + width + 1
            if after >= len(kept) or before in dropped[-width:]:
                continue
            if apart(kept[after - 1], kept[after]) and not apart(kept[before], kept[after]):
                dropped += range(before + 1, after)
        kept = np.delete(kept, dropped)
    return kept


def _partition(x: Floats, y: Floats, weight: Floats) -> list[tuple[int, int, bool]]:
    """The start and stop of each segment of the best fit, and whether it has a slope."""
    x, y = x - x[0], y - y[0]
    terms = weight * np.stack([np.ones_like(x), x, y, x * x, x * y])
    sums = np.concatenate([np.zeros((5, 1)), terms.cumsum(axis=1)], axis=1)
    # Every partition has the same sum of squares, so the best one explains the most of it.
    best, choices = np.zeros(len(x) + 1), [(0, False)]
    for stop in range(1, len(x) + 1):
        w, wx, wy, wxx, wxy = sums[:, stop, None] - sums[:, :stop]
        long = slice(max(0, stop - _SHORTEST_SLOPE + 1))
        centre, by_slope = wx / w, np.zeros(stop)
        by_slope[long] = (wxy - centre * wy)[long] ** 2 / (wxx - centre * wx)[long] - _SLOPE_PENALTY
        scores = best[:stop] + wy * wy / w + np.maximum(by_slope, 0)
        start = int(scores.argmax())
        best[stop] = scores[start] - _SEGMENT_PENALTY
        choices.append((start, by_slope[start] > 0))
    cuts, stop = [], len(x)
    while stop:
        start, sloped = choices[stop]
        cuts.append((start, stop, sloped))
        stop = start
    return cuts[::-1]


def _segment(x: Floats, y: Floats, weight: Floats, start: int, stop: int, sloped: bool) -> _Segment:
    x, y, weight = x[start:stop], y[start:stop], weight[start:stop]
    centre, mean = float(np.average(x, weights=weight)), float(np.average(y, weights=weight))
    leverage = float(weight @ (x - centre) ** 2) if sloped else math.inf
    slope = float(weight @ ((x - centre) * (y - mean))) / leverage
    return _Segment(start, stop, centre, mean, slope, 1 / weight.sum(), 1 / leverage)


def _corner(left: _Segment, right: _Segment, x: Floats) -> int | None:
    """Where two segments join without a step: the first point past the crossing of their lines."""
    if left.slope == right.slope:
        return None
    crossing = left.centre + (left.mean - right.at(left.centre)) / (right.slope - left.slope)
    corner = int(np.searchsorted(x, crossing + 0.5))
    nearest = np.clip(crossing, x[right.start - 1], x[right.start])
    gap, variance = (
        right.at(nearest) - left.at(nearest),
        left.variance_at(nearest) + right.variance_at(nearest),
    )
    return corner if left.start < corner < right.stop and gap**2 < _CORNER_DEVIATIONS**2 * variance else None


def _moves(fitted: Floats, steps: set[int]) -> list[Move]:
    moves, signs = [Move(False, at - 1, at) for at in steps], np.sign(np.diff(fitted)).tolist()
    drifting = itertools.groupby(range(1, len(fitted)), lambda at: 0 if at in steps else signs[at - 1])
    for sign, group in drifting:
        if sign:
            points = list(group)
            moves.append(Move(True, points[0] - 1, points[-1]))
    return sorted(moves, key=lambda move: move.before)
