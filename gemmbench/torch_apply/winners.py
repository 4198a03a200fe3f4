"""Which provider a run found fastest for a linear layer, at each M."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from gemmbench.analysis.winners import CaseResult, beats, case_results
from gemmbench.core.problem import Problem
from gemmbench.core.provider import Config, parse_config
from gemmbench.plugins.specs import BASELINE
from gemmbench.store.reader import Run
from gemmbench.store.table import Row


class Shape(NamedTuple):
    """A layer's weight."""

    n: int
    k: int
    dtype: str

    def problem(self, m: int) -> Problem:
        return Problem(m, self.n, self.k, self.dtype)

    def __str__(self) -> str:
        return f"N={self.n} K={self.k} {self.dtype}"


class Winner(NamedTuple):
    provider: str
    config: Config
    saving_us: float | None
    """Over torch, for one call; None if the run has no time for torch."""
    latency_us: float | None = None
    """None at an M that was not measured."""


KEEP_TORCH = Winner(BASELINE, {}, 0.0)
_BRIEF_NOISE = 1.01  # `first_us` rests on a few brief samples, and has no interval


def winners(run: Run, allowed: Collection[str]) -> dict[Shape, dict[int, Winner]]:
    """For the run's plain 16-bit problems in layout nt, which is how a linear layer stores its weight."""
    found: dict[Shape, dict[int, Winner]] = defaultdict(dict)
    for result in case_results(row for row in run.rows if _usable(row, allowed)):
        problem = result.case.problem
        shape = Shape(problem.n, problem.k, problem.dtype)
        if shape.dtype in ("fp16", "bf16") and problem == shape.problem(problem.m):
            found[shape][problem.m] = _winner(result)
    return {shape: dict(sorted(by_m.items())) for shape, by_m in found.items()}


def extended(by_m: Mapping[int, Winner], tokens: Iterable[int]) -> dict[int, Winner]:
    """With more values of M. Each gets the nearest winner, which chooses its own config there."""
    more = {m: by_m[nearest(m, by_m)]._replace(config={}, latency_us=None) for m in tokens if by_m}
    return dict(sorted((more | dict(by_m)).items()))


def nearest(m: int, measured: Collection[int]) -> int:
    """By ratio, so 64 is nearer to 128 than to 16."""
    return min(measured, key=lambda other: max(m, other) / min(m, other))


def _usable(row: Row, allowed: Collection[str]) -> bool:
    """`pack` takes both operands, so a layer would have to repeat its untimed copies on every call."""
    if row["status"] != "ok":
        return False
    return row["provider"] == BASELINE or (row["provider"] in allowed and not row["repacked"])


def _winner(result: CaseResult) -> Winner:
    best = next((row for row in result.ranking if row["provider"] != BASELINE), None)
    if best is None:
        return KEEP_TORCH
    saving = None
    if baseline := result.rows.get(BASELINE):
        # A layer makes torch's default call, which is its first contender, and not always its fastest.
        default_us = baseline["first_us"] or 0
        if default_us <= _BRIEF_NOISE * baseline["latency_us"]:
            default_us = baseline["latency_us"]
        if not beats(best, baseline, margin=baseline["latency_us"] / default_us):
            return KEEP_TORCH
        saving = default_us - best["latency_us"]
    return Winner(best["provider"], parse_config(best["config"]), saving, best["latency_us"])
