"""The tiled kernel's arguments."""

from typing import Any

import torch

from gemmbench import Device, Grouped, Problem, data_and_scale
from gemmbench_providers.common.schedule import tile_rows
from gemmbench_providers.triton.config import uses_tensor_cores
from gemmbench_providers.triton.kernels.tiled.config import TiledConfig
from gemmbench_providers.triton.kernels.tiled.kernel import tiled_gemm
from gemmbench_providers.triton.launch import TritonLauncher, pipeline_arguments


class Launcher(TritonLauncher):
    kernel = tiled_gemm

    def __init__(self, problem: Problem, device: Device, config: TiledConfig) -> None:
        super().__init__(problem, device, config)
        self.split_k(config)
        self.fixed |= {
            **pipeline_arguments(problem, device, config),
            "tiles_m": tile_rows(problem, config.block_m),
            "GROUP_M": config.group_m,
            "GROUPS": problem.groups.count if problem.groups else 0,
            "K_TAIL": problem.k % config.block_k != 0,
            "ACCUMULATE": problem.accumulate,
        }

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        """Without tensor cores a thread reads B along N, and would meet bank conflicts if it were K-major."""
        return super().pack(a, b if uses_tensor_cores(self.problem) else b.contiguous())

    def operands(self, a: Any, b: Any, out: torch.Tensor) -> dict[str, Any]:
        starts, rows = (a.starts, a.rows) if isinstance(a, Grouped) else (None, None)
        (a, a_scale), (b, b_scale) = data_and_scale(a), data_and_scale(b)
        return {
            "a": a,
            "b": b,
            "out": out,
            "a_scale": a_scale,
            "b_scale": b_scale,
            "group_starts": starts,
            "group_rows": rows,
            "stride_am": a.stride(-2),
            "stride_ak": a.stride(-1),
            "stride_bk": b.stride(-2),
            "stride_bn": b.stride(-1),
        }
