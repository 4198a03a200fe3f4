"""The persistent kernel's keys, constraints and configs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gemmbench import ELEMENTS, Device, Problem
from gemmbench_providers.common.schedule import DECODE_ROWS
from gemmbench_providers.common.terms import Grid
from gemmbench_providers.triton.config import PipelinedConfig, line_of_k, needs_tma, uses_tensor_cores


@dataclass(frozen=True)
class PersistentConfig(PipelinedConfig):
    kernel = "persistent"
    fallback = True

    ctas_per_sm: int = 1
    group_m: int = 8

    def programs(self, problem: Problem, device: Device) -> int:
        return min(self.tiles(problem), self.ctas_per_sm * device.sm_count)

    def shared_bytes(self, problem: Problem, device: Device) -> int:
        """It also stages half an output tile, or on Blackwell both halves."""
        output = self.block_m * self.block_n * ELEMENTS[problem.out_dtype].bits // 8
        return self.pipeline_bytes(problem, device) + (output if device.capability >= 100 else output // 2)

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if reason := (
            super().invalid(problem, device)
            or self.not_positive("ctas_per_sm", "group_m")
            or self._batched_or_grouped(problem)
        ):
            return reason
        if problem.accumulate:
            return "the persistent kernel cannot accumulate"
        if self.block_n * ELEMENTS[problem.out_dtype].bits < 8 * 32:
            return "the persistent kernel needs at least 32 bytes in a tile's row"
        return needs_tma(problem, device, output=True)

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        if not uses_tensor_cores(problem) or problem.m <= DECODE_ROWS or device.capability < 90:
            return False
        # wgmma can transpose only 16-bit operands.
        return problem.layout == "nt" or problem.recipe.b_format.bits == 16

    @classmethod
    def space(cls, problem: Problem, device: Device) -> Iterator[Self]:
        """Scaled types wait for each wgmma, so two small programs on an SM may beat one large."""
        for rows, width, warps, ctas in (
            (128, 128, 4, 1),
            (128, 128, 8, 1),
            (128, 256, 8, 1),
            (64, 128, 4, 2),
        ):
            config = cls(rows, width, line_of_k(problem), warps, ctas, num_stages=6 - ctas).fitted(
                problem, device
            )
            if warps == 8 or config.resident(problem, device):
                yield config

    def grid(self, problem: Problem, device: Device) -> Grid:
        return super().grid(problem, device)._replace(resident=self.ctas_per_sm)
