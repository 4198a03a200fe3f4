"""What an importer has found so far, and what it had to leave out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gemmbench.core.errors import InputError
from gemmbench.core.problem import Problem

MAX_DISTINCT = 10_000
_MOST_NOTES = 50


class LeftOut(Exception):
    """A call that gemmbench cannot express. The message says what about it."""


class Call(NamedTuple):
    problem: Problem
    label: str = ""
    tokens: int | None = None
    dtypes: tuple[str, ...] = ()
    """Alternatives to the problem's dtype, itself included, each with its own total."""
    notes: tuple[str, ...] = ()
    """What was dropped from it, such as a bias."""
    others: tuple[tuple[str, Any], ...] = ()
    """The fields that only its alternatives have, such as quantize."""

    @classmethod
    def of_alternatives(cls, problems: Sequence[Problem], label: str, tokens: int) -> "Call":
        """The same call in each of one or more dtypes."""
        first, *rest = problems
        others = {
            name: value for p in rest for name, value in p.unusual.items() if not first.recipe.has(name)
        }
        dtypes = tuple(problem.dtype for problem in problems) if rest else ()
        return cls(first, label, tokens, dtypes, others=tuple(others.items()))

    def noting(self, note: str, applies: bool = True) -> "Call":
        return self._replace(notes=(*self.notes, note)) if applies else self


@dataclass
class ImportedCalls:
    counts: Counter[Call] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    _tallies: Counter[str] = field(default_factory=Counter)

    def add(self, call: Call, count: int = 1) -> None:
        self.counts[call._replace(notes=())] += count
        if len(self.counts) > MAX_DISTINCT:
            raise InputError(
                f"more than the limit of {MAX_DISTINCT:,} distinct problems; import a shorter part"
            )
        for note in call.notes:
            self.tally(note, count)

    def tally(self, note: str, count: int = 1) -> None:
        """A note that may come up many times."""
        self._tallies[
            note if note in self._tallies or len(self._tallies) < _MOST_NOTES else "other remarks"
        ] += count

    def drop_counts(self, program: str) -> None:
        """For a log that has a shape as often as it was tuned or looked up, and not as often as it ran."""
        self.counts = Counter(dict.fromkeys(self.counts, 1))
        self.notes.append(f"{program} does not count calls, so the counts are not those of a model step")

    def warnings(self) -> list[str]:
        tallied = [f"{note} ({count:,} call{'s' * (count > 1)})" for note, count in self._tallies.items()]
        return [*dict.fromkeys(self.notes), *tallied]
