"""The sparse kernel's keys, constraints and heuristic."""

from dataclasses import dataclass, replace
from typing import Self

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.tilelang.config import PipelinedConfig

_OPERANDS = ("ss", "rs", "sr", "rr")


def meta_word(problem: Problem) -> int:
    """The bits of 2:4 metadata that the sparse MMA takes from a row at a time."""
    return 256 // problem.recipe.a_format.bits


@dataclass(frozen=True)
class SparseConfig(PipelinedConfig):
    kernel = "sparse"
    takes_sparse = True

    group_m: int = 8
    operands: str = "ss"
    """A letter for A and one for B: s feeds the MMA from shared memory, r from registers."""

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if self.operands not in _OPERANDS:
            return f"operands must be ss, rs, sr or rr, not {self.operands}"
        return super().invalid(problem, device) or self.not_positive("group_m")

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return problem.sparse

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        fills_the_card = cdiv(problem.m, 256) * cdiv(problem.n, 128) >= device.sm_count
        # TMA needs 16 bytes of metadata from each row, which is 128 columns.
        if device.capability == 90 and problem.k % 128 == 0 and fills_the_card:
            # A is half the size of B, so a tall tile reads least. fp8 keeps a second accumulator.
            block_m = 128 if problem.recipe.math == "fp8" else 256
            return cls(block_m, 128, 128, threads=256, num_stages=4)
        block_n = min(128, 1 << max(3, (problem.n - 1).bit_length()))
        block_k = 128 if problem.k % 128 == 0 else 64
        return cls(64, block_n, block_k, num_stages=2, specialize=False)

    def tuning_candidates(self, problem: Problem, device: Device) -> list[Self]:
        return [
            *super().tuning_candidates(problem, device),
            *(replace(self, operands=operands) for operands in _OPERANDS),
            replace(self, block_n=self.block_n // 2),
        ]
