"""The configs of vLLM's two Triton kernels: those that its own scripts try, in the order of a rough model."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gemmbench import SCALE_BLOCK, Config, Device, Problem, cdiv
from gemmbench_providers.common.cost import overlapped
from gemmbench_providers.common.terms import expected_tile_rows, memory_us

_TRIED = 36
_SIZES = (*range(1, 8192), *range(8192, 2**18, 256))  # at which vLLM's own look-up is read
_FLOPS_PER_SM_US, _L2_BYTES_PER_SM_US = 6e6, 4.5e4  # in 16 bits
_LATENCY_US, _SHARE_OF_PEAK = 0.8, 0.84


class Tiling(NamedTuple):
    BLOCK_SIZE_M: int
    BLOCK_SIZE_N: int
    BLOCK_SIZE_K: int
    GROUP_SIZE_M: int
    num_warps: int
    num_stages: int

    def resident(self, gemm: Problem, device: Device) -> int:
        """How many blocks an SM holds; none if the accumulators would spill."""
        rows, columns, depth, _, warps, stages = self
        registers = rows * columns * (1 + gemm.recipe.scaled) // (32 * warps) + 48
        shared = stages * (rows + columns) * depth * gemm.recipe.b_format.bits // 8 + 1024
        return min(device.shared_memory // shared, 2**16 // (32 * warps * registers)) * (registers < 256)

    def microseconds(self, gemm: Problem, device: Device) -> float:
        """The longest of the tensor cores' time, L2's, the memory's, and that of the loads' latency."""
        rows, columns, depth, _, warps, stages = self
        size, tile_rows = gemm.recipe.b_format.bits // 8, expected_tile_rows(gemm, rows)
        blocks = cdiv(round(tile_rows) * cdiv(gemm.n, columns), device.sm_count)  # on the busiest SM
        together = min(blocks, self.resident(gemm, device))
        # wgmma takes 64 rows for each four warps, and a lone warpgroup leaves gaps.
        share = (1 if rows >= 16 * warps else 0.6) * (1 if together * warps > 4 else 0.7)
        tensor_cores = blocks * rows * columns * gemm.k * size / (share * _FLOPS_PER_SM_US)
        l2 = blocks * (min(rows, gemm.m / tile_rows) + columns) * gemm.k * size / _L2_BYTES_PER_SM_US
        latency = blocks / together * (cdiv(gemm.k, depth) / (stages - 1) + 2) * _LATENCY_US
        return overlapped(tensor_cores, l2, latency, memory_us(gemm.input_bytes / _SHARE_OF_PEAK, device))


def candidates(gemms: Iterable[Problem], device: Device) -> list[Config]:
    """The model is rough, so each further config of one tile counts as 3% slower: more tiles get a try."""
    first, *_ = gemms = list(gemms)
    depths = (SCALE_BLOCK,) if first.recipe.scaled else (64, 128, 256)
    share = first.m / first.matrices  # an expert's mean number of rows
    heights = [rows for rows in (16, 32, 64, 128, 256) if rows <= max(4 * share, 16 if first.groups else 64)]
    space = itertools.product(heights, (32, 64, 128, 256), depths, (1,), (4, 8), (2, 3, 4, 5))
    fitting = (
        tiling
        for tiling in itertools.starmap(Tiling, space)
        if tiling.resident(first, device)
        and 512 * (tiling.num_warps - 4) <= tiling.BLOCK_SIZE_M * tiling.BLOCK_SIZE_N
    )
    time = {tiling: sum(tiling.microseconds(gemm, device) for gemm in gemms) for tiling in fitting}
    ranked: dict[Tiling, float] = {}
    for tiling in sorted(time, key=time.__getitem__):
        # The order of the tiles matters only where several share their weights.
        for group in (16, 1, 64) if 2 * share > tiling.BLOCK_SIZE_M and share > 16 else (1,):
            ranked[tiling._replace(GROUP_SIZE_M=group)] = time[tiling] * 1.03 ** sum(
                other[:2] == tiling[:2] for other in ranked
            )
    return [tiling._asdict() for tiling in sorted(ranked, key=ranked.__getitem__)[:_TRIED]]


def runs_of(config_at: Callable[[int], Config]) -> list[tuple[int, Config]]:
    """A look-up as the first M of each run of one config."""
    return [(next(run), config) for config, run in itertools.groupby(_SIZES, config_at)]
