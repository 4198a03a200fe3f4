"""The dequantising kernel's grid, and its layout of the weights."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from tilelang import PassConfigKey

from gemmbench import Device, Grouped, Groups, Problem, data_and_scale, matrix_and_bias
from gemmbench_providers.common.weights import laid_out
from gemmbench_providers.tilelang.kernels.dequant.config import RUN, DequantConfig
from gemmbench_providers.tilelang.kernels.dequant.kernel import dequant
from gemmbench_providers.tilelang.launch import BRIEF_PROOFS, TileLangLauncher


class Launcher(TileLangLauncher):
    program = staticmethod(dequant)

    def __init__(self, problem: Problem, device: Device, config: DequantConfig) -> None:
        super().__init__(problem, device, config)
        self.config, self.items = config, config.tiles(problem) * config.split_k
        self.blocks = min(self.items, device.sm_count) if config.persists(problem, device) else self.items

    @staticmethod
    def pass_configs(config: DequantConfig) -> dict[str, Any]:
        """It has its own roles and barriers."""
        return {
            PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: True,
            PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True,
            PassConfigKey.TL_ENABLE_AGGRESSIVE_SHARED_MEMORY_MERGE: True,
            **BRIEF_PROOFS,
        }

    @staticmethod
    def built_for(problem: Problem, config: DequantConfig) -> Problem:
        """The sizes are arguments. Of N it matters only whether two columns can be stored together."""
        n = 2 + problem.n % 2
        return replace(problem, m=1, n=n, k=RUN, groups=problem.groups and Groups((1,)))

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        routing = [a.starts, a.rows] if isinstance(a, Grouped) else []
        return (data_and_scale(a)[0], None, routing), self.pack_weights(b)

    def pack_weights(self, b: Any) -> Any:
        """Each step of a tile is one line of words, with its scales."""
        config = self.config
        words, scales, global_scale = laid_out(matrix_and_bias(b)[0], self.problem, config.block_n, RUN)
        # A thread takes two neighbouring columns, and a warp reads neighbouring words.
        codes = words.unflatten(5, (-1, 4)).unflatten(3, (-1, 2)).movedim((4, 6), (3, 4))
        runs = torch.cat([codes.flatten(3), scales.flatten(3)], 3)
        runs = torch.nn.functional.pad(runs, (0, 0, 0, -runs.shape[2] % (config.block_k // RUN)))
        weights = runs.view(torch.uint32).view(-1, config.stage_words(self.problem))
        if global_scale is None:
            global_scale = torch.ones(len(words), device=words.device)
        bias = self.bias(b)
        if bias is not None and self.problem.activation == "swiglu":
            bias = bias.unflatten(1, (2, -1)).mT.flatten(1)
        return weights, global_scale, bias

    def __call__(self, a: Any, b: Any, out: torch.Tensor) -> None:
        (data, _, routing), (weights, global_scale, bias) = a, b
        bias = self._no_bias if bias is None else bias
        self._kernel(data, weights, global_scale, bias, out, *self.tables(routing), self.blocks, self.items)


class GatheringLauncher(Launcher):
    program = staticmethod(partial(dequant, gathers=True))
