"""The decode kernel's workspace for split-K."""

from dataclasses import replace
from typing import Any

import torch

from gemmbench import Device, Problem, cdiv, torch_dtype
from gemmbench_tilelang.kernels.decode.config import DecodeConfig
from gemmbench_tilelang.kernels.decode.kernel import decode
from gemmbench_tilelang.launch import TileLangLauncher


class DecodeLauncher(TileLangLauncher):
    program = staticmethod(decode)

    def __init__(self, problem: Problem, device: Device, config: DecodeConfig) -> None:
        super().__init__(problem, device, config)
        rows = self.built_for(problem, config).m
        tiles, accumulator = config.tiles(problem), torch_dtype(problem.recipe.accumulator, device)
        self.workspace = [
            torch.empty(tiles, config.split_k, rows, config.block_n, dtype=accumulator, device=device.id),
            torch.zeros(tiles, dtype=torch.int32, device=device.id),
        ]

    def b_extras(self, b: Any) -> list[torch.Tensor]:
        return [self.bias(b)]

    @staticmethod
    def built_for(problem: Problem, config: DecodeConfig) -> Problem:
        """One build serves eight values of M. With more, TMA would be slow to fill the missing rows."""
        return replace(problem, m=cdiv(problem.m, 8) * 8)
