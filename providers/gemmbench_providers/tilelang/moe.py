"""An MoE layer on the two warp-specialised kernels. The first GEMM gathers its tokens, and ends in SwiGLU."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from gemmbench import Config, Device, Experts, Problem, Provider, Routed, Unsupported, reads_only
from gemmbench_providers.common.moe.config import gemm_configs, grouped_gemms, layer_config, too_many_experts
from gemmbench_providers.common.provider import FEATURES, launcher_of
from gemmbench_providers.common.ranking import ranked, shipped
from gemmbench_providers.common.weights import narrow_weights
from gemmbench_providers.tilelang.kernels.dequant.config import DequantConfig
from gemmbench_providers.tilelang.kernels.specialized.config import SpecializedConfig

_ALIGNMENT = 16  # a warp of the persistent kernel stores so many rows whole
_OFFERED = 12


def _kernel(problem: Problem) -> Any:
    return DequantConfig if narrow_weights(problem) else SpecializedConfig


def _violation(config: Any, gemm: Problem, device: Device) -> str | None:
    if getattr(config, "multicast", "none") != "none":
        return "a layer's kernels have no multicast"
    return config.invalid(gemm, device) or _unfused(gemm)


def _unfused(gemm: Problem) -> str | None:
    return (
        None
        if _kernel(gemm).fused_problem(gemm) == gemm
        else "with block scales, N must be a multiple of 128"
    )


class TileLangMoe(Provider):
    features = ("moe", *FEATURES)
    contenders = 3

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if reason := too_many_experts(problem):
            return reason
        reasons = (_kernel(gemm).violation(gemm, device) or _unfused(gemm) for gemm in grouped_gemms(problem))
        return next(filter(None, reasons), None)

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        coefficients = self.coefficients or shipped("tilelang")
        orders = (ranked([_kernel(gemm)], gemm, device, coefficients) for gemm in grouped_gemms(problem))
        pairs = itertools.islice(zip(*orders, strict=False), _OFFERED)
        return [layer_config(vars(gate_up), vars(down)) for gate_up, down in pairs]

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        from gemmbench_providers.common.moe.steps import Steps

        self._problem, self._launchers = problem, []
        names = ("GatheringLauncher", "Launcher")
        for gemm, values, name in zip(grouped_gemms(problem), gemm_configs(config), names, strict=True):
            parsed = _kernel(gemm)(**values)
            if reason := _violation(parsed, gemm, device):
                raise Unsupported(reason)
            self._launchers.append(launcher_of(parsed, name)(gemm, device, parsed))
        self._steps = Steps(problem, device, _ALIGNMENT)

    @reads_only
    def pack(self, a: Routed, b: Experts) -> tuple[Any, Any]:
        gate_up, down = self._launchers
        return a, (gate_up.pack_weights(b.gate_up), down.pack_weights(b.down))

    def run(self, a: Routed, b: Any, out: torch.Tensor) -> None:
        steps, (gate_up, down), routing = self._steps, self._launchers, self._steps.sort(a.ids)
        hidden, results = (out.new_empty(steps.room, width) for width in (self._problem.n, self._problem.k))
        data, scale = steps.gemm_input(a.tokens)
        tables = [routing.starts, routing.rows]
        gate_up((data, None if scale is None else scale[None], [*tables, routing.tokens]), b[0], hidden)
        data, scale = steps.gemm_input(hidden, routing.places)
        down((data, None if scale is None else scale.T[None], tables), b[1], results)
        steps.combine(results, routing.places, a, out)
