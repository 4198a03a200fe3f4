"""The expert kernel's keys, constraints and heuristic. Its problem is one of a layer's grouped GEMMs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from gemmbench import SCALE_BLOCK, Device, Problem, cdiv
from gemmbench_providers.common.weights import narrow_weights
from gemmbench_providers.triton.config import SplitKConfig, line_of_k, next_power_of_2


@dataclass(frozen=True)
class ExpertConfig(SplitKConfig):
    kernel = "experts"

    sort: bool = True
    """Sort the pairs by expert first. Without that, one tile must hold all the tokens."""
    early: bool = True
    """Let the next kernel start at once. Its blocks wait where there is room, and may crowd a few SMs."""

    def tile_rows(self, problem: Problem) -> int:
        """For the worst routing. Each expert in use may leave one tile partly empty."""
        assert problem.groups
        used = min(problem.m, problem.groups.count)
        return (problem.m + used * (self.block_m - 1)) // self.block_m if self.sort else used

    def tiles(self, problem: Problem) -> int:
        return self.tile_rows(problem) * cdiv(problem.n, self.block_n)

    def operands_invalid(self, problem: Problem) -> str | None:
        if narrow_weights(problem):
            return None if self.block_k >= 128 else "4-bit weights need block_k of at least 128"
        if problem.recipe.scaled and (self.block_k != SCALE_BLOCK or self.block_n > 2 * SCALE_BLOCK):
            return f"with block scales, block_k must be {SCALE_BLOCK}, and block_n at most twice that"
        return None

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return True

    @classmethod
    def space(cls, problem: Problem, device: Device) -> list[Self]:
        """A layer's GEMMs cannot be timed apart, so rules choose for them in place of the cost model."""
        return [cls.heuristic(problem, device)]

    def neighbours(self, problem: Problem, device: Device) -> Iterator[Self]:
        """For the tuner: one or two steps away, with any split's parts all resident."""
        steps: list[dict[str, Any]] = [
            *(
                {key: size}
                for key in ("block_n", "block_k")
                for size in (vars(self)[key] // 2, vars(self)[key] * 2)
            ),
            *({"num_stages": self.num_stages + change} for change in (-1, 1)),
            {"num_warps": 12 - self.num_warps},
            *({"split_k": parts} for parts in (self.split_k * 2, cdiv(self.split_k, 2))),
        ]
        for step in [*steps, *(first | second for first, second in itertools.combinations(steps, 2))]:
            near = replace(self, **step)
            if not near.invalid(problem, device) and near.fits(problem, device):
                room = near.resident(problem, device) * device.sm_count
                if room and (near.split_k == 1 or near.programs(problem, device) <= room):
                    yield near

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        """A tile holds twice an expert's mean number of rows, so that most experts need only one."""
        rows = min(128, next_power_of_2(cdiv(2 * problem.m, problem.matrices)))
        # With block scales there are two accumulators, and two blocks of 64 rows overlap better than one.
        if problem.recipe.a_scaling == "block" and problem.m < 256 * problem.matrices:
            rows = min(rows, 64)
        return cls.of_height(problem, device, rows, sort=True)

    @classmethod
    def of_height(cls, problem: Problem, device: Device, rows: int, sort: bool) -> Self:
        """Low tiles only stream the weights, so several blocks should share an SM and hide their starts."""
        narrow, bits = narrow_weights(problem), problem.recipe.b_format.bits
        depth = line_of_k(problem) if bits == 16 else SCALE_BLOCK
        config = cls(rows, 128, depth, num_stages=3 if narrow else 4, sort=sort, early=not narrow)
        if rows == 128 and not narrow:
            config = replace(config, block_n=16 * bits, num_warps=8)
        elif rows == 64 and bits == 16:
            config = replace(config, num_stages=3)
        elif rows <= 32 and not narrow and problem.k <= 4 * depth:  # a block ends too soon, unless it is wide
            config = replace(config, block_n=256, num_stages=3, num_warps=4 if rows * bits == 128 else 8)
        elif rows <= 32 and bits == 16:  # two lines of each row at a time suit the memory
            gated = problem.activation == "swiglu" or rows == 32
            config = replace(config, block_n=64 if gated else 128, block_k=128, num_stages=4 if gated else 3)
        if rows <= 32 and config.tiles(problem) < 1.5 * device.sm_count:
            config = replace(config, block_n=64, block_k=128, num_stages=4 if bits == 16 else 6, num_warps=4)
        if rows <= 32 and (tiles := config.tiles(problem)) < device.sm_count:
            most = min((4 if narrow else 2) * device.sm_count // tiles, 8, max(1, problem.k // 1024))
            config = replace(config, split_k=1 << most.bit_length() - 1)
        return config.fitted(problem, device)
