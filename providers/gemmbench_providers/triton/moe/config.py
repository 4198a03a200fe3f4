"""The expert kernel's keys, constraints and heuristic. Its problem is one of a layer's grouped GEMMs."""

from dataclasses import dataclass
from typing import Self

from gemmbench import SCALE_BLOCK, Device, Problem, cdiv
from gemmbench_providers.common.weights import narrow_weights
from gemmbench_providers.triton.config import SplitKConfig, next_power_of_2


@dataclass(frozen=True)
class ExpertConfig(SplitKConfig):
    kernel = "experts"

    swap: bool = True
    """Compute the transpose, so that N fills the MMA's long, fixed side."""
    sort: bool = True
    """Sort the pairs by expert first. Without that, one tile must hold all the tokens."""
    quantize: bool = False

    def tile_rows(self, problem: Problem) -> int:
        """For the worst routing. Each expert in use may leave one tile partly empty."""
        assert problem.groups
        used = min(problem.m, problem.groups.count)
        return (problem.m + used * (self.block_m - 1)) // self.block_m if self.sort else used

    def tiles(self, problem: Problem) -> int:
        return self.tile_rows(problem) * cdiv(problem.n, self.block_n)

    def operands_invalid(self, problem: Problem) -> str | None:
        if narrow_weights(problem):
            fits = self.swap and self.block_k >= 128
            return None if fits else "4-bit weights need swap, and block_k of at least 128"
        if problem.recipe.scaled and (self.block_k != SCALE_BLOCK or self.block_n > 2 * SCALE_BLOCK):
            return f"with block scales, block_k must be {SCALE_BLOCK}, and block_n at most twice that"
        return None

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return True

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        assert problem.groups
        rows = min(128, next_power_of_2(cdiv(2 * problem.m, problem.groups.count)))
        return cls(rows, 64, 128, swap=rows < 64 or narrow_weights(problem))
