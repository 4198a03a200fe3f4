"""The tiled kernel's keys, constraints and configs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gemmbench import Device, Problem
from gemmbench_providers.tilelang.config import PipelinedConfig, line_of_k


@dataclass(frozen=True)
class TiledConfig(PipelinedConfig):
    kernel = "tiled"
    fallback = True

    group_m: int = 8

    def invalid(self, problem: Problem, device: Device) -> str | None:
        return super().invalid(problem, device) or self.not_positive("group_m")

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return not problem.sparse

    @classmethod
    def space(cls, problem: Problem, device: Device) -> Iterator[Self]:
        hopper = device.capability == 90 and not problem.misaligned()
        # wgmma can transpose only 16-bit operands.
        direct = hopper and (problem.layout == "nt" or problem.recipe.b_format.bits == 16)
        sizes = [(128, 128), (64, 128), (64, 64)]
        if direct and problem.recipe.scaled:  # a second accumulator leaves registers for 64x128 a warpgroup
            sizes += [(192, 128)]
        elif direct:  # any multiple of 16 is one wgmma, so the width can be fitted to the last wave
            sizes += [(128, width) for width in (range(96, 257, 16) if problem.layout[1] == "t" else (256,))]
        for m, n in sizes:
            yield cls(m, n, line_of_k(problem), threads=2 * m, num_stages=5 if direct else 3).fitted(
                problem, device
            )
