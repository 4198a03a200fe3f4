"""The dequantising kernel's keys, constraints and configs."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from gemmbench import Config, Device, Problem, cdiv
from gemmbench_providers.common.cost import Terms
from gemmbench_providers.common.elements import is_fp8
from gemmbench_providers.common.schedule import (
    LARGEST_CLUSTER,
    MMA_M,
    MOST_STAGES,
    SplitKMode,
    clusters_at_once,
    tile_rows,
    too_many_tiles,
)
from gemmbench_providers.common.terms import SMALL, Grid, expected_tile_rows, unpacking
from gemmbench_providers.common.weights import narrow_weights, scale_word_depth, scales_int4_product
from gemmbench_providers.tilelang.config import TileLangConfig

RUN = 128
"""Of K. It is what a thread unpacks from one 16-byte load of each of its two columns."""
_HEIGHTS = (8, 16, 32, 48, 64, 96, 128, 192, 256)
_PARTS = (1, 2, 3, 4, 6, 8)
_MOST_RESIDENT = 4


@dataclass(frozen=True)
class DequantConfig(TileLangConfig):
    kernel = "dequant"
    unpacks = True

    group_m: int = 8
    split_k: int = 1
    """The blocks of a cluster, which share a tile's K."""

    @property
    def swapped(self) -> bool:
        return True

    @classmethod
    def fused_problem(cls, problem: Problem) -> Problem:
        return problem

    def tiles(self, problem: Problem) -> int:
        return tile_rows(problem, self.block_m) * cdiv(problem.n, self.block_n)

    def stage_words(self, problem: Problem) -> int:
        """Of the weights and their scales."""
        codes = self.block_k * problem.recipe.b_format.bits // 32
        return self.block_n * (codes + self.block_k // scale_word_depth(problem))

    def scales_the_product(self, problem: Problem) -> bool:
        """And not the weights, which an fp32 scale would round."""
        if is_fp8(problem.recipe.b):
            return not self.rescales(problem)
        return scales_int4_product(problem, self.block_m, RUN)

    def rescales(self, problem: Problem) -> bool:
        """A tall tile has no registers for a product. It keeps its sums in units of the latest scale."""
        return is_fp8(problem.recipe.b) and self.block_m > 128

    def shared_bytes(self, problem: Problem) -> int:
        """The parts of a tile are summed in the memory of the stages."""
        stages = self.num_stages * (2 * self.block_m * self.block_k + 4 * self.stage_words(problem))
        inbox = cdiv(self.block_m // 8, self.split_k) * self.split_k * 16 * self.threads
        return max(stages, inbox * (self.split_k > 1)) + 2048

    def registers(self, problem: Problem) -> int:
        """About what a consumer's thread needs: the accumulators, a step's weights and their addresses."""
        return self.block_m // 2 * (1 + self.scales_the_product(problem)) + 64

    def persists(self, problem: Problem, device: Device) -> bool:
        """Blocks that share an SM hide each other's start, and those of a cluster overwrite their stages."""
        return self.split_k == 1 and 2 * self.shared_bytes(problem) > device.shared_memory

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if not narrow_weights(problem):
            return "the dequant kernel takes only weights that are narrower than A"
        if device.capability != 90:
            return "the dequant kernel needs sm_90"
        if reason := self.not_one_nt_product(problem):
            return reason
        if problem.k % 8:
            return f"the dequant kernel loads A by TMA, and needs K to be a multiple of 8, not {problem.k}"
        if self.block_k not in (RUN, 2 * RUN, 4 * RUN) or self.threads != 2 * self.block_n:
            return "the dequant kernel needs block_k 128, 256 or 512, and 128 threads for each 64 columns"
        if self.block_m > 256 or (self.block_m > 8 and self.block_m % 16):
            return "block_m must be 8, or a multiple of 16 up to 256"
        if self.registers(problem) > min(232, 2**16 // (self.threads + 128) + 32 * (self.threads == 256)):
            return "the tile's accumulators do not fit in the registers"
        if not 1 <= self.split_k <= (most := min(LARGEST_CLUSTER, cdiv(problem.k, self.block_k))):
            return f"split_k must be from 1 to {most}"
        if self.num_stages < 2:
            return "num_stages must be at least 2"
        return (
            super().invalid(problem, device)
            or self.not_positive("group_m")
            or too_many_tiles(problem, self.block_m, self.block_n, self.block_k)
        )

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return narrow_weights(problem)

    @classmethod
    def space(cls, problem: Problem, device: Device) -> Iterator[Self]:
        """With few rows the unpacking decides, and a longer step spreads the loop's own instructions."""
        tallest = next((rows for rows in _HEIGHTS if rows >= problem.m), _HEIGHTS[-1])
        heights = (rows for rows in _HEIGHTS if rows <= tallest and (problem.groups or 8 * rows > tallest))
        for rows, width, parts in itertools.product(heights, range(MMA_M, 257, MMA_M), _PARTS):
            config = cls(rows, width, RUN * (1 + (rows <= 32)), 2 * width, split_k=parts)
            if parts == 1 or config._blocks_on_an_sm(problem, device) <= _MOST_RESIDENT:
                yield config._deepest(problem, device)

    def _blocks_on_an_sm(self, problem: Problem, device: Device) -> int:
        """On the busiest, together or in turn."""
        tiles = expected_tile_rows(problem, self.block_m) * cdiv(problem.n, self.block_n)
        return math.ceil(tiles / max(1, clusters_at_once(device.sm_count, self.split_k)))

    def _blocks_by_registers(self, problem: Problem) -> int:
        return max(1, 2**16 // ((self.threads + 32) * (self.registers(problem) + 8)))

    def resident(self, problem: Problem, device: Device) -> int:
        return min(super().resident(problem, device), self._blocks_by_registers(problem))

    def grid(self, problem: Problem, device: Device) -> Grid:
        sms = self.split_k * max(1, clusters_at_once(device.sm_count, self.split_k))
        grid = super().grid(problem, device)._replace(parts=self.split_k, mode=SplitKMode.CLUSTER, sms=sms)
        return grid._replace(missing_rows=0 if problem.groups else -problem.m % self.block_m)

    def terms(self, problem: Problem, device: Device) -> Terms:
        terms = super().terms(problem, device)
        starts = 0 if self.persists(problem, device) else self.tiles(problem) * self.split_k / device.sm_count
        terms["between.blocks"] = starts * SMALL
        terms["between.group_searches"] = starts * (problem.groups.count / 128 if problem.groups else 0)
        return terms | unpacking(problem, self.grid(problem, device), terms)

    def _deepest(self, problem: Problem, device: Device) -> Self:
        """Blocks that leave no shared memory over are spread evenly, even while another kernel is ending."""
        most = min(self._blocks_on_an_sm(problem, device), self._blocks_by_registers(problem), _MOST_RESIDENT)
        for resident in range(most, 0, -1):
            for stages in range(MOST_STAGES, 2, -1):
                config = replace(self, num_stages=stages)
                if config.shared_bytes(problem) <= device.shared_memory // resident:
                    return config
        return self

    def pinned(self, pins: Config, problem: Problem, device: Device) -> Config:
        """A pinned tile gets its own threads, and the stages that fit."""
        asked: dict[str, Any] = dict(super().pinned(pins, problem, device))
        tile = replace(self, block_m=asked["block_m"], block_n=asked["block_n"], threads=2 * asked["block_n"])
        return tile.fitted(problem, device).as_config(device) | dict(pins)
