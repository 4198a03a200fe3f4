"""Which of the padded sizes of `--nearby` take less time than the size that was asked for."""

from collections.abc import Sequence
from typing import NamedTuple

from gemmbench.analysis.dtype_choice import MARGIN
from gemmbench.analysis.winners import CaseResult, beats
from gemmbench.store.table import Row
from gemmbench.suite.nearby import padded_cases


class Padding(NamedTuple):
    asked: CaseResult
    padded: CaseResult
    gain: float | None
    """With each size's fastest provider. None unless the padded size is clearly faster."""
    baseline_gain: float | None
    """The same for someone who stays with the first provider."""


class Nearby(NamedTuple):
    asked: list[CaseResult]
    """Without the problems that were added."""
    compared: int
    faster: list[Padding]


def nearby_sizes(results: Sequence[CaseResult], baseline: str) -> Nearby:
    by_key = {(r.case.suite, r.case.label, r.case.problem): r for r in results}
    added, compared, faster = set[int](), 0, []
    for asked in results:
        keys = ((case.suite, case.label, case.problem) for case in padded_cases(asked.case))
        neighbours = [by_key[key] for key in keys if key in by_key]
        added.update(map(id, neighbours))
        timed = [padded for padded in neighbours if padded.ranking and asked.ranking]
        compared += len(timed)
        for padded in sorted(timed, key=lambda result: result.ranking[0]["latency_us"]):
            best = _gain(asked.ranking[0], padded.ranking[0])
            own = _gain(asked.rows.get(baseline), padded.rows.get(baseline))
            faster += [Padding(asked, padded, best, own)] * bool(best or own)
    return Nearby([result for result in results if id(result) not in added], compared, faster)


def _gain(asked: Row | None, padded: Row | None) -> float | None:
    if asked and padded and asked["timer"] == padded["timer"] and beats(padded, asked, MARGIN):
        return asked["latency_us"] / padded["latency_us"]
    return None
