"""The dequantising kernel's keys, constraints and heuristic."""

from dataclasses import dataclass, replace
from typing import Self

from gemmbench import Device, Problem, cdiv
from gemmbench_triton.config import SplitKConfig, next_power_of_2

_LEAST_BLOCK_K = 128  # a thread then reads its weights 16 bytes at a time


def scale_word_depth(problem: Problem) -> int:
    """How much of K a 32-bit word of scales covers. It has one with its zero point, or else four."""
    weights = problem.recipe.b_format
    return (weights.block[1] or problem.k) * (1 if weights.zero_point else 4)


def _has_tensor_memory(device: Device) -> bool:
    return device.capability // 10 in (10, 11)


@dataclass(frozen=True)
class DequantConfig(SplitKConfig):
    kernel = "dequant"

    group_m: int = 8

    @classmethod
    def own_part(cls, problem: Problem) -> Problem:
        return problem

    def stage_bytes(self, problem: Problem) -> int:
        return super().stage_bytes(problem) + 4 * self.block_n * self.block_k // scale_word_depth(problem)

    def operands_invalid(self, problem: Problem) -> str | None:
        if problem.recipe.b_format.bits != 4:
            return "the dequant kernel takes only 4-bit weights"
        if problem.layout != "nt" or problem.batch > 1 or problem.accumulate:
            return "the dequant kernel needs layout nt and one batch item, and cannot accumulate"
        if self.block_k < _LEAST_BLOCK_K:
            return f"the dequant kernel needs block_k of at least {_LEAST_BLOCK_K}"
        return None

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if _has_tensor_memory(device) and self.block_k < 256:
            return f"on {device.arch}, Triton compiles the dequant kernel only with block_k of at least 256"
        return super().invalid(problem, device) or self.not_positive("group_m")

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return problem.recipe.b_format.bits == 4

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        # Each tile of rows unpacks the weights again. Experts get uneven shares, so they need room to spare.
        rows = cdiv(2 * problem.m, problem.groups.count) if problem.groups else problem.m
        block_m = min(128, next_power_of_2(rows))
        if block_m <= 32:  # as many programs as an SM holds, to unpack while one waits for its loads
            config, resident = cls(block_m, 64, 256, num_stages=4), 3 if block_m == 16 else 2
        else:  # wider tiles, since each one reads the activations again
            config, resident = cls(block_m, 128, 128, num_warps=8, num_stages=4), 1
        if _has_tensor_memory(device):
            config = replace(config, block_m=min(block_m, 64), block_k=256, num_stages=3)
        split_k = resident * device.sm_count // config.tiles(problem)
        return replace(config, split_k=max(1, min(split_k, 8, problem.k // (4 * config.block_k))))

    @staticmethod
    def launcher() -> type:
        from gemmbench_triton.kernels.dequant.launch import DequantLauncher

        return DequantLauncher
