"""The specialized kernel's keys, constraints and configs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from gemmbench import ELEMENTS, Device, Problem
from gemmbench_providers.common.config import halves, with_epilogue
from gemmbench_providers.common.cost import Terms
from gemmbench_providers.common.elements import CACHE_LINE_BITS, promotes
from gemmbench_providers.common.schedule import (
    BAND_ROWS,
    HEIGHTS,
    MMA_M,
    MOST_PARTS,
    SplitKMode,
    deepest_pipeline,
    misaligned_groups,
    products_in_flight,
    too_many_tiles,
    worth_a_tile,
)
from gemmbench_providers.common.terms import SMALL, Grid
from gemmbench_providers.triton.config import (
    WarpSpecializedConfig,
    line_of_k,
    next_power_of_2,
    uses_tensor_cores,
)

_WIDTHS = (16, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256)


@dataclass(frozen=True)
class SpecializedConfig(WarpSpecializedConfig):
    kernel = "specialized"

    out_stages: int = 2
    """Each warpgroup's buffers for the output, each 128 bytes wide."""

    @property
    def scale_alignment(self) -> int:
        return 4  # TMA starts each run on 16 bytes

    @classmethod
    def fused_problem(cls, problem: Problem) -> Problem:
        return with_epilogue(problem)

    @property
    def consumers(self) -> int:
        return 2 if self.block_m == 4 * MMA_M else self.block_m // MMA_M

    def n_subs(self, problem: Problem) -> tuple[int, ...]:
        """The width in powers of two. An 8-bit wgmma is at most 128 wide, as is a block scale."""
        if halves(problem) > 1:
            return (self.block_n // 2,) * 2
        widest = 128 if self.consumers == 3 else 16 * problem.recipe.a_format.bits
        first = min(1 << self.block_n.bit_length() - 1, widest)
        return (first, self.block_n - first) if self.block_n > first else (first,)

    def products(self, problem: Problem) -> int:
        """Half the stages are left to the loads. Several warpgroups gain nothing past two products."""
        most = self.num_stages // 2 if self.consumers == 1 else min(2, self.num_stages // 2)
        return products_in_flight(problem, self.block_m, self.block_n, most)

    def last_rows(self, problem: Problem) -> int | None:
        """TMA is slow to fill rows that do not exist with zeros, so a lone tile's last m_sub loads fewer."""
        rows = problem.stored_rows - (self.block_m - MMA_M)
        return next_power_of_2(rows) if 0 < rows <= MMA_M // 2 else None

    def spills(self, problem: Problem) -> bool:
        m_subs = self.block_m // (MMA_M * self.consumers) + promotes(problem)
        return m_subs * self.block_n // 2 > (128 if self.consumers == 3 else 192)

    def fits(self, problem: Problem, device: Device) -> bool:
        """Gluon allocates just what the kernel asks for."""
        scales = 4 * next_power_of_2(self.block_m) * (problem.recipe.a_scaling == "block")
        output = self.out_stages * self.consumers * MMA_M * 128
        return self.num_stages * (self.stage_bytes(problem) + scales) + output <= device.shared_memory - 512

    def invalid(self, problem: Problem, device: Device) -> str | None:
        recipe = problem.recipe
        if device.capability != 90:
            return "the specialized kernel needs sm_90"
        if reason := self.not_one_nt_product(problem, accumulates=True):
            return reason
        if recipe.a != recipe.b or recipe.a_format.bits > 16 or ELEMENTS[problem.out_dtype].bits < 16:
            return "the specialized kernel takes like operands of 8 or 16 bits, with 16- or 32-bit outputs"
        if self.block_k * recipe.a_format.bits != CACHE_LINE_BITS:
            return "the specialized kernel takes 128 bytes of K at a time"
        if self.block_m not in HEIGHTS:
            return "the specialized kernel's tile has 64, 128, 192 or 256 rows"
        if self.block_n not in _WIDTHS:
            return "block_n must be a power of two from 16 to 256, or the sum of two"
        if halves(problem) > 1 and self.block_n not in (32, 64, 128, 256):
            return "with swiglu, block_n must be a power of two from 32 to 256"
        if self.spills(problem):
            return "the tile's accumulators do not fit in the registers"
        if not 1 <= self.tail_pieces <= MOST_PARTS:
            return f"tail_pieces must be from 1 to {MOST_PARTS}"
        if not (1 <= self.out_stages <= 8 and self.num_stages >= 2):
            return "out_stages must be from 1 to 8, and num_stages at least 2"
        return (
            self.not_positive("group_m")
            or too_many_tiles(problem, self.block_m, self.block_n, self.block_k)
            or misaligned_groups(problem)
            or problem.misaligned()
            or self.too_large(problem, device)
        )

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        return uses_tensor_cores(problem)

    @classmethod
    def space(cls, problem: Problem, device: Device) -> Iterator[Self]:
        for rows, width in itertools.product(HEIGHTS, _WIDTHS[1:]):
            tile = cls(rows, width, line_of_k(problem), group_m=BAND_ROWS // rows)
            if worth_a_tile(problem, rows, width) and not tile.spills(problem):
                yield from tile.splits(problem, device, MOST_PARTS)

    def grid(self, problem: Problem, device: Device) -> Grid:
        grid = Grid(self.block_m, self.block_n, self.block_k, self.num_stages, self.consumers)
        grid = grid.scheduled(self.schedule(problem, device), SplitKMode.SHARED)
        missing = 0 if problem.groups else -problem.m % (self.last_rows(problem) or MMA_M)
        return grid._replace(products=self.products(problem), missing_rows=missing)

    def terms(self, problem: Problem, device: Device) -> Terms:
        """A second n_sub reads A again, and one that is narrower than a line cannot leave by TMA."""
        terms, n_subs = super().terms(problem, device), self.n_subs(problem)
        direct = n_subs[-1] * ELEMENTS[problem.out_dtype].bits < CACHE_LINE_BITS
        return terms | {
            "shared.second_n_sub": terms["shared.left"] * (len(n_subs) - 1),
            "between.direct_stores": terms["between.tiles"] * direct * self.block_m / MMA_M,
            "serial.direct_stores": SMALL * direct * self.block_m / MMA_M,
            "factor.n_subs": len(n_subs) - 1,
        }

    def fitted(self, problem: Problem, device: Device) -> Self:
        stages, buffers = deepest_pipeline(
            lambda stages, buffers: replace(self, num_stages=stages, out_stages=buffers).fits(problem, device)
        )
        return replace(self, num_stages=stages, out_stages=buffers)
