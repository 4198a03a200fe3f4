"""The tiled kernel's keys, constraints and configs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.common.cost import Terms
from gemmbench_providers.triton.config import SplitKConfig, line_of_k, next_power_of_2, uses_tensor_cores


@dataclass(frozen=True)
class TiledConfig(SplitKConfig):
    kernel = "tiled"
    fallback = True

    group_m: int = 8

    def invalid(self, problem: Problem, device: Device) -> str | None:
        return super().invalid(problem, device) or self.not_positive("group_m")

    def terms(self, problem: Problem, device: Device) -> Terms:
        """Triton loads one element at a time, and not ahead, unless a row's length is a multiple of 16."""
        terms = super().terms(problem, device)
        lengths = {
            "a": problem.k if problem.layout[0] == "n" else problem.m,
            "b": problem.n if problem.layout[1] == "n" else problem.k,
        }
        if scalar := [terms[f"load.{side}"] for side, length in lengths.items() if length % 16]:
            terms["between.scalar_loads"] = sum(scalar)
            terms["between.waits"] = terms["latency.stages"] * max(1, self.num_stages - 1)
        return terms

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return True

    @classmethod
    def space(cls, problem: Problem, device: Device) -> Iterator[Self]:
        """Without tensor cores the operands are in registers too, which leaves none for the widest tiles."""
        rows = cdiv(2 * problem.m, problem.groups.count) if problem.groups else problem.m
        tallest = min(128, next_power_of_2(rows))
        widest = min(256 if uses_tensor_cores(problem) else 128, next_power_of_2(problem.n))
        depth, depths = line_of_k(problem), (3, 4) if uses_tensor_cores(problem) else (2, 3)
        heights = dict.fromkeys((tallest, max(16, tallest // 2)))
        widths = (width for width in (min(32, widest), 64, 128, 256) if width <= widest)
        for block_m, block_n, warps, stages in itertools.product(heights, widths, (4, 8), depths):
            if warps == 4 or block_m * block_n >= 128 * 128:
                yield from cls(block_m, block_n, depth, warps, num_stages=stages).splits(problem, device)
