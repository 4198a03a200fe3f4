"""The dequantising kernel's keys, constraints and heuristic."""

from dataclasses import dataclass, replace
from typing import Self

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.common.weights import narrow_weights, scale_word_depth
from gemmbench_providers.triton.config import SplitKConfig, next_power_of_2

_LEAST_BLOCK_K = 128  # a thread then reads its weights 16 bytes at a time


def has_tensor_memory(device: Device) -> bool:
    return device.capability // 10 in (10, 11)


@dataclass(frozen=True)
class DequantConfig(SplitKConfig):
    kernel = "dequant"

    group_m: int = 8

    @classmethod
    def fused_problem(cls, problem: Problem) -> Problem:
        return problem

    def stage_bytes(self, problem: Problem) -> int:
        return super().stage_bytes(problem) + 4 * self.block_n * self.block_k // scale_word_depth(problem)

    def operands_invalid(self, problem: Problem) -> str | None:
        if not narrow_weights(problem):
            return "the dequant kernel takes only weights that are narrower than A"
        if reason := self.not_one_nt_product(problem):
            return reason
        if self.block_k < _LEAST_BLOCK_K:
            return f"the dequant kernel needs block_k of at least {_LEAST_BLOCK_K}"
        if problem.recipe.b_format.bits == 8 and self.block_k != scale_word_depth(problem):
            return "with fp8 weights, block_k must be that of their scales"
        return None

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if has_tensor_memory(device) and self.block_k < 256:
            return f"on {device.arch}, Triton compiles the dequant kernel only with block_k of at least 256"
        return super().invalid(problem, device) or self.not_positive("group_m")

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return narrow_weights(problem)

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        # Each tile of rows unpacks the weights again. Experts get uneven shares, so they need room to spare.
        rows = cdiv(2 * problem.m, problem.groups.count) if problem.groups else problem.m
        # A program unpacks and multiplies in turn, so an SM needs several to keep its tensor cores busy.
        config = cls(min(128, next_power_of_2(rows)), 64, _LEAST_BLOCK_K, num_stages=4 if rows <= 32 else 3)
        if has_tensor_memory(device):
            config = replace(config, block_m=min(config.block_m, 64), block_k=256, num_stages=3)
        resident = 2 if config.block_m == 128 else 3
        # A wider tile reads the activations less often. With fp8, two accumulators leave no room.
        waves = config.tiles(problem) / (resident * device.sm_count)
        if config.block_m == 128 and waves > 1 and problem.recipe.b_format.bits == 4:
            return replace(config, block_n=128)
        most = max(1, min(int(1 / waves), 8, problem.k // (4 * config.block_k)))
        return replace(config, split_k=1 << most.bit_length() - 1)
