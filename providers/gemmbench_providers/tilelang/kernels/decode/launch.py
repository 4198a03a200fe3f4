"""The decode kernel's workspace for split-K."""

from dataclasses import replace
from typing import Any

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.tilelang.kernels.decode.config import DecodeConfig
from gemmbench_providers.tilelang.kernels.decode.kernel import decode
from gemmbench_providers.tilelang.launch import BRIEF_PROOFS, TileLangLauncher


class Launcher(TileLangLauncher):
    program = staticmethod(decode)

    def __init__(self, problem: Problem, device: Device, config: DecodeConfig) -> None:
        super().__init__(problem, device, config)
        tiles, rows = config.tiles(problem), self.built_for(problem, config).m
        self.reserve((tiles, config.split_k, rows, config.block_n), tiles, used=config.split_k > 1)

    @staticmethod
    def pass_configs(config: DecodeConfig) -> dict[str, Any]:
        """Placing the barriers between specialised warps takes the longer proofs."""
        return TileLangLauncher.pass_configs(config) | ({} if config.specialize else BRIEF_PROOFS)

    @staticmethod
    def built_for(problem: Problem, config: DecodeConfig) -> Problem:
        """One build serves eight values of M. With more, TMA would be slow to fill the missing rows."""
        return replace(problem, m=cdiv(problem.m, 8) * 8)
