"""The specialized kernel's keys, constraints and heuristic."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from gemmbench import ELEMENTS, Device, Problem
from gemmbench_providers.common.config import halves, with_epilogue
from gemmbench_providers.common.cost import DECODE_ROWS, TUNED_TILINGS, Tile, beyond_decode, ranked
from gemmbench_providers.common.elements import CACHE_LINE_BITS, promotes
from gemmbench_providers.common.schedule import (
    BAND_ROWS,
    HEIGHTS,
    MMA_M,
    MOST_PARTS,
    deepest_pipeline,
    misaligned_groups,
    products_in_flight,
    too_many_tiles,
)
from gemmbench_providers.triton.config import (
    WarpSpecializedConfig,
    line_of_k,
    next_power_of_2,
    uses_tensor_cores,
)
from gemmbench_providers.triton.kernels.decode.config import DecodeConfig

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

    def tile(self, problem: Problem) -> Tile:
        n_subs = self.n_subs(problem)
        return Tile(self.block_m, n_subs, n_subs[-1] * ELEMENTS[problem.out_dtype].bits < CACHE_LINE_BITS)

    def fits(self, problem: Problem, device: Device) -> bool:
        """Gluon allocates just what the kernel asks for."""
        scales = 4 * next_power_of_2(self.block_m) * (problem.recipe.a_scaling == "block")
        output = self.out_stages * self.consumers * MMA_M * 128
        return self.num_stages * (self.stage_bytes(problem) + scales) + output <= device.shared_memory - 512

    def invalid(self, problem: Problem, device: Device) -> str | None:
        recipe = problem.recipe
        if device.capability != 90:
            return "the specialized kernel needs sm_90"
        if reason := self.not_one_nt_product(problem):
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
        m_subs = self.block_m // (MMA_M * self.consumers) + promotes(problem)
        if m_subs * self.block_n // 2 > (128 if self.consumers == 3 else 192):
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
    def leads(cls, problem: Problem, device: Device) -> bool:
        if beyond_decode(problem, device):
            return True
        narrow = problem.recipe.b_format.bits == 8
        if problem.m <= DECODE_ROWS // 2 and not narrow:
            return False
        # A swapped decode kernel's work on 8-bit weights grows with the rows. With fewer, or with wider
        # weights, this kernel wins where its narrow tiles spare it a split.
        if narrow and problem.m > DECODE_ROWS // 4:
            return True
        decode, own = DecodeConfig.heuristic(problem, device), cls.heuristic(problem, device)
        return decode.split_k > 1 and (own.tail_pieces == 1 or problem.m > 3 * DECODE_ROWS // 4)

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        return next(cls.by_cost(problem, device), cls(MMA_M, MMA_M, line_of_k(problem)))

    @classmethod
    def by_cost(cls, problem: Problem, device: Device) -> Iterator[Self]:
        """Every tile and split of K, in the cost model's order."""
        sizes = (cls(m, n, line_of_k(problem), group_m=BAND_ROWS // m) for m in HEIGHTS for n in _WIDTHS[1:])
        valid = {config.tile(problem): config for config in sizes if not config.invalid(problem, device)}
        for tile, parts in ranked(problem, device, valid):
            yield replace(valid[tile], tail_pieces=parts).fitted(problem, device)

    def fitted(self, problem: Problem, device: Device) -> Self:
        stages, buffers = deepest_pipeline(
            lambda stages, buffers: replace(self, num_stages=stages, out_stages=buffers).fits(problem, device)
        )
        return replace(self, num_stages=stages, out_stages=buffers)

    def tuning_candidates(self, problem: Problem, device: Device) -> Iterator[Self]:
        yield from itertools.islice(self.by_cost(problem, device), TUNED_TILINGS)
        yield replace(self, num_stages=max(2, self.num_stages * 2 // 3))
