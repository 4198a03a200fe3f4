"""The launches of `kernels`.

From sm_90 on, a quantiser or an epilogue may start while the kernel before it ends.
"""

from typing import Any

import torch
from triton import next_power_of_2

from gemmbench import Device, Problem, Scaled, cdiv, torch_dtype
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
    def __init__(self, problem: Problem, device: Device) -> None:
        format, size = problem.recipe.a_format, problem.stored_rows * problem.k
        dtype = torch_dtype(format.element, device)
        largest = float((torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype).max)
        self._overlap, self._whole = overlap_arguments(device), format.scaling == "tensor"
        self._fixed = {"LARGEST": largest, **self._overlap}
        if self._whole:
            self._grid, self._peaks = (cdiv(size, _BLOCK),), min(next_power_of_2(cdiv(size, _BLOCK)), _PEAKS)
            self._fixed |= {"size": size, "PEAKS": self._peaks, "BLOCK": _BLOCK}
        else:
            self._grid, tile = _tiling(
                problem.stored_rows, problem.k, next_power_of_2(format.block[1] or problem.k)
            )
            self._fixed |= {"K": problem.k, **tile}

    def __call__(self, a: torch.Tensor, into: Scaled, row_group: torch.Tensor | None) -> None:
        if self._whole:
            peaks = into.scale.new_empty(self._peaks)
            kernels.find_peaks[(self._peaks,)](a, peaks, a.numel(), _BLOCK, **self._overlap)
            kernels.quantize_tensor[self._grid](a, into.data, into.scale, peaks, **self._fixed)
        else:
            pitch = into.scale.stride(1)
            kernels.quantize_blocks[self._grid](
                a, into.data, into.scale, row_group, scale_pitch=pitch, **self._fixed
            )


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
