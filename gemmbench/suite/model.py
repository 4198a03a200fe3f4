"""An expanded suite."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gemmbench.core.dtypes import canonical_dtype
from gemmbench.core.errors import InputError
from gemmbench.core.problem import Problem
from gemmbench.core.provider import Config, ConfigValue
from gemmbench.suite import filters
from gemmbench.suite.steps import ModelStep

MAX_PINNED_ROWS = 200_000

Pins = Mapping[str, Sequence[Config]]
"""For a provider's name, the partial configs to measure: one row each."""

Sweep = Mapping[str, ConfigValue | Sequence[ConfigValue]]


def filter_terms(terms: str | Sequence[str]) -> Sequence[str]:
    return [terms] if isinstance(terms, str) else terms


def _choices(sweep: Sweep) -> list[Sequence[ConfigValue]]:
    return [[value] if isinstance(value, str | int | float) else value for value in sweep.values()]


def sweep_size(sweep: Sweep) -> int:
    return math.prod(map(len, _choices(sweep)))


def expand_sweep(sweep: Sweep) -> list[Config]:
    """Lists expand to their product."""
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*_choices(sweep))]


@dataclass(frozen=True)
class Case:
    """A problem, as a suite lists it."""

    problem: Problem
    suite: str = "custom"
    label: str = ""
    count: int = 1
    """Calls per model step."""
    providers: tuple[str, ...] | None = None
    """None means every installed provider."""
    configs: Pins = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.label} {self.problem}".strip()

    def columns(self) -> dict[str, Any]:
        """The problem columns, `label` to `count`."""
        return {"label": self.label, **self.problem.to_dict(), "count": self.count}

    def to_dict(self) -> dict[str, Any]:
        configs = {name: [dict(pins) for pins in configs] for name, configs in self.configs.items()}
        providers = None if self.providers is None else list(self.providers)
        return {"suite": self.suite, **self.columns(), "providers": providers, "configs": configs}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Case":
        providers = None if data["providers"] is None else tuple(data["providers"])
        return cls(
            Problem.from_dict(data), data["suite"], data["label"], data["count"], providers, data["configs"]
        )

    def matches(self, term: str) -> bool:
        """A term about a column, or text found in the label and description."""
        if (found := filters.matches(term, {"suite": self.suite, **self.columns()})) is not None:
            return found
        return term.lower() in str(self).lower() or canonical_dtype(term) == self.problem.dtype


@dataclass(frozen=True)
class Suite:
    name: str
    cases: tuple[Case, ...]
    steps: tuple[ModelStep, ...] = ()
    """Empty unless the suite has counts. A filter leaves them whole, so that a partial total shows."""
    nearby: bool = False
    """Whether `--nearby` has added its padded cases, if it found any."""

    @classmethod
    def of(cls, problems: Iterable[Problem], name: str = "custom") -> "Suite":
        return cls(name, tuple(Case(problem, name) for problem in dict.fromkeys(problems)))

    @classmethod
    def join(cls, suites: Sequence["Suite"]) -> "Suite":
        names = [suite.name for suite in suites]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"two suites are named {repeated!r}; their rows could not be told apart")
        return cls(
            "+".join(names),
            tuple(case for suite in suites for case in suite.cases),
            tuple(step for suite in suites for step in suite.steps),
        )

    def to_dict(self) -> dict[str, Any]:
        index = {(case.suite, case.label, case.problem): number for number, case in enumerate(self.cases)}
        steps = [
            {
                "title": step.title,
                "layers": len(step.calls),
                "calls": [[index[key], n] for key, n in step.calls if key in index],
            }
            for step in self.steps
        ]
        cases = [case.to_dict() for case in self.cases]
        stored = {"name": self.name, "cases": cases, "steps": [step for step in steps if step["calls"]]}
        return stored | ({"nearby": True} if self.nearby else {})

    def filtered(self, terms: str | Sequence[str]) -> "Suite":
        """The cases that match every term."""
        terms = filter_terms(terms)
        cases = tuple(case for case in self.cases if all([case.matches(term) for term in terms]))
        if not cases:
            raise InputError(f"no problem of {self.name} matches the filter {' and '.join(terms)!r}")
        return replace(self, cases=cases)

    def pinned(self, sweeps: Mapping[str, Sweep]) -> "Suite":
        """With these providers' pinned configs replaced in every case."""
        rows = len(self.cases) * sum(map(sweep_size, sweeps.values()))
        if rows > MAX_PINNED_ROWS:
            raise InputError(
                f"--config expands to {rows:,} rows, more than the limit of {MAX_PINNED_ROWS:,}; "
                "sweep fewer values, or narrow the suite with --filter"
            )
        pins = {name: expand_sweep(sweep) for name, sweep in sweeps.items()}
        return replace(
            self, cases=tuple(replace(case, configs={**case.configs, **pins}) for case in self.cases)
        )
