"""The tiled kernel's keys, constraints and configs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.triton.config import SplitKConfig, line_of_k, next_power_of_2, uses_tensor_cores


@dataclass(frozen=True)
class TiledConfig(SplitKConfig):
    kernel = "tiled"
    fallback = True

    group_m: int = 8

    def invalid(self, problem: Problem, device: Device) -> str | None:
        return super().invalid(problem, device) or self.not_positive("group_m")

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return True

    @classmethod
    def space(cls, problem: Problem, device: Device) -> Iterator[Self]:
        rows = cdiv(2 * problem.m, problem.groups.count) if problem.groups else problem.m
        tallest, widest = min(128, next_power_of_2(rows)), min(256, next_power_of_2(problem.n))
        depth, depths = line_of_k(problem), (3, 4) if uses_tensor_cores(problem) else (2, 3)
        heights = dict.fromkeys((tallest, max(16, tallest // 2)))
        widths = (width for width in (min(32, widest), 64, 128, 256) if width <= widest)
        for block_m, block_n, warps, stages in itertools.product(heights, widths, (4, 8), depths):
            if warps == 4 or block_m * block_n >= 128 * 128:
                yield from cls(block_m, block_n, depth, warps, num_stages=stages).splits(problem, device)
