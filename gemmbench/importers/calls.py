"""A call as an importer finds it, and all that it has found so far or had to leave out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gemmbench.core.dtypes import DTYPES
from gemmbench.core.errors import InputError
from gemmbench.core.problem import Problem

MAX_DISTINCT = 10_000
PADDED = "a leading dimension was padded, and is measured without the padding"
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
    step_dtypes: tuple[str, ...] = ()
    """If any, it belongs only to these alternatives' steps."""

    @classmethod
    def of_alternatives(cls, problems: Sequence[Problem], label: str, tokens: int | None) -> "Call":
        """The same call in each of one or more dtypes."""
        first, *rest = problems
        others = {
            name: value for p in rest for name, value in p.unusual.items() if not first.recipe.has(name)
        }
        dtypes = tuple(problem.dtype for problem in problems) if rest else ()
        return cls(first, label, tokens, dtypes, others=tuple(others.items()))

    def noting(self, note: str, applies: bool = True) -> "Call":
        return self._replace(notes=(*self.notes, note)) if applies else self


def dtype_of(a: str, b: str, scaling: str = "tensor", tf32: bool = False) -> str:
    """`a` and `b` are element names; `scaling` matters only to fp8."""
    if (a, b) == ("fp32", "fp32"):
        return "tf32" if tf32 else "fp32"
    for name, recipe in DTYPES.items():
        if (recipe.a, recipe.b) == (a, b) and recipe.a_scaling == recipe.b_scaling in ("none", scaling):
            return name
    raise LeftOut(
        f"unknown dtype {a[:30]} x {b[:30]}" + (f" with {scaling} scales" if scaling != "tensor" else "")
    )


def row_major(
    m: int, n: int, k: int, dtype: str, out: str, bias: bool = False, fast_accum: bool = False, **fields: Any
) -> Call:
    """`fields` are the problem's others, such as its layout. Only some dtypes heed `fast_accum`."""
    if 0 in (m, n, k, fields.get("batch")):
        raise LeftOut("an empty matrix")
    if out and out not in DTYPES[dtype].outputs:
        raise LeftOut(f"unknown dtype: {dtype} to {out[:30]}")
    problem = Problem(
        m, n, k, dtype, out, fast_accum=fast_accum and DTYPES[dtype].has("fast_accum"), **fields
    )
    return Call(problem).noting("the bias or activation was left out", bias)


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

    def warnings(self) -> list[str]:
        tallied = [f"{note} ({count:,} call{'s' * (count > 1)})" for note, count in self._tallies.items()]
        return [*dict.fromkeys(self.notes), *tallied]
