"""The launches of `kernels`. From sm_90 on, each may start while the kernel before it ends."""

from typing import Any

import torch
from triton import next_power_of_2

from gemmbench import Device, Problem, Scaled, cdiv
from gemmbench_providers.common.unfused import kernels

_BLOCK = 2048  # elements: 32 bytes for each thread of four warps, which keeps enough loads in flight
_LATENCY_BOUND = 2**20  # elements; up to here, each thread gets half as many
_PEAKS = 512


def overlap_arguments(device: Device) -> dict[str, Any]:
    """For programmatic dependent launch, where there is any; other backends do not know the option."""
    return {"PDL": True, "launch_pdl": True} if device.capability >= 90 else {"PDL": False}


def _tiling(rows: int, width: int, columns: int) -> tuple[tuple[int], dict[str, int]]:
    """The grid, and the arguments for tiles of `columns`."""
    block = _BLOCK if rows * width > _LATENCY_BOUND else _BLOCK // 2
    tile_rows = min(next_power_of_2(rows), max(1, block // columns))
    warps = min(16, max(1, 4 * tile_rows * columns // block))
    grid = cdiv(rows, tile_rows) * cdiv(width, columns)
    return (grid,), {"rows": rows, "ROWS": tile_rows, "COLUMNS": columns, "num_warps": warps}


class Quantizer:
    def __init__(self, problem: Problem, device: Device, into: Scaled) -> None:
        dtype, format = into.data.dtype, problem.recipe.a_format
        largest = float((torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype).max)
        self._overlap, self._whole = overlap_arguments(device), format.scaling == "tensor"
        self._fixed = {"data": into.data, "scale": into.scale, "LARGEST": largest, **self._overlap}
        if self._whole:
            size = problem.stored_rows * problem.k
            self._grid = (cdiv(size, _BLOCK),)
            self._peaks = torch.zeros(_PEAKS, device=device.id)
            self._fixed |= {"peaks": self._peaks, "size": size, "PEAKS": _PEAKS, "BLOCK": _BLOCK}
        else:
            self._grid, tile = _tiling(problem.stored_rows, problem.k, next_power_of_2(into.block[1]))
            self._fixed |= {"scale_pitch": into.scale.stride(1), "K": problem.k, **tile}

    def __call__(self, a: torch.Tensor, row_group: torch.Tensor | None) -> None:
        if self._whole:
            kernels.find_peaks[(min(self._grid[0], _PEAKS),)](
                a, self._peaks, a.numel(), _BLOCK, **self._overlap
            )
            kernels.quantize_tensor[self._grid](a, **self._fixed)
        else:
            kernels.quantize_blocks[self._grid](a, row_group=row_group, **self._fixed)


class Epilogue:
    def __init__(self, problem: Problem, device: Device, activation: str) -> None:
        width = problem.out_columns
        self._grid, tile = _tiling(
            problem.batch * problem.stored_rows, width, min(next_power_of_2(width), 512)
        )
        self._fixed = {
            "BATCH_ROWS": problem.m if problem.batch > 1 else 0,
            "N": problem.n,
            "WIDTH": width,
            "ACTIVATION": activation,
            **tile,
            **overlap_arguments(device),
        }

    def __call__(self, *tensors: torch.Tensor | None) -> None:
        """The product, `out`, A's and B's scales, the bias, and each row's group."""
        kernels.epilogue[self._grid](*tensors, **self._fixed)
