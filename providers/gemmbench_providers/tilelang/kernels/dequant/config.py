"""The dequantising kernel's keys, constraints and heuristic."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, Self

from gemmbench import Config, Device, Problem, cdiv
from gemmbench_providers.common.cost import TUNED_TILINGS, expected_tile_rows, memory_us, overlapped
from gemmbench_providers.common.elements import is_fp8
from gemmbench_providers.common.schedule import (
    LARGEST_CLUSTER,
    MMA_M,
    MOST_STAGES,
    clusters_at_once,
    tile_rows,
    too_many_tiles,
)
from gemmbench_providers.common.weights import narrow_weights, scale_word_depth, scales_int4_product
from gemmbench_providers.tilelang.config import TileLangConfig

RUN = 128
"""Of K. It is what a thread unpacks from one 16-byte load of each of its two columns."""
_HEIGHTS = (8, 16, 32, 48, 64, 96, 128, 192, 256)
_PARTS = (1, 2, 3, 4, 6, 8)


@dataclass(frozen=True)
class DequantConfig(TileLangConfig):
    kernel = "dequant"
    swapped = unpacks = True

    group_m: int = 8
    split_k: int = 1
    """The blocks of a cluster, which share a tile's K."""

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
        """And not the weights. An fp32 scale must."""
        return is_fp8(problem.recipe.b) or scales_int4_product(problem, self.block_m, RUN)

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
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        return next(iter(cls.by_cost(problem, device)), cls(16, MMA_M, RUN))

    @classmethod
    def by_cost(cls, problem: Problem, device: Device) -> list[Self]:
        """With few rows the unpacking decides, and a longer step spreads the loop's own instructions."""
        tallest = next((rows for rows in _HEIGHTS if rows >= problem.m), _HEIGHTS[-1])
        options = (
            cls(rows, width, RUN * (1 + (rows <= 32)), 2 * width, split_k=parts)
            for rows, width, parts in itertools.product(_HEIGHTS, range(MMA_M, 257, MMA_M), _PARTS)
            if rows <= tallest
        )
        valid = (config for config in options if not config.invalid(problem, device))
        ranked = sorted(valid, key=lambda config: config._estimate_us(problem, device))
        return [config._deepest(problem, device) for config in ranked[:TUNED_TILINGS]]

    def _blocks_on_an_sm(self, problem: Problem, device: Device) -> int:
        """On the busiest, together or in turn."""
        tiles = expected_tile_rows(problem, self.block_m) * cdiv(problem.n, self.block_n)
        return math.ceil(tiles / max(1, clusters_at_once(device.sm_count, self.split_k)))

    def _estimate_us(self, problem: Problem, device: Device) -> float:
        """A fit to some 300 timings of int4 on an H200, over 8 weight shapes. It is good to about 6%."""
        blocks, rows = self._blocks_on_an_sm(problem, device), self.block_m
        warpgroups, wgmmas = blocks * self.block_n // MMA_M, 0.0021 * (rows + 16)
        unpacking = 0.143 if rows <= 16 else 0.213
        run = overlapped(warpgroups * wgmmas, warpgroups * unpacking, 0.115 + wgmmas, 0.0026 * blocks * rows)
        runs = cdiv(problem.k, self.block_k * self.split_k) * self.block_k // RUN
        size = blocks * rows * self.block_n / 128**2
        reduction = 0.7 * size + 0.33 * self.split_k if self.split_k > 1 else 0
        return 1.6 + overlapped(runs * run, memory_us(problem.input_bytes, device)) + 2.5 * size + reduction

    def _deepest(self, problem: Problem, device: Device) -> Self:
        """Blocks that leave no shared memory over are spread evenly, even while another kernel is ending."""
        by_registers = 2**16 // ((self.threads + 32) * (self.registers(problem) + 8))
        for resident in range(min(self._blocks_on_an_sm(problem, device), max(1, by_registers), 4), 0, -1):
            for stages in range(MOST_STAGES, 2, -1):
                config = replace(self, num_stages=stages)
                if config.shared_bytes(problem) <= device.shared_memory // resident:
                    return config
        return self

    def tuning_candidates(self, problem: Problem, device: Device) -> list[Self]:
        return [*self.by_cost(problem, device), replace(self, num_stages=max(2, self.num_stages // 2))]

    def pinned(self, pins: Config, problem: Problem, device: Device) -> Config:
        """A pinned tile gets its own threads, and the stages that fit."""
        asked: dict[str, Any] = dict(super().pinned(pins, problem, device))
        tile = replace(self, block_m=asked["block_m"], block_n=asked["block_n"], threads=2 * asked["block_n"])
        return tile.fitted(problem, device).as_config(device) | dict(pins)
