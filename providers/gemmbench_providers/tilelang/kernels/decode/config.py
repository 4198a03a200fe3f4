"""The decode kernel's keys, constraints and configs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.common.config import with_decode_epilogue
from gemmbench_providers.common.elements import unswappable
from gemmbench_providers.common.schedule import DECODE_ROWS, splits
from gemmbench_providers.common.terms import Grid
from gemmbench_providers.tilelang.config import PipelinedConfig, line_of_k


@dataclass(frozen=True)
class DecodeConfig(PipelinedConfig):
    kernel = "decode"

    split_k: int = 1

    @property
    def swapped(self) -> bool:
        return True

    @classmethod
    def fused_problem(cls, problem: Problem) -> Problem:
        return with_decode_epilogue(problem)

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if reason := super().invalid(problem, device) or self.not_positive("split_k"):
            return reason
        if problem.m > self.block_m or problem.recipe.a != problem.recipe.b:
            return "the decode kernel needs M <= block_m, and like operand types"
        if reason := unswappable(problem):
            return reason
        if self.block_n % (self.threads // 2):
            return "the decode kernel needs 64 columns for each 128 threads"
        return None

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return not problem.sparse and problem.m <= DECODE_ROWS

    @classmethod
    def space(cls, problem: Problem, device: Device) -> Iterator[Self]:
        """From 16 rows up, only multiples of 16 make a single MMA. A split's parts must all find room."""
        rows, line = 8 if problem.m <= 8 else cdiv(problem.m, 16) * 16, line_of_k(problem)
        pipelines = (line, 6, False), (2 * line, 4, False), (line, 4, True), (line, 5, True)
        for depth, stages, specialize in pipelines:
            config = cls(rows, 64, depth, num_stages=stages, specialize=specialize).fitted(problem, device)
            blocks = min(config.resident(problem, device), 3) * device.sm_count
            for parts in splits(min(blocks // config.tiles(problem), problem.k // depth // 2, 16)):
                yield replace(config, split_k=parts)

    def grid(self, problem: Problem, device: Device) -> Grid:
        return super().grid(problem, device)._replace(parts=self.split_k)
