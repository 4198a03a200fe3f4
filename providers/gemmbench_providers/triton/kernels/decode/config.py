"""The decode kernel's keys, constraints and heuristic."""

from dataclasses import dataclass, replace
from typing import Self

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.common.config import with_decode_epilogue
from gemmbench_providers.common.cost import DECODE_ROWS
from gemmbench_providers.common.elements import unswappable
from gemmbench_providers.triton.config import (
    SplitKConfig,
    line_of_k,
    needs_tma,
    next_power_of_2,
    uses_tensor_cores,
)


@dataclass(frozen=True)
class DecodeConfig(SplitKConfig):
    kernel = "decode"

    swap: bool = True
    """Compute the transpose."""
    tma: bool = False

    @classmethod
    def fused_problem(cls, problem: Problem) -> Problem:
        return with_decode_epilogue(problem)

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if reason := super().invalid(problem, device) or self._batched_or_grouped(problem):
            return reason
        if problem.m > self.block_m:
            return "the decode kernel needs M <= block_m"
        if reason := unswappable(problem):
            return reason
        if (problem.n + self.block_n) * self.block_m * self.split_k >= 2**31:
            return "the output is too large for the decode kernel's 32-bit offsets"
        if self.tma and problem.activation == "swiglu":
            return "with swiglu a tile's columns alternate, which TMA cannot load"
        return needs_tma(problem, device, output=False) if self.tma else None

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return uses_tensor_cores(problem) and problem.m <= DECODE_ROWS

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        sms, block_m, narrow = device.sm_count, next_power_of_2(problem.m), problem.recipe.b_format.bits == 8
        # A full 64 rows need no swap, and unswapped a thread scales two rows in place of sixteen columns.
        config = cls(block_m, 64, line_of_k(problem), swap=block_m < 64)
        # Each tile reads the activations again. With many rows, take wide tiles if they make one full wave.
        if block_m == 64 and 0.75 * sms <= cdiv(problem.n, 128) <= sms:
            tma = narrow and device.capability >= 90 and not problem.misaligned(output=False)
            tma &= problem.activation != "swiglu"
            return replace(config, block_n=128, num_stages=5 if narrow else 6, tma=tma)
        tiles = config.tiles(problem)
        split_k = max(1, sms // tiles)
        # Too few SMs could not draw the full bandwidth, nor one swapped program keep up with 8-bit weights.
        if tiles < sms and (tiles * split_k < 0.7 * sms or (narrow and config.swap)):
            split_k = 2 * sms // tiles
        config = replace(config, split_k=max(1, min(split_k, 16, problem.k // 512)))
        # All programs must be resident at once: a second wave of a few would leave the memory idle.
        resident = min(3, cdiv(config.programs(problem, device), sms))
        room = device.shared_memory // resident - 3072
        # About 96 KiB of weights in each SM's pipelines covers the latency; more only lengthens the queues.
        if resident == 1 and not narrow:
            config = replace(config, block_k=2 * config.block_k)
        stages = {1: 8 if narrow else 5, 2: 5 if narrow else 6, 3: 4 if narrow and block_m > 16 else 5}
        return replace(config, num_stages=max(3, min(stages[resident], room // config.stage_bytes(problem))))
