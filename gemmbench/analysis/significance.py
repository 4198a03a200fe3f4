"""Decide whether times changed between two runs. Plain floats only."""

import math
import statistics
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from gemmbench.measure.stopping import median_interval
from gemmbench.store.table import Row

ALPHA = 0.05
"""The chance that a comparison of like runs calls any row at all slower or faster."""

_MOST_SCATTER = 0.03  # rows that lie further apart than this have changed
_ROWS_TO_ESTIMATE = 8
_SAMPLES_FOR_CLUSTERS = 12  # with fewer, two outliers would reach into the interval


@dataclass(frozen=True)
class Pair:
    """One row's samples in both runs. Rows of a `family`, such as a provider, may move together."""

    old: Sequence[float]
    new: Sequence[float]
    family: Hashable = None

    @property
    def shift(self) -> float:
        return math.log(statistics.median(self.new) / statistics.median(self.old))


def _median_variance(samples: Sequence[float]) -> float:
    """Of the log of the median, from the interquartile range, so that a few outliers do not inflate it.

    Samples that fall into two clusters leave the median far less sure than that; its interval shows it.
    """
    if len(samples) < 2:
        return math.inf
    logs = [math.log(sample) for sample in samples]
    low, _, high = statistics.quantiles(logs, n=4)
    variance = math.pi / 2 * ((high - low) / 1.349) ** 2 / len(samples)
    if len(samples) >= _SAMPLES_FOR_CLUSTERS and (interval := median_interval(logs)):
        variance = max(variance, ((interval[1] - interval[0]) / (2 * 1.96)) ** 2)
    return variance


def median_variance(row: Row) -> float:
    """The same from a row's own columns, for a history, which reads no samples."""
    count = row["samples"] or 1
    variance = math.pi / 2 * (math.log(row["p80_us"] / row["p20_us"]) / 1.683) ** 2 / count
    if count >= _SAMPLES_FOR_CLUSTERS and 0 < (row["ci_low_us"] or 0) < (row["ci_high_us"] or 0):
        variance = max(variance, (math.log(row["ci_high_us"] / row["ci_low_us"]) / (2 * 1.96)) ** 2)
    return variance


def between_run_noise(pairs: Sequence[Pair], least: float) -> float:
    """How far a row strays between like runs, as a log standard deviation of `least` or more.

    Noise moves rows both ways, so only as much counts as the faster and the slower quarter both show.
    A slowdown therefore cannot raise it, however many rows it has.
    """
    if len(pairs) < _ROWS_TO_ESTIMATE:
        return least
    faster, _, slower = statistics.quantiles([pair.shift for pair in pairs], n=4)
    scatter = min(-faster, slower) / 0.6745
    return scatter if least < scatter <= _MOST_SCATTER else least


def _observed_margin(shifts: Sequence[float], limit: float) -> float:
    """How far nine in ten of a family's rows stray, leaving out those that changed by more than `limit`.

    Some of cuBLAS's kernels move between runs by several times the noise of the quietest half.
    """
    within = [shift for shift in shifts if abs(shift) <= limit]
    if len(within) < _ROWS_TO_ESTIMATE:
        return 0.0
    centre = statistics.median(within)
    return statistics.quantiles([abs(shift - centre) for shift in within], n=10, method="inclusive")[-1]


def judge(pairs: Sequence[Pair], threshold: float, noise: float) -> list[str]:
    """For each pair: slower, faster, same or undecided.

    A change must pass `threshold` (a fraction) and be significant under Holm's correction for the number
    of rows. "same" must be shown too: the 90% interval has to lie within the threshold. That interval is
    no narrower than the one that holds 90% of the family's rows.
    """
    from scipy.special import stdtr, stdtrit  # slow to import

    limit = math.log1p(threshold)
    shifts, chances, margins = [pair.shift for pair in pairs], [], []
    for pair, shift in zip(pairs, shifts, strict=True):
        parts = [(_median_variance(samples), len(samples) - 1) for samples in (pair.old, pair.new)]
        variance = sum(part for part, _ in parts) + min(max(noise, 1e-9), 1e9) ** 2
        if math.isinf(variance):
            chances.append(1.0)
            margins.append(math.inf)
            continue
        freedom = variance**2 / (
            sum(part**2 / degrees for part, degrees in parts) + variance**2 * 1e-9
        )  # Welch
        chances.append(2 * float(stdtr(freedom, -abs(shift) / math.sqrt(variance))))
        margins.append(float(stdtrit(freedom, 1 - ALPHA)) * math.sqrt(variance))

    significant = set()
    for rank, index in enumerate(sorted(range(len(pairs)), key=chances.__getitem__)):
        if chances[index] > ALPHA / (len(pairs) - rank):
            break
        significant.add(index)

    observed = {
        family: _observed_margin([pair.shift for pair in pairs if pair.family == family], limit)
        for family in {pair.family for pair in pairs}
    }

    def verdict(index: int) -> str:
        if abs(shifts[index]) > limit and index in significant:
            return "slower" if shifts[index] > 0 else "faster"
        margin = max(margins[index], observed[pairs[index].family])
        return "same" if abs(shifts[index]) + margin <= limit else "undecided"

    return [verdict(index) for index in range(len(pairs))]
