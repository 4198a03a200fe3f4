"""The dequantising kernel's keys, constraints and configs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.common.cost import Terms
from gemmbench_providers.common.terms import unpacking
from gemmbench_providers.common.weights import narrow_weights, scale_word_depth
from gemmbench_providers.triton.config import SplitKConfig, next_power_of_2

_LEAST_BLOCK_K = 128  # a thread then reads its weights 16 bytes at a time


def has_tensor_memory(device: Device) -> bool:
    return device.capability // 10 in (10, 11)


@dataclass(frozen=True)
class DequantConfig(SplitKConfig):
    kernel = "dequant"

    group_m: int = 8

    @property
    def swapped(self) -> bool:
        return True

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
    def space(cls, problem: Problem, device: Device) -> Iterator[Self]:
        """Experts get uneven shares, so they need room to spare."""
        rows = cdiv(2 * problem.m, problem.groups.count) if problem.groups else problem.m
        tallest, depth = (64, 256) if has_tensor_memory(device) else (128, _LEAST_BLOCK_K)
        tallest = min(tallest, next_power_of_2(rows))
        for height, width, stages in itertools.product((tallest, max(16, tallest // 2)), (64, 128), (3, 4)):
            yield from cls(height, width, depth, num_stages=stages).splits(problem, device)

    def terms(self, problem: Problem, device: Device) -> Terms:
        terms = super().terms(problem, device)
        return terms | unpacking(problem, self.grid(problem, device), terms)
