"""A run's dtype choices, cut down to what a terminal has room for."""

from collections.abc import Sequence
from typing import NamedTuple

from gemmbench.report.case_results import CaseResult
from gemmbench.report.dtype_choice import DtypeChoice, dtype_choices
from gemmbench.report.wording import time_text

_MOST_SHAPES = 8


class Shape(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    """Empty where one line stands for the table."""
    providers: list[str]
    lines: list[str]


class Digest(NamedTuple):
    shapes: list[Shape]
    common: list[str]
    """The lines that hold for all those shapes."""
    left_out: int
    baseline: str


def dtype_digest(results: Sequence[CaseResult]) -> Digest:
    """A shape gets a table if it is the only one, or if its order changes with M. Those come first."""
    choices = dtype_choices(results)
    shown = sorted(choices, key=lambda choice: not choice.order_changes)[:_MOST_SHAPES]
    lines = [choice.lines() for choice in shown]
    common = [line for line in lines[0] if all(line in own for own in lines)] if len(shown) > 1 else []
    several_suites, shapes = len({choice.suite for choice in shown}) > 1, []
    for choice, own in zip(shown, lines, strict=True):
        title = f"{choice.suite}: " * several_suites + choice.title
        rest = [line for line in own if line not in common]
        if len(shown) == 1 or choice.order_changes:
            names = {r.ranking[0]["provider"] for by_m in choice.results.values() for r in by_m.values()}
            shapes.append(Shape(title, *choice.table(), sorted(names), rest))
        else:
            ranges = "; ".join(_over_all_m(choice, dtype) for dtype in choice.results)
            shapes.append(Shape(title, [], [], [], [f"{ranges}.", *rest]))
    baselines = {choice.baseline for choice in shown}
    baseline = baselines.pop() if len(baselines) == 1 else "the first dtype"
    return Digest(shapes, common, len(choices) - len(shown), baseline)


def _over_all_m(choice: DtypeChoice, dtype: str) -> str:
    """Its fastest providers in order of M, and the range of its gains or else of its times."""
    sizes = sorted(choice.results[dtype])
    rows = [choice.results[dtype][m].ranking[0] for m in sizes]
    gains = sorted(gain for m in sizes if dtype != choice.baseline and (gain := choice.gain(dtype, m)))
    times = sorted(row["latency_us"] for row in rows)
    figures = [f"{gain:.2f}" for gain in gains] or list(map(time_text, times))
    span = "-".join(dict.fromkeys((figures[0], figures[-1]))) + ("x" if gains else " us")
    providers = ", ".join(dict.fromkeys(row["provider"] for row in rows))
    return f"{dtype} {'*' * any(row['flags'] for row in rows)}{span} ({providers})"
