"""The specialized dequant kernel's keys, constraints and configs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from gemmbench import Device, Problem
from gemmbench_providers.common.cost import Terms
from gemmbench_providers.common.schedule import BAND_ROWS, MMA_M, MOST_STAGES, SplitKMode, too_many_tiles
from gemmbench_providers.common.terms import Grid, unpacking
from gemmbench_providers.common.weights import scale_word_depth
from gemmbench_providers.triton.config import WarpSpecializedConfig, next_power_of_2

_STEP = 128
_TALLEST = {64: 256, 128: 256, 192: 128, 256: 64}
"""For each width, the most rows whose sums fit in the registers."""
_TALLEST_SPLIT = 128
_MOST_PARTS = 16


@dataclass(frozen=True)
class SpecializedDequantConfig(WarpSpecializedConfig):
    kernel = "specialized_dequant"

    @property
    def swapped(self) -> bool:
        return True

    @classmethod
    def fused_problem(cls, problem: Problem) -> Problem:
        return problem

    @property
    def consumers(self) -> int:
        return self.block_n // MMA_M

    def fits(self, problem: Problem, device: Device) -> bool:
        scales = 4 * self.block_n * self.block_k // scale_word_depth(problem)
        return self.num_stages * (self.stage_bytes(problem) + scales) <= device.shared_memory - 1024

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if problem.recipe.b_format.bits != 4:
            return "the specialized_dequant kernel takes only 4-bit weights"
        if device.capability != 90:
            return "the specialized_dequant kernel needs sm_90"
        if reason := self.not_one_nt_product(problem):
            return reason
        if problem.n % 2:
            return f"the specialized_dequant kernel needs an even N, not {problem.n}"
        if self.block_k != _STEP or self.block_n not in _TALLEST:
            return f"block_k must be {_STEP}, and block_n 64, 128, 192 or 256"
        if not 1 <= self.tail_pieces <= _MOST_PARTS:
            return f"tail_pieces must be from 1 to {_MOST_PARTS}"
        if self.tail_pieces > 1 and self.block_m > _TALLEST_SPLIT:
            return f"only a tile of up to {_TALLEST_SPLIT} rows has the registers to add up parts"
        if self.num_stages < 2:
            return "num_stages must be at least 2"
        return (
            self._not_power_of_2("block_m", 16, _TALLEST[self.block_n])
            or self.not_positive("group_m")
            or too_many_tiles(problem, self.block_m, self.block_n, self.block_k)
            or self.too_large(problem, device)
        )

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return problem.recipe.b_format.bits == 4

    @classmethod
    def space(cls, problem: Problem, device: Device) -> Iterator[Self]:
        for rows, (width, tallest) in itertools.product((16, 32, 64, 128, 256), _TALLEST.items()):
            if rows <= min(tallest, next_power_of_2(problem.m)):
                tile = cls(rows, width, _STEP, group_m=BAND_ROWS // rows)
                yield from tile.splits(problem, device, _MOST_PARTS if rows <= _TALLEST_SPLIT else 1)

    def grid(self, problem: Problem, device: Device) -> Grid:
        grid = Grid(self.height, self.breadth, self.block_k, self.num_stages, self.consumers, self.swapped)
        grid = grid._replace(missing_rows=0 if problem.groups else -problem.m % self.block_m)
        return grid.scheduled(self.schedule(problem, device), SplitKMode.LAST_ARRIVER)

    def terms(self, problem: Problem, device: Device) -> Terms:
        terms = super().terms(problem, device)
        return terms | unpacking(problem, self.grid(problem, device), terms)

    def fitted(self, problem: Problem, device: Device) -> Self:
        depths = (replace(self, num_stages=stages) for stages in range(MOST_STAGES, 2, -1))
        return next((config for config in depths if config.fits(problem, device)), self)
