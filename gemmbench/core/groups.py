"""How the rows of a grouped (mixture-of-experts) GEMM are shared among experts and laid out."""

import itertools
import random
from dataclasses import dataclass

from gemmbench.core.errors import InputError, unknown
from gemmbench.core.routing import typical_routing

GROUP_KINDS = ("contiguous", "masked", "packed")
GROUP_ALIGNMENT = 128
MAX_GROUPS = 4096
_DRAWS = 15
_MOST_SCORES = 2**17


def _aligned(rows: int) -> int:
    return -(-rows // GROUP_ALIGNMENT) * GROUP_ALIGNMENT


@dataclass(frozen=True)
class Groups:
    """Group g multiplies `rows[g]` rows of A, from row `starts[g]` on, by its own B.

    contiguous: each group starts at the next multiple of 128 rows.
    masked: every group has the same room, a multiple of 128 rows.
    packed: each group starts where the last one ends.
    """

    rows: tuple[int, ...]
    kind: str = "contiguous"

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", tuple(self.rows))
        if self.kind not in GROUP_KINDS:
            raise InputError(unknown("kind of groups", self.kind, GROUP_KINDS))
        _check_count(len(self.rows))
        if min(self.rows) < 0 or not any(self.rows):
            raise InputError("groups need at least one row in all, and no negative row count")

    @classmethod
    def spread(cls, m: int, count: int, kind: str = "contiguous", skewed: bool = False) -> "Groups":
        """Share `m` rows evenly, or by Zipf's law (shares of 1, 1/2, 1/3, ...) in a fixed shuffle."""
        _check_count(count)
        weights = [10**9 // (rank + 1) if skewed else 1 for rank in range(count)]
        total = sum(weights)
        rows = [m * weight // total for weight in weights]
        for group in range(m - sum(rows)):
            rows[group] += 1
        if skewed:
            draw = random.Random(count).random  # the one method whose sequence Python keeps stable
            rows.sort(key=lambda _: draw())
        return cls(tuple(rows), kind)

    @classmethod
    def routed(cls, tokens: int, experts: int, top_k: int, gpus: int = 1) -> "Groups":
        """Each token goes to `top_k` different experts, by a seeded, uniform draw.

        Where several GPUs share the experts, a step waits for the busiest, so the groups are that one's.
        One draw stands for every layer, so it is the median of several, by the experts in use.
        """
        import numpy as np

        _check_count(experts)
        if top_k > experts:
            raise InputError(f"each token cannot go to {top_k} of {experts} experts")
        if tokens * experts > _MOST_SCORES:  # with so many tokens, repeats within one hardly show
            generator = np.random.RandomState(0)  # the one whose sequence numpy keeps stable
            draws = generator.multinomial(tokens * top_k, [1 / experts] * experts, _DRAWS)
        else:
            chosen = typical_routing(_DRAWS * tokens, experts, top_k, "uniform").reshape(_DRAWS, -1)
            draws = np.array([np.bincount(draw, minlength=experts) for draw in chosen])
        busiest = (max(rows.reshape(gpus, -1).tolist(), key=_load) for rows in draws)
        return cls(tuple(sorted(busiest, key=_load)[_DRAWS // 2]))

    @classmethod
    def parse(cls, text: str) -> "Groups":
        """The inverse of `str`: `masked:4*64+3` is four groups of 64 rows and one of 3."""
        kind, _, runs = text.partition(":")
        rows: list[int] = []
        for run in runs.split("+"):
            times, _, size = run.strip().rpartition("*")
            if not (size.isdecimal() and (times or "1").isdecimal()):
                raise InputError(f"cannot read groups {text!r}; write them like 'contiguous:128+2*65'")
            _check_count(len(rows) + int(times or 1))
            rows += [int(size)] * int(times or 1)
        return cls(tuple(rows), kind.strip())

    def __str__(self) -> str:
        runs = ((len(list(same)), size) for size, same in itertools.groupby(self.rows))
        return f"{self.kind}:" + "+".join(f"{n}*{size}" if n > 1 else str(size) for n, size in runs)

    @property
    def count(self) -> int:
        return len(self.rows)

    @property
    def room(self) -> tuple[int, ...]:
        """The rows set aside for each group, padding included."""
        if self.kind == "masked":
            return (_aligned(max(self.rows)),) * self.count
        return self.rows if self.kind == "packed" else tuple(map(_aligned, self.rows))

    @property
    def starts(self) -> tuple[int, ...]:
        return tuple(itertools.accumulate(self.room[:-1], initial=0))


def _load(rows: list[int]) -> tuple[int, int]:
    return sum(map(bool, rows)), sum(rows)


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_GROUPS:
        raise InputError(f"the number of groups must be from 1 to {MAX_GROUPS}, not {count}")
