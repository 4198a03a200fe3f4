"""What `check` found, and what its failures have in common."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gemmbench.core.problem import Problem
from gemmbench.plugins.specs import ProviderInfo
from gemmbench.store.frames import Frame, to_frame
from gemmbench.store.table import FAILURES, Row

_FEWEST_OF_EACH = 2


class Sanitized(NamedTuple):
    tool: str
    clean: bool
    output: str


@dataclass
class Verdicts:
    provider: ProviderInfo
    device: str
    rows: list[Row]
    log: str
    """The worker's."""
    picture: Path | None = None
    """If one was drawn."""
    sanitized: Sanitized | None = None

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.rows if row["status"] in FAILURES]

    @property
    def right(self) -> list[Row]:
        return [row for row in self.rows if row["status"] == "ok"]

    @property
    def kinds(self) -> list[list[Row]]:
        """Failures whose words differ only in their figures are of one kind."""
        kinds = defaultdict(list)
        for row in self.failed:
            words = " ".join([row["status"], *(row["findings"][:1] or [row["reason"]])])
            kinds[re.sub(r"-?\d[\d,.e+-]*((,| or)? \d+,?)*", "", words)].append(row)
        return list(kinds.values())

    @property
    def failed_configs(self) -> Counter[str]:
        """How often each config failed on a problem that another config got right."""
        solved = {Problem.from_dict(row) for row in self.right}
        return Counter(
            row["config"] for row in self.failed if row["config"] and Problem.from_dict(row) in solved
        )

    @property
    def trait(self) -> str | None:
        return separating_trait(*(list(map(Problem.from_dict, rows)) for rows in (self.failed, self.right)))

    def frame(self) -> Frame:
        return to_frame(self.rows, sanitizer=self.sanitized)


def separating_trait(failed: Sequence[Problem], right: Sequence[Problem]) -> str | None:
    if min(len(failed), len(right)) < _FEWEST_OF_EACH:
        return None

    def separates(has: Callable[..., object], *values: object) -> bool:
        return all(has(p, *values) for p in failed) and not any(has(p, *values) for p in right)

    if separates(lambda problem: problem.dtype == failed[0].dtype):
        return f"the dtype {failed[0].dtype}"
    for side, (name, layout) in enumerate(zip("AB", failed[0].layout, strict=True)):
        if separates(lambda problem, side, layout: problem.layout[side] == layout, side, layout):
            return f"a {'row' if layout == 'n' else 'column'}-major {name}"
    for sides, named in {"k": "a K", "m": "an M", "n": "an N", "mn": "an M or N"}.items():
        if tiles := [2**power for power in range(1, 9) if separates(_has_partial_tile, sides, 2**power)]:
            size = f"the tile (any from {tiles[0]} to {tiles[-1]})" if tiles[1:] else tiles[0]
            return f"{named} that is not a multiple of {size}"
    return None


def _has_partial_tile(problem: Problem, sides: str, tile: int) -> bool:
    return any(getattr(problem, side) % tile for side in sides)
