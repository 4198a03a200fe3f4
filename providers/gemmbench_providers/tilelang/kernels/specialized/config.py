"""The persistent kernel's keys, constraints and configs."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from gemmbench import ELEMENTS, SCALE_BLOCK, Config, Device, Problem, cdiv
from gemmbench_providers.common.config import halves, with_epilogue
from gemmbench_providers.common.cost import Terms
from gemmbench_providers.common.elements import promotes
from gemmbench_providers.common.schedule import (
    BAND_ROWS,
    HEIGHTS,
    MMA_M,
    MOST_PARTS,
    MOST_STAGES,
    Schedule,
    SplitKMode,
    deepest_pipeline,
    misaligned_groups,
    products_in_flight,
    splits,
    tile_rows,
    too_many_tiles,
    worth_a_tile,
)
from gemmbench_providers.common.terms import SMALL, Grid
from gemmbench_providers.tilelang.config import TileLangConfig, line_of_k
from gemmbench_providers.tilelang.kernels.sparse.config import meta_word

META_WORDS = 4
"""Of 2:4 metadata, in each row of a stage."""
# In a thread's registers, by the threads. With more, ptxas runs the wgmmas one at a time.
_MOST_ACCUMULATORS = {128: 192, 256: 192, 384: 128}
_PAIRS = {"none": (1, 1), "a": (1, 2), "b": (2, 1)}


def _threads(rows: int) -> int:
    """A warpgroup for each 64 rows, or for twice as many."""
    return rows if rows > 3 * MMA_M else 2 * rows


@dataclass(frozen=True)
class SpecializedConfig(TileLangConfig):
    kernel = "persistent"
    sparsities = ("dense", "2:4")

    group_m: int = 8
    multicast: str = "none"
    """The operand, a or b, that two blocks share."""
    out_stages: int = 2
    """The buffers for the output, each 128 bytes wide."""
    split_k: int = 1
    """Into how many parts, at most, K is split for the tiles of a part-empty last wave."""
    swap: bool = False
    pingpong: bool = False
    """Two warpgroups take whole tiles in turn."""

    @property
    def swapped(self) -> bool:
        return self.swap

    @property
    def team(self) -> int:
        """The warpgroups that share a tile."""
        return 1 if self.pingpong else self.threads // 128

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

    def loaded_rows(self, problem: Problem) -> int:
        """TMA is slow to fill rows that do not exist with zeros, so a lone tile loads fewer."""
        multiple = 8 if problem.stored_rows <= 8 else 16 if problem.stored_rows <= MMA_M else 32
        return min(self.block_m, cdiv(problem.stored_rows, multiple) * multiple)

    def can_split(self, problem: Problem) -> bool:
        plain = not (problem.groups or problem.accumulate or problem.sparse)
        return plain and self.multicast == "none" and not self.pingpong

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
        large = self.block_m * self.block_n > 128 * 128
        return promotes(problem) and not problem.sparse and large and steps >= 8

    def queued_products(self, problem: Problem) -> int:
        """Half the stages are left to the loads. A warpgroup with several m_subs takes them in turn."""
        most = self.num_stages // 2 if self.height == self.threads // 2 and not problem.sparse else 1
        return products_in_flight(problem, self.height, self.breadth, most)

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
        if reason := self.not_one_nt_product(problem, accumulates=True):
            return reason
        if recipe.a != recipe.b:
            return f"the persistent kernel does not take {problem.dtype}"
        if self.multicast not in _PAIRS:
            return f"multicast must be none, a or b, not {self.multicast}"
        if not (1 <= self.out_stages <= 8 and 2 <= self.num_stages <= MOST_STAGES):
            return f"out_stages must be from 1 to 8, and num_stages from 2 to {MOST_STAGES}"
        if self.block_k != line_of_k(problem):
            return "the persistent kernel takes 128 bytes of K at a time"
        if not 1 <= self.split_k <= (MOST_PARTS if self.can_split(problem) else 1):
            return (
                f"split_k must be from 1 to {MOST_PARTS}, "
                "and 1 with multicast, pingpong, groups, accumulate or 2:4 sparsity"
            )
        return (
            self._mode_invalid(problem)
            or self._tile_invalid(problem)
            or too_many_tiles(problem, self.block_m, self.block_n, self.block_k)
            or misaligned_groups(problem)
            or problem.misaligned()
        )

    def _mode_invalid(self, problem: Problem) -> str | None:
        others = problem.groups or problem.accumulate or problem.sparse or halves(problem) > 1
        if self.swap and (others or ELEMENTS[problem.out_dtype].bits != 16):
            return "swap needs a 16-bit output, and takes no groups, accumulate, 2:4 sparsity or swiglu"
        if self.pingpong and (self.threads != 256 or promotes(problem) or problem.sparse):
            return "pingpong needs 256 threads, and dense sums that stay in the tensor cores"
        if problem.sparse and problem.k % (2 * meta_word(problem)):
            return f"the sparse MMA needs K to be a multiple of {2 * meta_word(problem)}"
        return None

    def _tile_invalid(self, problem: Problem) -> str | None:
        tall, broad = ("block_n", "block_m") if self.swap else ("block_m", "block_n")
        if self.threads > 384 or self.height % (MMA_M * self.team) or self.height > 256:
            return f"threads can be at most 384, and {tall} at most 256 and a multiple of half the threads"
        bits = ELEMENTS[problem.out_dtype].bits
        multiple, narrowest = 16 * halves(problem), 16 if self.swap else 512 // bits * halves(problem)
        if problem.accumulate:  # chunks of the output must not overlap
            multiple = 1024 // bits
        if self.breadth % multiple or not narrowest <= self.breadth <= 256:
            return f"{broad} must be a multiple of {multiple} from {narrowest} to 256"
        m_subs = self.height // (MMA_M * self.team) + promotes(problem)
        too_broad = self.threads == 384 and self.breadth > 192
        if too_broad or m_subs * self.breadth // 2 > _MOST_ACCUMULATORS[self.threads]:
            return "the tile's accumulators do not fit in the registers"
        return None

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return True

    @classmethod
    def space(cls, problem: Problem, device: Device) -> Iterator[Self]:
        """Any multiple of 16 is one wgmma. A swapped tile shares out M as evenly as it can."""
        even = sorted({cdiv(problem.m, 16 * count) * 16 for count in range(1, 9)})
        upright = ((rows, width, False) for rows in HEIGHTS for width in range(32, 257, 16))
        swapped = ((rows, width, True) for rows in even if rows % MMA_M for width in HEIGHTS)
        for rows, width, swap in itertools.chain(upright, swapped):
            if worth_a_tile(problem, rows, width) and (rows > 16 or problem.m <= 16):
                threads = _threads(width if swap else rows)
                tile = cls(rows, width, line_of_k(problem), threads, group_m=cdiv(BAND_ROWS, rows), swap=swap)
                yield from tile._variants(problem, device)
        yield cls(MMA_M, MMA_M, line_of_k(problem)).fitted(problem, device)

    def _variants(self, problem: Problem, device: Device) -> Iterator[Self]:
        """A tile's splits, its ping-pong where a block has several, and its larger operand's multicast."""
        tiles, teams = self.tiles(problem), [self]
        if tiles > 2 * device.sm_count and self.block_m * self.block_n < 64 * min(problem.m, 128):
            return  # too small, where there are enough to go round
        if tiles > device.sm_count and problem.m > MMA_M:
            teams.append(replace(self, threads=256, pingpong=True))
        larger, partners = (
            ("a", cdiv(problem.n, self.block_n))
            if self.block_m > self.block_n
            else ("b", cdiv(problem.m, self.block_m))
        )
        pairs_up = (partners % 2 == 0 or partners > 8) and 2 * tiles > device.sm_count
        for team in teams:
            if not (team._mode_invalid(problem) or team._tile_invalid(problem)):
                config = team.fitted(problem, device)
                most = replace(config, split_k=MOST_PARTS).schedule(problem, device).parts
                yield from (replace(config, split_k=parts) for parts in splits(most))
                if pairs_up and not problem.groups:
                    yield replace(config, multicast=larger)

    def grid(self, problem: Problem, device: Device) -> Grid:
        mode = SplitKMode.CLUSTER if self.clustered_parts(problem, device) > 1 else SplitKMode.SHARED
        grid = Grid(self.height, self.breadth, self.block_k, self.num_stages, self.team, self.swap)
        grid = grid.scheduled(self.schedule(problem, device), mode)
        missing = 0 if problem.groups else -problem.m % self.loaded_rows(problem)
        return grid._replace(products=self.queued_products(problem), pair=self.pair, missing_rows=missing)

    def terms(self, problem: Problem, device: Device) -> Terms:
        terms, paired = super().terms(problem, device), self.multicast != "none"
        if self.pingpong:  # a store runs under the next tile
            terms["between.pingpong"] = SMALL * terms.pop("between.stores")
        return terms | {
            "serial.multicast": SMALL * paired,
            "serial.swapped_store": SMALL * self.swap * terms["serial.store"],
            "factor.multicast": paired,
            "factor.pingpong": self.pingpong,
            "factor.ahead": self.looks_ahead(problem, device),
        }

    def fitted(self, problem: Problem, device: Device) -> Self:
        def fits(stages: int, buffers: int) -> bool:
            config = replace(self, num_stages=stages, out_stages=buffers)
            return config.shared_bytes(problem) <= device.shared_memory

        stages, buffers = deepest_pipeline(fits)
        return replace(self, num_stages=stages, out_stages=buffers)

    def pinned(self, pins: Config, problem: Problem, device: Device) -> Config:
        """A pinned tile gets threads and a pipeline of its own, and not the split that suited another."""
        asked: dict[str, Any] = dict(super().pinned(pins, problem, device))
        if not pins.keys() & {"block_m", "block_n", "threads", "multicast", "pingpong", "swap", "split_k"}:
            return asked
        tile, pingpong = {key: asked[key] for key in ("block_m", "block_n")}, bool(pins.get("pingpong"))
        swap = bool(pins.get("swap", tile["block_m"] % MMA_M and not tile["block_n"] % MMA_M))
        tall = "block_n" if swap else "block_m"
        multiple = asked["threads"] // 2 if "threads" in pins and not pingpong else MMA_M
        tile[tall] = cdiv(tile[tall], max(multiple, MMA_M)) * max(multiple, MMA_M)
        threads = int(pins.get("threads", 256 if pingpong else _threads(tile[tall])))
        config = replace(
            self, **tile, threads=threads, swap=swap, pingpong=pingpong, split_k=1, multicast="none"
        )
        return config.fitted(problem, device).as_config(device) | dict(pins)
