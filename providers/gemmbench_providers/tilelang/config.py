"""The keys and constraints that the TileLang kernels have in common."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from gemmbench import SCALE_BLOCK, Device, Problem, cdiv
from gemmbench_providers.common.config import KernelConfig
from gemmbench_providers.common.cost import Terms
from gemmbench_providers.common.elements import CACHE_LINE_BITS
from gemmbench_providers.common.terms import Grid, loading

_MOST_BLOCKS = 65535  # along a grid's second and third dimensions


def line_of_k(problem: Problem) -> int:
    """The elements of A in a cache line."""
    return CACHE_LINE_BITS // problem.recipe.a_format.bits


@dataclass(frozen=True)
class TileLangConfig(KernelConfig):
    sparsities: ClassVar[tuple[str, ...]] = ("dense",)
    unpacks: ClassVar[bool] = False

    threads: int = 128
    num_stages: int = 3

    @property
    def scale_alignment(self) -> int:
        return self.block_m

    def tiles(self, problem: Problem) -> int:
        return problem.batch * cdiv(problem.m, self.block_m) * cdiv(problem.n, self.block_n)

    def stage_bytes(self, problem: Problem) -> int:
        """A tile of each operand, with any 2:4 metadata."""
        a = self.block_m * self.block_k * problem.recipe.a_format.bits // 8
        b = self.block_n * self.block_k * problem.recipe.b_format.bits // 8
        return (a // 2 + self.block_m * self.block_k // 8 if problem.sparse else a) + b

    def scale_bytes(self, problem: Problem) -> int:
        """A's block scales in one stage."""
        return 128 * cdiv(self.block_m, 32) if problem.recipe.a_scaling == "block" else 0

    @abstractmethod
    def shared_bytes(self, problem: Problem) -> int: ...

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if problem.sparsity not in self.sparsities:
            return f"the {self.kernel} kernel takes only {self.sparsities[0]} problems"
        if problem.recipe.b_format.bits < 8 and not self.unpacks:
            return "4-bit weights need the dequant kernel"
        if self.threads not in (128, 256, 384, 512):
            return f"threads must be 128, 256, 384 or 512, not {self.threads}"
        long, short = ("block_n", "block_m") if self.swapped else ("block_m", "block_n")
        depth = 256 // problem.recipe.a_format.bits * (2 if problem.sparse else 1)
        for key, multiple in ((long, 64), (short, 8), ("block_k", depth)):
            if getattr(self, key) < 1 or getattr(self, key) % multiple:
                return f"{key} must be a positive multiple of {multiple}, the MMA's size"
        if (needed := self.shared_bytes(problem)) > device.shared_memory:
            return f"the config needs {needed} bytes of shared memory; the limit is {device.shared_memory}"
        return self.not_positive("num_stages")

    def fitted(self, problem: Problem, device: Device) -> Self:
        config = self
        while config.shared_bytes(problem) > device.shared_memory and config.num_stages > 1:
            config = replace(config, num_stages=config.num_stages - 1)
        return config

    def resident(self, problem: Problem, device: Device) -> int:
        """How many blocks an SM holds."""
        return max(1, device.shared_memory // self.shared_bytes(problem))

    def grid(self, problem: Problem, device: Device) -> Grid:
        shape = self.height, self.breadth, self.block_k, self.num_stages, self.threads // 128, self.swapped
        return Grid(*shape, resident=self.resident(problem, device))


@dataclass(frozen=True)
class PipelinedConfig(TileLangConfig):
    """For a kernel with a grid of tiles, whose pipeline and warps the compiler lays out."""

    specialize: bool = True
    """Give the loads to a warpgroup of their own, through TMA."""

    def loaded_rows(self, problem: Problem) -> int:
        """How many rows of A's tile to load. TMA is slow to fill rows that do not exist with zeros.

        What the rest of the tile holds is of no account: it reaches only results that are never stored.
        """
        one_swizzle_wide = self.block_k == line_of_k(problem)  # else a part has gaps
        by_tma = self.specialize and not problem.misaligned(output=False)
        if by_tma and one_swizzle_wide and problem.layout[0] == "n":
            return min(problem.m, self.block_m)
        return self.block_m

    def shared_bytes(self, problem: Problem) -> int:
        a_bits, b_bits = problem.recipe.a_format.bits, problem.recipe.b_format.bits
        widened = self.block_n * self.block_k * a_bits // 8 if a_bits != b_bits else 0
        scales = cdiv(self.num_stages * self.scale_bytes(problem), 1024) * 1024
        return self.num_stages * self.stage_bytes(problem) + scales + widened + 1024

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if reason := super().invalid(problem, device):
            return reason
        if problem.groups:
            return "groups run only on the persistent kernel"
        if problem.recipe.b_scaling == "block" and (SCALE_BLOCK % self.block_n or SCALE_BLOCK % self.block_k):
            return f"with block scales, block_n and block_k must divide {SCALE_BLOCK}"
        down = cdiv(problem.n, self.block_n) if self.swapped else cdiv(problem.m, self.block_m)
        if max(problem.batch, down) > _MOST_BLOCKS:
            return f"the grid is limited to {_MOST_BLOCKS} tiles down, and as many batch items"
        return None

    def fitted(self, problem: Problem, device: Device) -> Self:
        config = super().fitted(problem, device)
        has_tma = device.capability >= 90 and not problem.misaligned(output=False)
        return config if has_tma else replace(config, specialize=False)

    def terms(self, problem: Problem, device: Device) -> Terms:
        terms = super().terms(problem, device)
        return terms | loading(terms, by_tma=self.specialize)
