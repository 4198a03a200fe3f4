"""The persistent kernel's arguments."""

from typing import Any

import torch

from gemmbench import Device, Problem, data_and_scale
from gemmbench_providers.triton.kernels.persistent.config import PersistentConfig
from gemmbench_providers.triton.kernels.persistent.kernel import persistent_gemm
from gemmbench_providers.triton.launch import TritonLauncher, pipeline_arguments, tma_descriptor


class Launcher(TritonLauncher):
    kernel = persistent_gemm

    def __init__(self, problem: Problem, device: Device, config: PersistentConfig) -> None:
        super().__init__(problem, device, config)
        self.config = config
        self.fixed |= {
            **pipeline_arguments(problem, device, config),
            "GROUP_M": config.group_m,
            "PROGRAMS": self.grid[0],
            "STAGES": config.num_stages,
            "LAYOUT": problem.layout,
        }

    def operands(self, a: Any, b: Any, out: torch.Tensor) -> dict[str, Any]:
        (a, a_scale), (b, b_scale) = data_and_scale(a), data_and_scale(b)
        layout, config = self.problem.layout, self.config
        return {
            "a": tma_descriptor(a, layout[0], config.block_m, config.block_k),
            "b": tma_descriptor(b, layout[1], config.block_k, config.block_n),
            "out": tma_descriptor(out, "n", config.block_m, config.block_n // 2),
            "a_scale": a_scale,
            "b_scale": b_scale,
        }
