"""How the providers stand in each dtype: their speed against a baseline, and their wins."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gemmbench.analysis.winners import CaseResult


class Standing(NamedTuple):
    provider: str
    speed: float | None
    """The geometric mean over the `problems` that it and the baseline both ran with one timer."""
    problems: int
    wins: int
    flags: Counter[str]
    """Those of its wins."""
    ties: int


class Standings(NamedTuple):
    dtype: str
    baseline: str
    """The first of the providers that ran the most problems."""
    providers: list[Standing]
    problems: int

    @property
    def without_winner(self) -> int:
        return self.problems - sum(standing.wins for standing in self.providers)


def standings(results: Sequence[CaseResult], providers: Sequence[str]) -> list[Standings]:
    found = []
    for dtype in dict.fromkeys(result.case.problem.dtype for result in results):
        part = [result for result in results if result.case.problem.dtype == dtype]
        ran = Counter(row["provider"] for result in part for row in result.ranking)
        present = [name for name in providers if ran[name]]
        baseline = max(present, key=ran.__getitem__)
        found.append(Standings(dtype, baseline, [_standing(part, n, baseline) for n in present], len(part)))
    return found


def _standing(results: Sequence[CaseResult], name: str, baseline: str) -> Standing:
    timed = ({row["provider"]: row for row in result.ranking} for result in results)
    pairs = [(rows[baseline], rows[name]) for rows in timed if baseline in rows and name in rows]
    ratios = [base["latency_us"] / row["latency_us"] for base, row in pairs if base["timer"] == row["timer"]]
    led = [(result.verdict, row) for result in results for row in result.winners if row["provider"] == name]
    won = [row for verdict, row in led if verdict in ("win", "alone")]
    return Standing(
        provider=name,
        speed=statistics.geometric_mean(ratios) if ratios else None,
        problems=len(ratios),
        wins=len(won),
        flags=Counter(flag for row in won for flag in row["flags"].split()),
        ties=sum(verdict == "tie" for verdict, _ in led),
    )
