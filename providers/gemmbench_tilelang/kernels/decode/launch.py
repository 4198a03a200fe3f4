"""The decode kernel's workspace for split-K."""

import torch

from gemmbench import Device, Problem, cdiv, torch_dtype
from gemmbench_tilelang.kernels.decode.config import DecodeConfig
from gemmbench_tilelang.kernels.decode.kernel import decode
from gemmbench_tilelang.launch import TileLangLauncher


class DecodeLauncher(TileLangLauncher):
    program = staticmethod(decode)

    def __init__(self, problem: Problem, device: Device, config: DecodeConfig) -> None:
        super().__init__(problem, device, config)
        tiles, accumulator = cdiv(problem.n, config.block_n), torch_dtype(problem.recipe.accumulator, device)
        self.workspace = [
            torch.empty(
                tiles, config.split_k, problem.m, config.block_n, dtype=accumulator, device=device.id
            ),
            torch.zeros(tiles, dtype=torch.int32, device=device.id),
        ]
