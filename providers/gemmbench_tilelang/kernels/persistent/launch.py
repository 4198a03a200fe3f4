"""The persistent kernel's grid, compiler options and layout of scales."""

from dataclasses import replace
from typing import Any

import torch
from tilelang import PassConfigKey

from gemmbench import SCALE_BLOCK, Device, Problem, cdiv
from gemmbench_tilelang.kernels.persistent.config import PersistentConfig
from gemmbench_tilelang.kernels.persistent.kernel import persistent
from gemmbench_tilelang.launch import TileLangLauncher


class PersistentLauncher(TileLangLauncher):
    program = staticmethod(persistent)

    def __init__(self, problem: Problem, device: Device, config: PersistentConfig) -> None:
        super().__init__(problem, device, config)
        self.config, self.workspace = config, [config.blocks(problem, device)]
        p = self.buffers
        p.a, p.b, p.out = p.a[1:], p.b[1:], p.out[1:]  # it has no batch dimension
        if problem.recipe.b_scaling == "block":
            p.b_scale = (
                1,
                cdiv(problem.k, SCALE_BLOCK),
                cdiv(problem.n, config.block_n) * config.scale_slots,
            )

    @staticmethod
    def pass_configs(config: PersistentConfig) -> dict[str, bool]:
        """It has its own roles and barriers, and its buffers are all live at once."""
        return {
            PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: True,
            PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True,
            PassConfigKey.TL_DISABLE_SHARED_MEMORY_REUSE: True,
        }

    @staticmethod
    def built_for(problem: Problem) -> Problem:
        """The sizes are arguments."""
        return replace(problem, m=1, n=1, k=1)

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        if self.problem.recipe.b_scaling == "block":
            b = replace(b, scale=b.scale[:, self._scale_columns().to(b.scale.device)].T)
        return super().pack(a, b)

    def _scale_columns(self) -> torch.Tensor:
        """For each slot of each tile, the block of B whose scale it holds."""
        n, config = self.problem.n, self.config
        starts = torch.arange(0, n, config.block_n)[:, None]
        columns = starts + config.scale_span * torch.arange(config.scale_slots)
        return columns.flatten().clamp(max=n - 1) // SCALE_BLOCK
