"""The persistent kernel's keys, constraints and heuristic."""

import math
from dataclasses import dataclass, replace
from typing import Self

from gemmbench import ELEMENTS, SCALE_BLOCK, Device, Problem, cdiv
from gemmbench_kernels import CACHE_LINE_BITS
from gemmbench_tilelang.config import DECODE_ROWS, TileLangConfig, line_of_k

SLAB = 64
"""The rows of one wgmma."""
_MOST_ACCUMULATORS = 192  # of a thread's 232 registers; with more, ptxas runs the wgmmas one at a time
_PAIRS = {"none": (1, 1), "a": (1, 2), "b": (2, 1)}


@dataclass(frozen=True)
class PersistentConfig(TileLangConfig):
    kernel = "persistent"
    opt_in_keys = frozenset({"multicast", "out_stages"})

    group_m: int = 8
    multicast: str = "none"
    """The operand, a or b, that two blocks share."""
    out_stages: int = 2
    """The buffers for the output, each 128 bytes wide."""

    @property
    def pair(self) -> tuple[int, int]:
        """The tiles down and across that a cluster of blocks takes together."""
        return _PAIRS[self.multicast]

    @property
    def scale_span(self) -> int:
        """Runs of this many columns have one block scale, wherever a tile starts."""
        return math.gcd(self.block_n, SCALE_BLOCK)

    @property
    def scale_slots(self) -> int:
        """A tile's runs, padded to the 16 bytes that TMA moves."""
        return cdiv(self.block_n // self.scale_span, 4) * 4

    def tiles(self, problem: Problem) -> int:
        """With multicast, an odd tile out gets a partner past the edge."""
        down, across = self.pair
        clusters = cdiv(problem.m, down * self.block_m) * cdiv(problem.n, across * self.block_n)
        return problem.batch * clusters * down * across

    def blocks(self, problem: Problem, device: Device) -> int:
        """The size of the grid."""
        return min(self.tiles(problem), device.sm_count - device.sm_count % math.prod(self.pair))

    def shared_bytes(self, problem: Problem) -> int:
        row_scales = cdiv(self.num_stages * self.scale_bytes(problem), 1024) * 1024
        column_scales = 1024 if row_scales else 0
        output = self.out_stages * self.threads // 2 * 128
        return self.num_stages * self.stage_bytes(problem) + row_scales + column_scales + output + 1024

    def invalid(self, problem: Problem, device: Device) -> str | None:
        recipe = problem.recipe
        if reason := super().invalid(problem, device) or self.not_positive("group_m"):
            return reason
        if device.capability != 90:
            return "the persistent kernel needs sm_90"
        if problem.layout != "nt" or problem.batch > 1 or problem.accumulate:
            return "the persistent kernel needs layout nt and one batch item, and cannot accumulate"
        if recipe.math == "tf32" or recipe.a != recipe.b:
            return f"the persistent kernel does not take {problem.dtype}"
        if self.multicast not in _PAIRS:
            return f"multicast must be none, a or b, not {self.multicast}"
        if not (1 <= self.out_stages <= 8 and 2 <= self.num_stages <= 8):
            return "the persistent kernel needs out_stages from 1 to 8, and num_stages from 2 to 8"
        if self.threads not in (128, 256) or self.block_m % (self.threads // 2) or self.block_m > 256:
            return (
                "the persistent kernel needs 128 or 256 threads, and up to 256 rows, a multiple of half that"
            )
        if self.block_k != line_of_k(problem):
            return "the persistent kernel takes 128 bytes of K at a time"
        narrowest = CACHE_LINE_BITS // ELEMENTS[problem.out_dtype].bits
        if self.block_n % 16 or not narrowest <= self.block_n <= 256:
            return f"block_n must be a multiple of 16 from {narrowest} to 256"
        slabs = self.block_m // (self.threads // 2) + recipe.scaled
        if slabs * self.block_n // 2 > _MOST_ACCUMULATORS:
            return "the tile's accumulators do not fit in the registers"
        return problem.misaligned()

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return not problem.sparse and problem.m > DECODE_ROWS

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        # Any multiple of 16 is one wgmma, so the width can be fitted to the last wave.
        if problem.recipe.scaled:  # a second accumulator takes registers
            sizes = [(64, 64), *((128, width) for width in range(64, 193, 32)), (256, 128)]
        else:
            sizes = [(64, 64), (64, 128), *((128, width) for width in range(64, 257, 16))]
        # A wave of tiles in a band of 2048 rows is about square, and so reads least.
        options = [
            cls(m, n, line_of_k(problem), threads=min(256, 2 * m), num_stages=2, group_m=2048 // m)
            for m, n in sizes
        ]
        valid = [config for config in options if not config.invalid(problem, device)]
        best = min(valid or options, key=lambda config: config.cost(problem, device))
        # Multicast ties two SMs to one pace, which only the power saved in a long run makes up for.
        paired = replace(best, multicast="a" if best.block_m > best.block_n else "b")
        waves = [cdiv(config.tiles(problem), device.sm_count) for config in (best, paired)]
        best = paired if 10 <= waves[0] == waves[1] else best
        # As many stages as fit; a second buffer for the output comes after that.
        depths = [
            replace(best, num_stages=stages, out_stages=out) for stages in range(8, 1, -1) for out in (2, 1)
        ]
        return next(
            (config for config in depths if config.shared_bytes(problem) <= device.shared_memory), best
        )

    def cost(self, problem: Problem, device: Device) -> float:
        """In proportion to the time of a step along K, over all waves."""
        # Scaled types wait in each step, which only two warpgroups can hide.
        overhead = 7000 if problem.recipe.scaled else 3000
        # Idle SMs leave their power to the others, so a part-empty wave is not all loss.
        waves = self.tiles(problem) / device.sm_count
        return (2 * math.ceil(waves) + waves) * (self.block_m * self.block_n + overhead)

    def tuning_candidates(self, problem: Problem, device: Device) -> list[Self]:
        tall = replace(self, block_m=256, threads=256, out_stages=1, group_m=8)
        return [
            *super().tuning_candidates(problem, device),
            *(replace(self, multicast=operand) for operand in _PAIRS),
            *(replace(self, block_n=self.block_n + change) for change in (-32, -16, 16, 32)),
            *(replace(tall, block_n=n, num_stages=stages) for n, stages in ((128, 4), (160, 4), (192, 3))),
        ]

    @staticmethod
    def launcher() -> type:
        from gemmbench_tilelang.kernels.persistent.launch import PersistentLauncher

        return PersistentLauncher
