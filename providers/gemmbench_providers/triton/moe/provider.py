"""The adapter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from gemmbench import Config, Device, Experts, Problem, Provider, Routed, Unsupported, reads_only
from gemmbench_providers.common.moe.config import gemm_configs, grouped_gemms, layer_config, layer_violation
from gemmbench_providers.common.provider import FEATURES, launcher_of
from gemmbench_providers.triton.kernels.dequant.config import has_tensor_memory
from gemmbench_providers.triton.moe.config import ExpertConfig

_SHARED = ("block_m", "sort", "early")
_LOWEST = 16  # rows of a tile


class TritonMoe(Provider):
    features = ("moe", *FEATURES)
    contenders = 3

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        recipe = problem.recipe
        if recipe.a != recipe.b and recipe.b_format.bits > 4:
            return f"its MoE kernel does not take {problem.dtype}"
        if recipe.b_format.bits == 4 and has_tensor_memory(device):
            return f"on {device.arch}, Triton does not compile its MoE kernel for 4-bit weights"
        if not device.is_gpu and (recipe.math == "bf16" or problem.requantizes):
            return "Triton's interpreter gets bf16 products and rounding to fp8 wrong"
        return layer_violation(problem, device)

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        """The heuristic's, then with another `early`, then another `sort` or `block_m`, then near ones."""
        gemms = grouped_gemms(problem)
        rows = ExpertConfig.heuristic(gemms[0], device).block_m
        kinds = [(rows, problem.m > _LOWEST), (rows // 2 if rows > _LOWEST else rows, True)]
        best, other = ([ExpertConfig.of_height(gemm, device, *kind) for gemm in gemms] for kind in kinds)
        pairs = [best, [replace(config, early=not config.early) for config in best], other]
        pairs += [[near, best[1]] for near in best[0].neighbours(gemms[0], device)]
        pairs += [[best[0], near] for near in best[1].neighbours(gemms[1], device)]
        configs = []
        for gate_up, down in dict.fromkeys(map(tuple, pairs)):
            first, second = gate_up.as_config(device), down.as_config(device)
            del first["kernel"]
            configs.append(layer_config(first, {key: second[key] for key in first if key not in _SHARED}))
        return configs

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        from gemmbench_providers.common.moe.steps import Steps

        self._problem, self._launchers = problem, []
        for gemm, values in zip(grouped_gemms(problem), gemm_configs(config), strict=True):
            parsed = ExpertConfig(**values)
            if reason := parsed.invalid(gemm, device):
                raise Unsupported(reason)
            if not parsed.sort and problem.m > parsed.block_m:
                raise Unsupported("without sort, block_m must be at least the number of tokens")
            self._launchers.append(launcher_of(parsed)(gemm, device, parsed, problem))
        self._sorts = parsed.sort
        self._steps = Steps(problem, device, parsed.block_m if parsed.sort else 1)

    @reads_only
    def pack(self, a: Routed, b: Experts) -> tuple[Any, Any]:
        gate_up, down = self._launchers
        return a, (gate_up.pack_weights(b.gate_up), down.pack_weights(b.down))

    def run(self, a: Routed, b: Any, out: torch.Tensor) -> None:
        steps, (gate_up, down) = self._steps, self._launchers
        places, tables = None, [a.ids, None, None]
        if self._sorts:
            routing = steps.sort(a.ids, tiles=True)
            places, tables = routing.places, [routing.tile_experts, routing.tokens, routing.ends]
        hidden, results = (out.new_empty(steps.room, width) for width in (self._problem.n, self._problem.k))
        gate_up((*steps.gemm_input(a.tokens), *tables), b[0], hidden)
        down((*steps.gemm_input(hidden, places), *tables), b[1], results)
        steps.combine(results, places, a, out)
