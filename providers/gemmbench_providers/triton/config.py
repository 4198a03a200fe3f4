"""The keys and constraints that the Triton kernels have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from gemmbench import SCALE_BLOCK, Config, Device, Problem, cdiv
from gemmbench_providers.common.config import KernelConfig
from gemmbench_providers.common.cost import Terms
from gemmbench_providers.common.elements import CACHE_LINE_BITS, promotes
from gemmbench_providers.common.schedule import MMA_M, Schedule, splits, tile_rows
from gemmbench_providers.common.terms import Grid

AMD_OPTIONS = ("matrix_instr_nonkdim", "kpack", "waves_per_eu")
_MOST_PARTS, _MOST_RESIDENT = 64, 4
_OTHER_REGISTERS = 32  # the least that a thread needs beside its accumulators


def line_of_k(problem: Problem) -> int:
    """The elements of B in a cache line."""
    return CACHE_LINE_BITS // problem.recipe.b_format.bits


def next_power_of_2(size: int, least: int = 16) -> int:
    return max(least, 1 << (size - 1).bit_length())


def uses_tensor_cores(problem: Problem) -> bool:
    """Without them, no kernel has anything to gain over the general one."""
    return problem.recipe.math != "fp32"


def needs_tma(problem: Problem, device: Device, output: bool) -> str | None:
    """Why TMA cannot move the operands, and with `output` the result."""
    if device.is_gpu and device.capability < 90:
        return "TMA needs sm_90 or later"
    return problem.misaligned(output=output)


@dataclass(frozen=True)
class TritonConfig(KernelConfig):
    num_stages: int = field(default=3, kw_only=True)
    matrix_instr_nonkdim: int = field(default=16, kw_only=True)
    kpack: int = field(default=1, kw_only=True)
    waves_per_eu: int = field(default=0, kw_only=True)

    def as_config(self, device: Device) -> dict[str, Any]:
        """AMD's options come last, and only on AMD."""
        values = super().as_config(device)
        options = {key: values.pop(key) for key in AMD_OPTIONS}
        return values | options if device.vendor == "amd" else values

    def tiles(self, problem: Problem) -> int:
        return problem.batch * tile_rows(problem, self.block_m) * cdiv(problem.n, self.block_n)

    def stage_bytes(self, problem: Problem) -> int:
        recipe = problem.recipe
        return (self.block_m * recipe.a_format.bits + self.block_n * recipe.b_format.bits) * self.block_k // 8

    @abstractmethod
    def programs(self, problem: Problem, device: Device) -> int:
        """The size of the grid."""

    @abstractmethod
    def fits(self, problem: Problem, device: Device) -> bool:
        """Whether there is the shared memory for one program."""

    def invalid(self, problem: Problem, device: Device) -> str | None:
        for key in ("block_m", "block_n", "block_k"):
            if reason := self._not_power_of_2(key, 16, 1024):
                return reason
        return self.operands_invalid(problem) or self.not_positive("num_stages")

    def operands_invalid(self, problem: Problem) -> str | None:
        """For a kernel that gives the tensor cores B as it is stored."""
        if problem.recipe.b_format.bits < 8:
            return "4-bit weights need the dequant kernel"
        if problem.recipe.math in ("fp8", "int8") and self.block_k < 32:
            return "an 8-bit MMA needs block_k of at least 32"
        if problem.recipe.b_scaling == "block" and max(self.block_n, self.block_k) > SCALE_BLOCK:
            return f"with block scales, block_n and block_k can be at most {SCALE_BLOCK}"
        return None

    def fitted(self, problem: Problem, device: Device) -> Self:
        config = self._for_amd(problem) if device.vendor == "amd" else self
        while not config.fits(problem, device) and config.num_stages > 2:
            config = replace(config, num_stages=config.num_stages - 1)
        while not config.fits(problem, device) and config.block_k > 32:
            config = replace(config, block_k=config.block_k // 2)
        return config

    def _for_amd(self, problem: Problem) -> Self:
        """From AMD's tuning guide for the MI300X; never measured here."""
        full_lines = self.block_k * problem.recipe.a_format.bits >= CACHE_LINE_BITS
        small = self.block_m * self.block_n <= 128 * 64
        return replace(
            self,
            num_stages=2,  # 64 KiB of LDS holds no deeper pipeline
            matrix_instr_nonkdim=16,  # 16x16 MFMA draws less power than 32x32, and fits small tiles
            kpack=2 if full_lines else 1,  # 16-byte LDS reads
            waves_per_eu=2 if small else 0,  # small tiles leave the registers
        )

    def _not_power_of_2(self, key: str, least: int, most: int) -> str | None:
        value = getattr(self, key)
        if not least <= value <= most or value & (value - 1):
            return f"{key} must be a power of two from {least} to {most}, not {value}"
        return None

    def _batched_or_grouped(self, problem: Problem) -> str | None:
        if problem.batch > 1 or problem.groups:
            return f"the {self.kernel} kernel takes neither batches nor groups"
        return None


@dataclass(frozen=True)
class PipelinedConfig(TritonConfig):
    """For a kernel whose pipeline and warps the compiler lays out."""

    num_warps: int = 4

    def as_config(self, device: Device) -> dict[str, Any]:
        """`num_warps` stands before `num_stages`, as in stored runs."""
        first = dict.fromkeys(("kernel", "block_m", "block_n", "block_k", "num_warps"))
        return first | super().as_config(device)

    def pipeline_bytes(self, problem: Problem, device: Device) -> int:
        """The shared memory that the operands' stages take; AMD's pipeliner keeps one in registers."""
        return max(1, self.num_stages - (device.vendor == "amd")) * self.stage_bytes(problem)

    def shared_bytes(self, problem: Problem, device: Device) -> int:
        return self.pipeline_bytes(problem, device)

    def fits(self, problem: Problem, device: Device) -> bool:
        room = device.shared_memory - (0 if device.vendor == "amd" else 1024)
        return not device.is_gpu or self.shared_bytes(problem, device) <= room

    def resident(self, problem: Problem, device: Device) -> int:
        """How many programs an SM holds; none if the accumulators would spill."""
        if not device.is_gpu:
            return 1
        threads = self.num_warps * (64 if device.vendor == "amd" else 32)
        registers = self.block_m * self.block_n * (1 + promotes(problem)) // threads + _OTHER_REGISTERS
        room = device.shared_memory // self.pipeline_bytes(problem, device), 2**16 // (registers * threads)
        return min(room) * (registers < 256)

    def grid(self, problem: Problem, device: Device) -> Grid:
        shape = self.height, self.breadth, self.block_k, self.num_stages, self.num_warps / 4, self.swapped
        return Grid(*shape, resident=max(1, self.resident(problem, device)))

    def terms(self, problem: Problem, device: Device) -> Terms:
        """A tile that is too low for its warps' wgmmas gets the older, synchronous instruction."""
        return super().terms(problem, device) | {
            "factor.no_wgmma": self.height < MMA_M,
            "factor.warps_across": self.height < 16 * self.num_warps,
        }

    def invalid(self, problem: Problem, device: Device) -> str | None:
        return super().invalid(problem, device) or self._not_power_of_2("num_warps", 1, 16)


@dataclass(frozen=True)
class SplitKConfig(PipelinedConfig):
    """For a kernel with one program for each part of each tile."""

    split_k: int = 1

    def programs(self, problem: Problem, device: Device) -> int:
        return self.tiles(problem) * self.split_k

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if self.split_k > _MOST_PARTS:
            return f"split_k can be at most {_MOST_PARTS}"
        return super().invalid(problem, device) or self.not_positive("split_k")

    def grid(self, problem: Problem, device: Device) -> Grid:
        return super().grid(problem, device)._replace(parts=self.split_k)

    def splits(self, problem: Problem, device: Device) -> Iterator[Self]:
        """This config as it fits the device, with each split of K whose parts all find room at once."""
        config = self.fitted(problem, device)
        if resident := min(config.resident(problem, device), _MOST_RESIDENT):
            most = min(
                resident * device.sm_count // config.tiles(problem), problem.k // config.block_k // 2, 16
            )
            yield from (replace(config, split_k=parts) for parts in splits(most))


@dataclass(frozen=True)
class WarpSpecializedConfig(TritonConfig):
    """For a Gluon kernel, whose one program on each SM walks over the tiles."""

    group_m: int = 8
    tail_pieces: int = 1
    """Into how many parts, at most, K is split for the tiles of a part-empty last wave."""

    def schedule(self, problem: Problem, device: Device) -> Schedule:
        most_parts = 1 if problem.groups or problem.accumulate else self.tail_pieces
        return Schedule.of(self.tiles(problem), cdiv(problem.k, self.block_k), device.sm_count, most_parts)

    def programs(self, problem: Problem, device: Device) -> int:
        return self.schedule(problem, device).programs

    def splits(self, problem: Problem, device: Device, most: int) -> Iterator[Self]:
        config = self.fitted(problem, device)
        most = replace(config, tail_pieces=most).schedule(problem, device).parts
        return (replace(config, tail_pieces=parts) for parts in splits(most))

    def too_large(self, problem: Problem, device: Device) -> str | None:
        return None if self.fits(problem, device) else "the stages do not fit in shared memory"

    def pinned(self, pins: Config, problem: Problem, device: Device) -> Config:
        """A pinned tile gets a pipeline of its own, and not the split that suited another."""
        config = super().pinned(pins, problem, device)
        if not pins.keys() & {"block_m", "block_n"}:
            return config
        tile: dict[str, Any] = {key: config[key] for key in ("block_m", "block_n")}
        return replace(self, **tile, tail_pieces=1).fitted(problem, device).as_config(device) | dict(pins)
