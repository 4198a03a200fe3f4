"""The specialized kernel's keys, constraints and heuristic."""

from dataclasses import dataclass, replace
from typing import Self

from gemmbench import ELEMENTS, Config, Device, Problem, cdiv
from gemmbench_kernels import CACHE_LINE_BITS
from gemmbench_triton.config import DECODE_ROWS, Step, TritonConfig, line_of_k, uses_tensor_cores

_STEP_OVERHEAD = 6000  # what a step along K costs beside its products, in elements of a tile
_BAND_ROWS = 2048  # a wave of tiles is then about square, and so reads least
_CUTS = (1, 2, 4)


@dataclass(frozen=True)
class SpecializedConfig(TritonConfig):
    kernel = "specialized"
    opt_in_keys = frozenset({"tail_pieces", "out_stages"})

    group_m: int = 8
    tail_pieces: int = 1
    """Into how many each tile of a part-empty last wave is cut."""
    out_stages: int = 2
    """The buffers for the output, each 128 bytes wide."""

    def piece(self) -> tuple[int, int]:
        """The size of a piece of the last wave. Two warpgroups need 128 rows."""
        rows = max(128, self.block_m // self.tail_pieces)
        return rows, self.block_m * self.block_n // (self.tail_pieces * rows)

    def waves(self, problem: Problem, device: Device) -> tuple[int, int]:
        """The tiles that are computed whole, and the pieces of the others."""
        tail = self.tiles(problem) % device.sm_count if self.tail_pieces > 1 else 0
        return self.tiles(problem) - tail, tail * self.tail_pieces

    def programs(self, problem: Problem, device: Device) -> int:
        return min(max(self.waves(problem, device)), device.sm_count)

    def fits(self, problem: Problem, device: Device) -> bool:
        """Gluon allocates just what the kernel asks for."""
        stage = self.stage_bytes(problem) + 4 * self.block_m * problem.recipe.scaled
        return self.num_stages * stage + self.out_stages * 128 * 128 <= device.shared_memory - 512

    def invalid(self, problem: Problem, device: Device) -> str | None:
        recipe = problem.recipe
        if reason := (
            super().invalid(problem, device)
            or self.not_positive("group_m")
            or self._batched_or_grouped(problem)
        ):
            return reason
        if device.capability != 90:
            return "the specialized kernel needs sm_90"
        if problem.layout != "nt" or problem.accumulate:
            return "the specialized kernel needs layout nt, and cannot accumulate"
        operands = (
            recipe.a == recipe.b and recipe.a_format.bits <= 16 and recipe.a_scaling in ("none", "block")
        )
        if not operands or ELEMENTS[problem.out_dtype].bits < 16:
            return "the specialized kernel takes fp16, bf16, int8 and fp8_block, with 16- or 32-bit outputs"
        if self.block_k * recipe.a_format.bits != CACHE_LINE_BITS:
            return "the specialized kernel takes 128 bytes of K at a time"
        if self.block_m not in (128, 256) or self.block_m * self.block_n > 128 * 256:
            return "the specialized kernel's tile has 128 or 256 rows, and at most 32768 elements"
        if recipe.math == "int8" and self.block_n > 128:
            return "Triton's int8 wgmma is at most 128 wide"
        if self.tail_pieces not in _CUTS or self.piece()[1] < 64:
            return "tail_pieces must be 1, 2 or 4, and leave pieces of at least 128x64"
        if not 1 <= self.out_stages <= 8:
            return "out_stages must be from 1 to 8"
        return problem.misaligned()

    @classmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        # With fewer tiles than this, the tiled kernel wins by splitting K.
        enough_tiles = cdiv(problem.m, 128) * cdiv(problem.n, 64) >= device.sm_count // 3
        return uses_tensor_cores(problem) and problem.m > DECODE_ROWS and enough_tiles

    @classmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        # An 8-bit wgmma is at most 128 wide: fp8 by its scales, int8 in Triton.
        large = (256, 128) if problem.recipe.a_format.bits == 8 else (128, 256)
        # With scales to stage, a further stage is worth more than a second buffer for the output.
        base = cls(*large, line_of_k(problem), num_stages=8, out_stages=2 - problem.recipe.scaled)
        options = [replace(base, block_m=128, block_n=width) for width in (64, 128)]
        options += [replace(base, tail_pieces=pieces) for pieces in _CUTS]
        best = min(options, key=lambda config: config.cost(problem, device))
        return replace(best, group_m=_BAND_ROWS // best.block_m)

    def cost(self, problem: Problem, device: Device) -> int:
        """The busiest SM's work in a step along K, in elements of a tile."""
        whole, pieces = (cdiv(count, device.sm_count) for count in self.waves(problem, device))
        area = self.block_m * self.block_n
        return whole * (area + _STEP_OVERHEAD) + pieces * (area // self.tail_pieces + _STEP_OVERHEAD)

    def steps(self) -> list[Step]:
        return [*super().steps(), *({"tail_pieces": pieces} for pieces in _CUTS)]

    def pinned(self, pins: Config, device: Device) -> Config:
        if pins.keys() & {"block_m", "block_n"}:  # the heuristic's cut was for its own tile
            pins = {"tail_pieces": 1, **pins}
        return super().pinned(pins, device)

    @staticmethod
    def launcher() -> type:
        from gemmbench_triton.kernels.specialized.launch import SpecializedLauncher

        return SpecializedLauncher
