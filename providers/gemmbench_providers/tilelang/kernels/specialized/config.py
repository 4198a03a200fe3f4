"""The persistent kernel's keys, constraints and heuristic."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from gemmbench import ELEMENTS, SCALE_BLOCK, Config, Device, Problem, cdiv
from gemmbench_providers.common.config import halves, with_epilogue
from gemmbench_providers.common.cost import DECODE_ROWS, TUNED_TILINGS, Tile, beyond_decode, ranked
from gemmbench_providers.common.elements import promotes
from gemmbench_providers.common.schedule import (
    BAND_ROWS,
    HEIGHTS,
    MMA_M,
    MOST_PARTS,
    MOST_STAGES,
    Schedule,
    deepest_pipeline,
    misaligned_groups,
    products_in_flight,
    tile_rows,
    too_many_tiles,
)
from gemmbench_providers.tilelang.config import TileLangConfig, line_of_k

# In a thread's registers, by the threads. With more, ptxas runs the wgmmas one at a time.
_MOST_ACCUMULATORS = {128: 192, 256: 192, 384: 128}
_PAIRS = {"none": (1, 1), "a": (1, 2), "b": (2, 1)}


def _threads(rows: int) -> int:
    """A warpgroup for each 64 rows, or for twice as many."""
    return rows if rows > 3 * MMA_M else 2 * rows


@dataclass(frozen=True)
class SpecializedConfig(TileLangConfig):
    kernel = "persistent"

    group_m: int = 8
    multicast: str = "none"
    """The operand, a or b, that two blocks share."""
    out_stages: int = 2
    """The buffers for the output, each 128 bytes wide."""
    split_k: int = 1
    """Into how many parts, at most, K is split for the tiles of a part-empty last wave."""

    @property
    def pair(self) -> tuple[int, int]:
        """The tiles down and across that a cluster of blocks takes together."""
        return _PAIRS[self.multicast]

    @classmethod
    def fused_problem(cls, problem: Problem) -> Problem:
        return with_epilogue(problem)

    def out_width(self, problem: Problem) -> int:
        """A tile's columns of the output."""
        return self.block_n // halves(problem)

    def scale_span(self, problem: Problem) -> int:
        """Runs of this many columns have one block scale, wherever a tile starts."""
        return math.gcd(self.out_width(problem), SCALE_BLOCK)

    def scale_slots(self, problem: Problem) -> int:
        """A tile's runs, padded to the 16 bytes that TMA moves."""
        return cdiv(self.block_n // self.scale_span(problem), 4) * 4

    def tiles(self, problem: Problem) -> int:
        """With multicast, an odd tile out gets a partner past the edge."""
        down, across = self.pair
        return (
            tile_rows(problem, down * self.block_m) * cdiv(problem.n, across * self.block_n) * down * across
        )

    def tile(self, problem: Problem) -> Tile:
        return Tile(self.block_m, (self.block_n,), clusters=True)

    def can_split(self, problem: Problem) -> bool:
        return not problem.groups and self.multicast == "none"

    def schedule(self, problem: Problem, device: Device) -> Schedule:
        """In clusters, where there are any."""
        cluster, most_parts = math.prod(self.pair), self.split_k if self.can_split(problem) else 1
        steps = cdiv(problem.k, self.block_k)
        return Schedule.of(self.tiles(problem) // cluster, steps, device.sm_count // cluster, most_parts)

    def inbox_words(self, parts: int) -> int:
        """What a block gets from the others of its cluster, which take the warps' rows in turn."""
        warps = self.threads // 32
        return cdiv(warps, parts) * (parts - 1) * self.block_m * self.block_n // warps

    def clustered_parts(self, problem: Problem, device: Device) -> int:
        """The parts of each tile if a cluster sums them, in the memory of the stages; otherwise 1."""
        schedule = self.schedule(problem, device)
        room = 32 * self.num_stages * max(self.block_m, self.block_n)
        fits = schedule.fits_clusters(device.sm_count) and self.inbox_words(schedule.parts) <= room
        return schedule.parts if fits else 1

    def looks_ahead(self, problem: Problem, device: Device) -> bool:
        """Whether the wait for a stage goes under the last one's wgmma, which costs a stage and a step.

        That pays where the tensor cores are the limit: in large tiles, and not in a short K.
        """
        steps = cdiv(problem.k, self.block_k) // self.clustered_parts(problem, device)
        return promotes(problem) and self.block_m * self.block_n > 128 * 128 and steps >= 8

    def queued_products(self, problem: Problem) -> int:
        """Half the stages are left to the loads. A warpgroup with several m_subs takes them in turn."""
        most = self.num_stages // 2 if self.block_m == self.threads // 2 else 1
        return products_in_flight(problem, self.block_m, self.block_n, most)

    def blocks(self, problem: Problem, device: Device) -> int:
        """The size of the grid."""
        return self.schedule(problem, device).programs * math.prod(self.pair)

    def shared_bytes(self, problem: Problem) -> int:
        row_scales = cdiv(self.num_stages * self.scale_bytes(problem), 1024) * 1024
        column_scales = cdiv(self.num_stages * 128, 1024) * 1024 if row_scales else 0
        output = self.out_stages * self.threads // 2 * 128
        return self.num_stages * self.stage_bytes(problem) + row_scales + column_scales + output + 1024

    def invalid(self, problem: Problem, device: Device) -> str | None:
        recipe = problem.recipe
        if reason := super().invalid(problem, device) or self.not_positive("group_m"):
            return reason
        if device.capability != 90:
            return "the persistent kernel needs sm_90"
        if reason := self.not_one_nt_product(problem):
            return reason
        if recipe.math == "tf32" or recipe.a != recipe.b:
            return f"the persistent kernel does not take {problem.dtype}"
        if self.multicast not in _PAIRS:
            return f"multicast must be none, a or b, not {self.multicast}"
        if not (1 <= self.out_stages <= 8 and 2 <= self.num_stages <= MOST_STAGES):
            return f"out_stages must be from 1 to 8, and num_stages from 2 to {MOST_STAGES}"
        if self.threads > 384 or self.block_m % (self.threads // 2) or self.block_m > 256:
            return (
                "the persistent kernel needs up to 384 threads, and up to 256 rows, a multiple of half that"
            )
        if self.block_k != line_of_k(problem):
            return "the persistent kernel takes 128 bytes of K at a time"
        multiple, narrowest = 16 * halves(problem), 512 // ELEMENTS[problem.out_dtype].bits * halves(problem)
        if self.block_n % multiple or not narrowest <= self.block_n <= 256:
            return f"block_n must be a multiple of {multiple} from {narrowest} to 256"
        m_subs = self.block_m // (self.threads // 2) + promotes(problem)
        if m_subs * self.block_n // 2 > _MOST_ACCUMULATORS[self.threads] or (
            self.threads == 384 and self.block_n > 192
        ):
            return "the tile's accumulators do not fit in the registers"
        if not 1 <= self.split_k <= (MOST_PARTS if self.can_split(problem) else 1):
            return f"split_k must be from 1 to {MOST_PARTS}, and 1 with multicast or groups"
        return (
            too_many_tiles(problem, self.block_m, self.block_n, self.block_k)
            or misaligned_groups(problem)
            or problem.misaligned()
        )

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return not problem.sparse

    @classmethod
    def leads(cls, problem: Problem, device: Device) -> bool:
        if beyond_decode(problem, device) or problem.m > DECODE_ROWS // 4:
            return True
        # With a few rows, the decode kernel reads long, unsplit 8-bit tiles faster, and 16-bit ones too
        # unless they are so few that it must split them finely.
        tiles = cdiv(problem.n, 64)
        if problem.recipe.b_format.bits == 8:
            return tiles < device.sm_count or problem.k <= 8192
        return tiles < device.sm_count // 8

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        best = next(cls.by_cost(problem, device), cls(MMA_M, MMA_M, line_of_k(problem)))
        # Multicast ties two SMs to one pace, which only the power saved in a long run makes up for.
        paired = replace(best, multicast="a" if best.block_m > best.block_n else "b", split_k=1)
        waves = [cdiv(config.tiles(problem), device.sm_count) for config in (best, paired)]
        return paired if not problem.groups and 10 <= waves[0] == waves[1] else best

    @classmethod
    def by_cost(cls, problem: Problem, device: Device) -> Iterator[Self]:
        """Every tile and split of K, in the cost model's order. Any multiple of 16 is one wgmma."""
        sizes = (
            cls(m, n, line_of_k(problem), _threads(m), num_stages=2, group_m=BAND_ROWS // m)
            for m in HEIGHTS
            for n in range(32, 257, 16)
        )
        valid = {config.tile(problem): config for config in sizes if not config.invalid(problem, device)}
        for tile, parts in ranked(problem, device, valid):
            yield replace(valid[tile], split_k=parts).fitted(problem, device)

    def fitted(self, problem: Problem, device: Device) -> Self:
        def fits(stages: int, buffers: int) -> bool:
            config = replace(self, num_stages=stages, out_stages=buffers)
            return config.shared_bytes(problem) <= device.shared_memory

        stages, buffers = deepest_pipeline(fits)
        return replace(self, num_stages=stages, out_stages=buffers)

    def tuning_candidates(self, problem: Problem, device: Device) -> list[Self]:
        return [
            *itertools.islice(self.by_cost(problem, device), TUNED_TILINGS),
            *(replace(self, multicast=operand, split_k=1) for operand in _PAIRS),
            replace(self, num_stages=max(2, self.num_stages * 2 // 3)),
        ]

    def pinned(self, pins: Config, problem: Problem, device: Device) -> Config:
        """A pinned tile gets threads and a pipeline of its own, and not the split that suited another."""
        asked: dict[str, Any] = dict(super().pinned(pins, problem, device))
        config = replace(self, multicast="none") if "split_k" in pins else self
        if pins.keys() & {"block_m", "block_n", "threads", "multicast"}:
            rows = max(asked["block_m"], asked["threads"] // 2) if "threads" in pins else asked["block_m"]
            threads = pins.get("threads", _threads(rows))
            config = replace(config, block_m=rows, block_n=asked["block_n"], threads=int(threads), split_k=1)
            config = config.fitted(problem, device)
        return config.as_config(device) | dict(pins)
