"""The tiled kernel's keys, constraints and heuristic."""

from dataclasses import dataclass, replace
from typing import Self

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.common.cost import DECODE_ROWS
from gemmbench_providers.triton.config import SplitKConfig, line_of_k, next_power_of_2, uses_tensor_cores


@dataclass(frozen=True)
class TiledConfig(SplitKConfig):
    kernel = "tiled"

    group_m: int = 8

    def invalid(self, problem: Problem, device: Device) -> str | None:
        return super().invalid(problem, device) or self.not_positive("group_m")

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return True

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        rows = cdiv(problem.m, problem.groups.count) if problem.groups else problem.m
        block_m = min(128, next_power_of_2(rows, 64 if problem.groups else 16))
        block_n = min(128, next_power_of_2(problem.n))
        config = cls(block_m, block_n, line_of_k(problem))
        # Smaller tiles until there is one for each SM.
        # Scaled types keep a second accumulator, and have the registers only for 64 rows.
        if config.tiles(problem) < device.sm_count or problem.recipe.scaled:
            config = replace(config, block_m=min(block_m, 64))
        if config.tiles(problem) < device.sm_count // 2:
            config = replace(config, block_n=min(block_n, 64))
        # Then split K, keeping each part long enough to pay for the reduction.
        split_k = max(1, min(8, device.sm_count // config.tiles(problem), problem.k // (8 * config.block_k)))
        # Three stages let two or three large programs share an SM, and hide each other's waits.
        crowded = config.tiles(problem) > device.sm_count and problem.m > DECODE_ROWS
        warps = 8 if not uses_tensor_cores(problem) and config.block_m * config.block_n >= 128 * 128 else 4
        return replace(config, split_k=split_k, num_warps=warps, num_stages=3 if crowded else 4)
