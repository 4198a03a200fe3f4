"""The persistent kernel's keys, constraints and heuristic."""

from dataclasses import dataclass
from typing import Self

from gemmbench import ELEMENTS, Device, Problem, cdiv
from gemmbench_providers.common.cost import DECODE_ROWS
from gemmbench_providers.triton.config import PipelinedConfig, line_of_k, needs_tma, uses_tensor_cores


@dataclass(frozen=True)
class PersistentConfig(PipelinedConfig):
    kernel = "persistent"

    ctas_per_sm: int = 1
    group_m: int = 8

    @property
    def co_resident(self) -> bool:
        return True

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
        feeds_directly = problem.layout == "nt" or problem.recipe.b_format.bits == 16
        fills_the_card = cdiv(problem.m, 128) * cdiv(problem.n, 128) >= device.sm_count // 2
        return feeds_directly and fills_the_card

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        if problem.recipe.scaled or problem.recipe.math == "int8":
            # These wait for each wgmma, so two small programs an SM overlap better than one large.
            return cls(64, 128, 128, num_stages=4, ctas_per_sm=2)
        wide = cls(128, 256, line_of_k(problem), num_warps=8, num_stages=4)
        square = cls(128, 128, line_of_k(problem), num_stages=5)
        # The wide tile reads less for its work, which is worth 6% unless its last wave is emptier.
        wide_waves, square_waves = (cdiv(config.tiles(problem), device.sm_count) for config in (wide, square))
        return wide if 2 * wide_waves <= 1.06 * square_waves else square
