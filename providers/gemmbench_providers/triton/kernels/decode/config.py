"""The decode kernel's keys, constraints and configs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gemmbench import Device, Problem
from gemmbench_providers.common.config import with_decode_epilogue
from gemmbench_providers.common.cost import Terms
from gemmbench_providers.common.elements import unswappable
from gemmbench_providers.common.schedule import DECODE_ROWS
from gemmbench_providers.common.terms import Grid, loading
from gemmbench_providers.triton.config import (
    SplitKConfig,
    line_of_k,
    needs_tma,
    next_power_of_2,
    uses_tensor_cores,
)


@dataclass(frozen=True)
class DecodeConfig(SplitKConfig):
    kernel = "decode"

    swap: bool = True
    """Compute the transpose."""
    tma: bool = False

    @property
    def swapped(self) -> bool:
        return self.swap

    @classmethod
    def fused_problem(cls, problem: Problem) -> Problem:
        return with_decode_epilogue(problem)

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if reason := super().invalid(problem, device) or self._batched_or_grouped(problem):
            return reason
        if problem.m > self.block_m:
            return "the decode kernel needs M <= block_m"
        if reason := unswappable(problem):
            return reason
        if (problem.n + self.block_n) * self.block_m * self.split_k >= 2**31:
            return "the output is too large for the decode kernel's 32-bit offsets"
        if self.tma and problem.activation == "swiglu":
            return "with swiglu a tile's columns alternate, which TMA cannot load"
        return needs_tma(problem, device, output=False) if self.tma else None

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return uses_tensor_cores(problem) and problem.m <= DECODE_ROWS

    @classmethod
    def space(cls, problem: Problem, device: Device) -> Iterator[Self]:
        """A full 64 rows need no swap, and unswapped a thread scales two rows in place of sixteen columns."""
        rows, line = next_power_of_2(problem.m), line_of_k(problem)
        for width, depth, stages, tma in itertools.product(
            (64, 128), (line, 2 * line), (4, 5, 6), (False, True)
        ):
            config = cls(rows, width, depth, num_stages=stages, swap=rows < 64, tma=tma)
            yield from list(config.splits(problem, device)) or [config]

    def grid(self, problem: Problem, device: Device) -> Grid:
        return super().grid(problem, device)._replace(missing_rows=self.tma * (self.block_m - problem.m))

    def terms(self, problem: Problem, device: Device) -> Terms:
        terms = super().terms(problem, device)
        if problem.recipe.a != problem.recipe.b:  # the weights are widened on their way
            terms["unpack.fp8"] = terms["load.b"]
        return terms | loading(terms, by_tma=self.tma)
