"""The cost model's form, and the fit of its coefficients.

A config's cost is a set of terms, each named `resource.term`. A term is a rough time in microseconds, and its
coefficient says how far off that is. The terms of one resource add up, and the resources combine like this:

    serial + overlapped(memory, l2, factor * (between + overlapped(the resources of the busiest SM)))

The terms of `factor` are powers of their coefficients. So all coefficients are positive, and 1 before a fit.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Terms = dict[str, float]
Vector = NDArray[np.float64]

_OF_AN_SM = ("tensor", "shared", "issue", "load", "latency", "unpack")
_RESOURCES = (*_OF_AN_SM, "between", "memory", "l2", "serial")
_OVERLAPS = ("overlap.sm", "overlap.card")
_POWER = 4

_COMMON_ERROR = 0.5  # the weight of an error that all of a problem's configs share, and that misranks few
_OUTLIER = 0.04
_PRIOR = 0.02


def overlapped(*times: float) -> float:
    """Work that runs side by side takes the longest time, and somewhat more where others come close."""
    return sum(time**_POWER for time in times) ** (1 / _POWER)


class Costs:
    """The terms of several configs of one kernel."""

    def __init__(self, configs: Iterable[Terms]) -> None:
        rows = list(configs)
        self.names = sorted(
            {name for terms in rows for name, amount in terms.items() if amount} | {*_OVERLAPS}
        )
        amounts = [[terms.get(name, 0) for name in self.names] for terms in rows]
        self._amounts = np.array(amounts, float).reshape(len(rows), len(self.names))
        owners = np.array([name.partition(".")[0] for name in self.names])
        self._owners, self._factors = owners[:, None] == _RESOURCES, owners == "factor"

    def microseconds(self, coefficients: Vector) -> Vector:
        """`coefficients` are in the order of `names`."""
        *of_an_sm, between, memory, l2, serial = (self._amounts @ (coefficients[:, None] * self._owners)).T
        factor = np.exp(self._amounts @ (np.log(coefficients) * self._factors))
        in_sm, on_card = (1 + (_POWER - 1) * coefficients[self.names.index(name)] for name in _OVERLAPS)
        sm = factor * (between + _norm(of_an_sm, in_sm))
        return serial + _norm([sm, memory, l2], on_card)

    def predicted(self, coefficients: Mapping[str, float]) -> Vector:
        return self.microseconds(np.array([coefficients.get(name, 1.0) for name in self.names]))

    def fit(self, measured: Sequence[float], problems: Sequence[int]) -> Terms:
        """Robust least squares on the times' logarithms. `problems` numbers the problem of each time.

        A config counts less the further it is behind its problem's fastest. A weak prior holds a
        coefficient at 1 where the measurements say little about it.
        """
        from scipy.optimize import least_squares

        times, problem = np.log(measured), np.unique(problems, return_inverse=True)[1]
        fastest = np.full(problem.max() + 1, np.inf)
        np.minimum.at(fastest, problem, times)
        weights = np.exp(2 * (fastest[problem] - times))

        def residuals(logs: Vector) -> Vector:
            errors = np.log(self.microseconds(np.exp(logs))) - times
            common = np.bincount(problem, weights * errors) / np.bincount(problem, weights)
            return np.append(weights * (errors - (1 - _COMMON_ERROR) * common[problem]), _PRIOR * logs)

        start = np.zeros(len(self.names))
        found = least_squares(residuals, start, bounds=(-8, 4), loss="soft_l1", f_scale=_OUTLIER)
        return {name: float(f"{value:.4g}") for name, value in zip(self.names, np.exp(found.x), strict=True)}


def _norm(times: Sequence[Vector], power: float) -> Vector:
    longest = np.max(times, axis=0, initial=1e-9)
    return longest * np.sum((np.array(times) / longest) ** power, axis=0) ** (1 / power)
