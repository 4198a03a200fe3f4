"""An MoE layer as torch's two grouped GEMMs."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from gemmbench import Config, Device, Groups, Problem, Provider, Routed
from gemmbench_providers.common.unfused import kernels_for, unfused_violation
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
        self._problem, self._steps = problem, kernels_for(device)
        rows = replace(problem.gemms[0], m=problem.m * problem.top_k)
        self._swiglu = self._steps.Epilogue(rows, device, "swiglu")

    def run(self, a: Routed, b: Any, out: torch.Tensor) -> None:
        tokens, places, ends = self._steps.sort_by_expert(a.ids, self._problem.experts)
        multiply = partial(torch._grouped_mm, offs=ends)
        hidden = out.new_empty(len(tokens), self._problem.n)
        self._swiglu(multiply(a.tokens.index_select(0, tokens), b.gate_up), hidden, None, None, None, None)
        self._steps.weighted_sum(multiply(hidden, b.down), a, places, out)
