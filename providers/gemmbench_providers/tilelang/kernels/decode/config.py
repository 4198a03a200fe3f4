"""The decode kernel's keys, constraints and heuristic."""

from dataclasses import dataclass, replace
from typing import Self

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.common.config import with_decode_epilogue
from gemmbench_providers.common.cost import DECODE_ROWS
from gemmbench_providers.common.elements import unswappable
from gemmbench_providers.tilelang.config import PipelinedConfig, line_of_k


@dataclass(frozen=True)
class DecodeConfig(PipelinedConfig):
    kernel = "decode"
    swapped = True

    split_k: int = 1

    @classmethod
    def fused_problem(cls, problem: Problem) -> Problem:
        return with_decode_epilogue(problem)

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if reason := super().invalid(problem, device) or self.not_positive("split_k"):
            return reason
        if problem.m > self.block_m or problem.recipe.a != problem.recipe.b:
            return "the decode kernel needs M <= block_m, and like operand types"
        if reason := unswappable(problem):
            return reason
        if self.block_n % (self.threads // 2):
            return "the decode kernel needs 64 columns for each 128 threads"
        return None

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return not problem.sparse and problem.m <= DECODE_ROWS

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        sms, tiles, narrow = (
            device.sm_count,
            problem.batch * cdiv(problem.n, 64),
            problem.recipe.b_format.bits == 8,
        )
        # From 16 up, only multiples of 16 make a single MMA.
        block_m = 8 if problem.m <= 8 else cdiv(problem.m, 16) * 16
        # K is split only where SMs would stand idle. One block waits for each of its MMAs, so it takes
        # two on an SM to keep up with 8-bit weights.
        split_k = max(1, sms // tiles)
        if tiles < sms and (narrow or tiles * split_k < 0.7 * sms):
            split_k = 2 * sms // tiles
        split_k = max(1, min(split_k, 16, problem.k // 512))
        resident = min(3, cdiv(tiles * split_k, sms))
        # TMA starts later than plain asynchronous copies, which tells in short runs, but it leaves the
        # threads free, which tells when they have scales or many rows to handle, or share the SM three ways.
        long_and_tall = split_k == 1 and block_m > 16 and problem.k > 4096
        specialize = split_k == 1 if narrow else resident == 3 or long_and_tall
        block_k = line_of_k(problem) * (1 if narrow or specialize else 2)
        # 64 to 96 KiB of weights in flight on each SM covers the latency; more only lengthens the queues.
        stages = 5 if specialize and resident < 3 else 4
        if split_k > 1 and (narrow or (resident == 1 and block_m <= 16)):
            stages = 6
        return cls(block_m, 64, block_k, num_stages=stages, specialize=specialize, split_k=split_k)

    def tuning_candidates(self, problem: Problem, device: Device) -> list[Self]:
        nearby = super().tuning_candidates(problem, device)
        nearby += [replace(self, split_k=parts) for parts in (cdiv(self.split_k, 2), self.split_k * 2)]
        return [config for config in nearby if config._split_runs_at_once(problem, device)]

    def _split_runs_at_once(self, problem: Problem, device: Device) -> bool:
        """Splitting K gains nothing unless all the parts find room at once."""
        resident = device.shared_memory // self.shared_bytes(problem)
        return self.split_k == 1 or self.tiles(problem) * self.split_k <= resident * device.sm_count
