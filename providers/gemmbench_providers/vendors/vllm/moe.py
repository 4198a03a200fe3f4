"""An MoE layer as vLLM's `fused_experts`, with the config that it ships for the shape and card, if any."""

from collections.abc import Sequence
from typing import Any

import torch

from gemmbench import (
    SCALE_BLOCK,
    Config,
    Device,
    Experts,
    Problem,
    Provider,
    Routed,
    data_and_scale,
    reads_only,
)
from gemmbench_providers.vendors.vllm.library import call


class VllmMoe(Provider):
    features = ("moe",)
    returns_output = True

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.dtype not in ("bf16", "fp16", "fp8_block"):
            return "vLLM's fused experts are called only for bf16, fp16 and fp8_block"
        if problem.requantizes and not device.has_fp8:
            return f"{device.name} has no fp8 tensor cores"
        if problem.requantizes and (problem.n % SCALE_BLOCK or problem.k % SCALE_BLOCK):
            return f"vLLM's block-scaled experts need N and K to be multiples of {SCALE_BLOCK}"
        return None

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        return [{"kernel": "triton"}]

    @reads_only
    def pack(self, a: Routed, b: Experts) -> tuple[Any, Any]:
        parts = (*data_and_scale(b.gate_up), *data_and_scale(b.down))
        return a, tuple(None if part is None else part.mT for part in parts)

    def run(self, a: Routed, b: Any, out: torch.Tensor) -> torch.Tensor:
        gate_up, gate_up_scale, down, down_scale = b
        scales = {"w1_scale": gate_up_scale, "w2_scale": down_scale, "block_shape": [SCALE_BLOCK] * 2}
        return call(
            "moe.fused_experts",
            hidden_states=a.tokens,
            w1=gate_up,
            w2=down,
            topk_weights=a.weights,
            topk_ids=a.ids,
            quant_config=None
            if down_scale is None
            else call("moe_config.fp8_w8a8_moe_quant_config", **scales),
        )
