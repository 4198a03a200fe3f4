"""Which problems of a suite with counts add up to one step of a model."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gemmbench.core.problem import Problem

CaseKey = tuple[str, str, Problem]
"""Suite, label and problem."""

Variant = tuple[tuple[str, str], ...]
"""A value of each key, such as dtypes, for which an entry lists alternatives."""

GRADIENTS = ("_dgrad", "_wgrad")
"""How the labels of backward GEMMs end."""

_MOST_VARIANTS = 64


@dataclass(frozen=True)
class ModelStep:
    title: str
    calls: tuple[tuple[CaseKey, int], ...]


class Use(NamedTuple):
    """One expansion of one entry of a suite."""

    entry: int
    key: CaseKey
    calls: int
    tokens: int | None
    variant: Variant
    step_dtypes: Sequence[str] = ()
    """If any, it belongs only to these dtypes' steps."""


def model_steps(uses: Sequence[Use]) -> tuple[ModelStep, ...]:
    """One step for each token count and each choice among alternatives."""
    if all(use.tokens is None for use in uses) and _same_layers_at_every_m(uses):
        uses = [use._replace(tokens=use.key[2].m) for use in uses]
    by_tokens: dict[int | None, list[Use]] = {}
    axes: dict[str, dict[str, None]] = {}
    for use in uses:
        by_tokens.setdefault(use.tokens, []).append(use)
        for axis, value in (*use.variant, *(("dtype", dtype) for dtype in use.step_dtypes)):
            axes.setdefault(axis, {})[value] = None
    always = by_tokens.pop(None, [])  # a layer without a token count is part of every step
    steps = []
    for choice in itertools.islice(itertools.product(*axes.values()), _MOST_VARIANTS):
        chosen = set(zip(axes, choice, strict=True))
        for tokens, own in by_tokens.items() or [(None, [])]:
            due = [u for u in own + always if not u.step_dtypes or dict(chosen)["dtype"] in u.step_dtypes]
            members = [use for use in due if chosen.issuperset(use.variant)]
            if {use.entry for use in members} == {use.entry for use in due}:
                calls: Counter[CaseKey] = Counter()
                for use in members:
                    calls[use.key] += use.calls
                title = f"{tokens} token{'s' * (tokens > 1)}" if tokens else "all calls"
                steps.append(
                    ModelStep(", ".join([f"{uses[0].key[0]}: {title}", *choice]), tuple(calls.items()))
                )
    return tuple(steps)


def split_title(title: str, suite: str) -> tuple[int | None, list[str]]:
    """A step's token count and its choices, which a run folder has only in the title."""
    size, *choices = title.removeprefix(f"{suite}: ").split(", ")
    number = size.partition(" ")[0]
    return int(number) if number.isdecimal() else None, choices


def _same_layers_at_every_m(uses: Sequence[Use]) -> bool:
    layers: dict[int, set[tuple[str, int, int]]] = {}
    for use in uses:
        _, label, problem = use.key
        layers.setdefault(problem.m, set()).add((label, problem.n, problem.k))
    return len({frozenset(found) for found in layers.values()}) == 1
