"""Bind a kernel to a problem and a tiling: its grid, workspace and arguments."""

from dataclasses import replace
from typing import Any

import torch
from triton.runtime.errors import OutOfResources
from triton.tools.tensor_descriptor import TensorDescriptor

from gemmbench import Device, Grouped, Problem, Scaled, Unsupported, data_and_scale
from gemmbench_triton.config import AMD_OPTIONS, Tiling
from gemmbench_triton.kernels.decode import decode_gemm
from gemmbench_triton.kernels.persistent import persistent_gemm
from gemmbench_triton.kernels.tiled import tiled_gemm


class Launcher:
    def __init__(self, problem: Problem, device: Device, tiling: Tiling) -> None:
        self.problem, self.tiling = problem, tiling
        self.grid = (tiling.programs(problem, device),)
        shared_tiles = tiling.tiles(problem) if tiling.split_k > 1 else 0
        partial_type = torch.int32 if problem.dtype == "int8" else torch.float32
        size = shared_tiles * tiling.split_k * tiling.block_m * tiling.block_n
        self._workspace = {
            "partials": torch.empty(max(1, size), dtype=partial_type, device=device.id),
            "arrivals": torch.zeros(max(1, shared_tiles), dtype=torch.int32, device=device.id),
        }
        self.kernel, self._own_arguments = {
            "tiled": (tiled_gemm, self._tiled),
            "decode": (decode_gemm, self._decode),
            "persistent": (persistent_gemm, self._persistent),
        }[tiling.kernel]
        self._fixed = {
            "M": problem.stored_rows,
            "N": problem.n,
            "K": problem.k,
            "BLOCK_M": tiling.block_m,
            "BLOCK_N": tiling.block_n,
            "BLOCK_K": tiling.block_k,
            "SCALING": "weights" if problem.dtype == "bf16_fp8" else problem.recipe.a_scaling,
            "PRECISION": "tf32" if problem.dtype == "tf32" else "ieee",
            "num_warps": tiling.num_warps,
            "num_stages": tiling.num_stages,
            **{key: getattr(tiling, key) for key in AMD_OPTIONS if device.vendor == "amd"},
        }

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        """A's block scales go M-major, so that one step along K reads one run of them."""
        if isinstance(a, Grouped):
            return replace(a, matrix=self.pack(a.matrix, b)[0]), b
        if isinstance(a, Scaled):
            a = replace(a, scale=a.scale.mT.contiguous().mT)
        return a, b

    def __call__(self, a: Any, b: Any, out: torch.Tensor) -> None:
        try:
            self.kernel[self.grid](**self.arguments(a, b, out))
        except OutOfResources as error:
            raise Unsupported(
                f"the config needs {error.required} of {error.name}; the limit is {error.limit}"
            ) from None

    def arguments(self, a: Any, b: Any, out: torch.Tensor) -> dict[str, Any]:
        (a_data, a_scale), (b_data, b_scale) = data_and_scale(a), data_and_scale(b)
        arguments = {
            **self._fixed,
            "a_scale": a_scale,
            "b_scale": b_scale,
            **self._own_arguments(a_data, b_data, out),
        }
        if isinstance(a, Grouped):
            arguments |= {"group_starts": a.starts, "group_rows": a.rows}
        return arguments

    def _tiled(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> dict[str, Any]:
        problem, tiling = self.problem, self.tiling
        return {
            "a": a,
            "b": b,
            "out": out,
            **self._workspace,
            "group_starts": None,
            "group_rows": None,
            "tiles_m": tiling.tile_rows(problem),
            "stride_am": a.stride(-2),
            "stride_ak": a.stride(-1),
            "stride_bk": b.stride(-2),
            "stride_bn": b.stride(-1),
            "GROUP_M": tiling.group_m,
            "SPLIT_K": tiling.split_k,
            "GROUPS": problem.groups.count if problem.groups else 0,
            "K_TAIL": problem.k % tiling.block_k != 0,
            "ACCUMULATE": problem.accumulate,
        }

    def _decode(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> dict[str, Any]:
        tiling = self.tiling
        return {
            "a": _describe(a, "n", tiling.block_m, tiling.block_k) if tiling.tma else a,
            "b": _describe(b, "t", tiling.block_k, tiling.block_n) if tiling.tma else b,
            "out": out,
            **self._workspace,
            "SPLIT_K": tiling.split_k,
            "STAGES": tiling.num_stages,
            "SWAP": tiling.swap,
            "TMA": tiling.tma,
            "ACCUMULATE": self.problem.accumulate,
        }

    def _persistent(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> dict[str, Any]:
        layout, tiling = self.problem.layout, self.tiling
        return {
            "a": _describe(a, layout[0], tiling.block_m, tiling.block_k),
            "b": _describe(b, layout[1], tiling.block_k, tiling.block_n),
            "out": _describe(out, "n", tiling.block_m, tiling.block_n // 2),
            "GROUP_M": tiling.group_m,
            "PROGRAMS": self.grid[0],
            "STAGES": tiling.num_stages,
            "LAYOUT": layout,
        }


def _describe(matrix: torch.Tensor, layout: str, rows: int, columns: int) -> TensorDescriptor:
    """A TMA descriptor of the matrix as it is stored, for tiles of the logical size given."""
    order = 1 if layout == "n" else -1
    shape = list(matrix.shape)[::order]
    return TensorDescriptor(matrix, shape, [shape[1], 1], [rows, columns][::order])
