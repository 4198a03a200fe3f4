"""An MoE layer as torch's two grouped GEMMs."""

from dataclasses import replace
from typing import Any

import torch
from torch.nn.functional import silu

from gemmbench import Config, Device, Groups, Problem, Provider, Routed
from gemmbench_providers.common.unfused import unfused_violation
from gemmbench_providers.vendors.torch.calls import GroupedCall


class TorchMoe(Provider):
    features = ("moe",)

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.dtype not in ("bf16", "fp16"):
            return f"torch has no grouped call for {problem.dtype}"
        groups = Groups((problem.m, *[0] * (problem.experts - 1)), "packed")
        for gemm in (replace(gemm, groups=groups) for gemm in problem.gemms):
            # On a CPU no graph is captured, so its loop over the experts will do.
            reason = GroupedCall(gemm, device).unsupported() if device.is_gpu else gemm.misaligned()
            if reason := reason or unfused_violation(gemm, device):
                return reason
        return None

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        self._steps = None
        if device.is_gpu:
            from gemmbench_providers.common.moe.steps import Steps

            self._steps = Steps(problem, device)

    def run(self, a: Routed, b: Any, out: torch.Tensor) -> None:
        if not (steps := self._steps):
            return _on_a_cpu(a, b, out)
        routing = steps.sort(a.ids)
        inputs, _ = steps.gemm_input(a.tokens, routing.places, gather=True)
        hidden, _ = steps.gemm_input(torch._grouped_mm(inputs, b.gate_up, routing.ends), swiglu=True)
        return steps.combine(torch._grouped_mm(hidden, b.down, routing.ends), routing.places, a, out)


def _on_a_cpu(a: Routed, b: Any, out: torch.Tensor) -> None:
    order = a.ids.flatten().argsort()
    ends = a.ids.flatten().bincount(minlength=len(b.down)).cumsum(0).int()
    gate, up = torch._grouped_mm(a.tokens[order // a.ids.shape[1]], b.gate_up, ends).chunk(2, -1)
    results = torch._grouped_mm(silu(gate) * up, b.down, ends)[order.argsort().view_as(a.ids)]
    out.copy_((results * a.weights[..., None]).sum(1))
