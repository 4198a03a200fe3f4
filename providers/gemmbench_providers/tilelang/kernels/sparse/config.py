"""The sparse kernel's keys, constraints and configs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gemmbench import Config, Device, Problem
from gemmbench_providers.tilelang.config import PipelinedConfig

_OPERANDS = ("ss", "rs", "sr", "rr")


def meta_word(problem: Problem) -> int:
    """The bits of 2:4 metadata that the sparse MMA takes from a row at a time."""
    return 256 // problem.recipe.a_format.bits


@dataclass(frozen=True)
class SparseConfig(PipelinedConfig):
    kernel = "sparse"
    fallback = True
    sparsities = ("2:4",)

    group_m: int = 8
    operands: str = "ss"
    """A letter for A and one for B: s feeds the MMA from shared memory, r from registers."""

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if self.operands not in _OPERANDS:
            return f"operands must be ss, rs, sr or rr, not {self.operands}"
        if self.operands == "rs" and device.capability == 90 and 2 * self.block_m > self.threads:
            return "with operands rs, TileLang gives wrong results for more than 64 rows to each 128 threads"
        return super().invalid(problem, device) or self.not_positive("group_m")

    def pinned(self, pins: Config, problem: Problem, device: Device) -> Config:
        """With A in registers, a warpgroup takes one MMA's rows."""
        rows = {"block_m": self.threads // 2} if pins.get("operands") == "rs" else {}
        return {**super().pinned(pins, problem, device), **rows, **pins}

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return problem.sparse

    @classmethod
    def space(cls, problem: Problem, device: Device) -> Iterator[Self]:
        widest, depth = min(128, 1 << max(3, (problem.n - 1).bit_length())), 64 if problem.k % 128 else 128
        yield cls(64, widest, depth, num_stages=2, specialize=False).fitted(problem, device)
        # TMA needs 16 bytes of metadata from each row, which is 128 columns.
        if device.capability == 90 and depth == 128:
            # A is half the size of B, so a tall tile reads least. fp8 keeps a second accumulator.
            rows = 128 if problem.recipe.math == "fp8" else 256
            yield cls(rows, 128, 128, threads=256, num_stages=4).fitted(problem, device)
