"""The specialized dequant kernel's keys, constraints and heuristic."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.common.cost import TUNED_TILINGS, expected_tile_rows, memory_us, overlapped
from gemmbench_providers.common.schedule import BAND_ROWS, MMA_M, MOST_STAGES, too_many_tiles
from gemmbench_providers.common.weights import scale_word_depth
from gemmbench_providers.triton.config import WarpSpecializedConfig, next_power_of_2

_STEP = 128
_TALLEST = {64: 256, 128: 256, 192: 128, 256: 64}
"""For each width, the most rows whose sums fit in the registers."""
_TALLEST_SPLIT = 128
_PARTS = (1, 2, 4, 8)
_MOST_PARTS = 16


@dataclass(frozen=True)
class SpecializedDequantConfig(WarpSpecializedConfig):
    kernel = "specialized_dequant"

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
    def leads(cls, problem: Problem, device: Device) -> bool:
        """With few rows the dequant kernel starts sooner. This one's faster loop needs many steps to win."""
        if problem.groups:
            return problem.m > 16 * problem.groups.count
        return problem.m > 16 or problem.n * problem.k > 64 * MMA_M * _STEP * device.sm_count

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        return next(iter(cls.by_cost(problem, device)), cls(16, MMA_M, _STEP))

    @classmethod
    def by_cost(cls, problem: Problem, device: Device) -> list[Self]:
        options = (
            cls(rows, width, _STEP, group_m=BAND_ROWS // rows, tail_pieces=parts)
            for rows, width, parts in itertools.product((16, 32, 64, 128, 256), _TALLEST, _PARTS)
            if rows <= next_power_of_2(problem.m)
        )
        valid = dict.fromkeys(
            replace(config, tail_pieces=config.schedule(problem, device).parts)
            for config in options
            if not config.invalid(problem, device)
        )
        ranked = sorted(valid, key=lambda config: config._estimate_us(problem, device))
        return [config.fitted(problem, device) for config in ranked[:TUNED_TILINGS]]

    def _estimate_us(self, problem: Problem, device: Device) -> float:
        """A fit to some 1200 timings of int4 on an H200, over 7 weight shapes. It is good to about 9%."""
        rows, steps, schedule = self.block_m, cdiv(problem.k, _STEP), self.schedule(problem, device)
        unpacking = 0.165 if rows == 16 else 0.188
        step = overlapped(self.consumers * 0.00227 * rows, self.consumers * unpacking, 0.279 + 0.00134 * rows)
        size = rows * self.block_n / 128**2
        waves: float = cdiv(schedule.whole_tiles, device.sm_count)
        if problem.groups:  # the SMs end at different times
            waves = expected_tile_rows(problem, rows) * cdiv(problem.n, self.block_n) / device.sm_count + 0.5
        work, reduction = waves * (steps * step + 2.3 * size), 0.0
        if schedule.split_tiles:
            work += cdiv(steps, schedule.parts) * step
            reduction = 1.47 + (2.3 + 0.51 * schedule.parts) * size
        return 2 + overlapped(work, memory_us(problem.input_bytes, device)) + reduction

    def tuning_candidates(self, problem: Problem, device: Device) -> Iterator[Self]:
        yield from self.by_cost(problem, device)

    def fitted(self, problem: Problem, device: Device) -> Self:
        depths = (replace(self, num_stages=stages) for stages in range(MOST_STAGES, 2, -1))
        return next((config for config in depths if config.fits(problem, device)), self)
