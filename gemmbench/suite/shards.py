"""Cut a suite into shards of about equal cost. It depends on the suite alone, so every machine cuts alike."""

import heapq
import re
from collections.abc import Sequence
from typing import NamedTuple

from gemmbench.core.errors import InputError
from gemmbench.suite.model import Case

_MOST_SHARDS = 10_000


class Shard(NamedTuple):
    number: int
    """From 1."""
    of: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]) <= _MOST_SHARDS:
            raise InputError(
                f"--shard takes I/N, with I from 1 to N and N up to {_MOST_SHARDS:,}, not {text!r}"
            )
        return cls(int(found[1]), int(found[2]))

    def select(self, cases: Sequence[Case]) -> set[int]:
        """The indices of its cases: the costliest left always goes to the lightest shard."""
        loads, chosen = [(0, number) for number in range(1, self.of + 1)], set()
        for index in sorted(range(len(cases)), key=lambda index: -cost(cases[index])):
            load, number = heapq.heappop(loads)
            heapq.heappush(loads, (load + cost(cases[index]), number))
            if number == self.number:
                chosen.add(index)
        return chosen


def cost(case: Case) -> int:
    """Roughly microseconds on a data-centre GPU: a fixed part for each row, and some hundred calls."""
    problem = case.problem
    rows = len(case.providers or range(4)) + sum(len(configs) - 1 for configs in case.configs.values())
    return rows * (150_000 + 100 * max(problem.flops // 500_000_000, problem.bytes_moved // 3_000_000))
