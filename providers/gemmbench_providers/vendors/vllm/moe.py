"""An MoE layer as a vLLM server runs it: by `TritonExperts`, or by Marlin for 4-bit weights."""

from collections.abc import Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from gemmbench import (
    SCALE_BLOCK,
    Config,
    ConfigTable,
    Device,
    Experts,
    Packed,
    Problem,
    Provider,
    Routed,
    Unsupported,
    Workspace,
    apply_pins,
    data_and_scale,
    reads_only,
    torch_dtype,
)
from gemmbench_providers.common.elements import INT4_DTYPES
from gemmbench_providers.common.moe.config import grouped_gemms, layer_violation
from gemmbench_providers.vendors.vllm.library import call, declining_oversized, module, scalar_type
from gemmbench_providers.vendors.vllm.linear import marlin_weights
from gemmbench_providers.vendors.vllm.tuning import Tiling, candidates, runs_of


def _kind(problem: Problem) -> dict[str, Any]:
    """As vLLM's files and look-ups name the layer's dtype."""
    scaled = problem.requantizes
    return {"dtype": "fp8_w8a8" if scaled else None, "block_shape": [SCALE_BLOCK] * 2 if scaled else None}


def _own_config(problem: Problem, m: int) -> Config:
    """From a file for the shape and card, or else vLLM's default."""
    experts, n, k = problem.experts, problem.n, problem.k
    sizes = {"w1_shape": (experts, 2 * n, k), "w2_shape": (experts, k, n), "top_k": problem.top_k, "M": m}
    return call("moe.try_get_optimal_moe_config", **sizes, **_kind(problem))


class _TritonExperts:
    def __init__(self, problem: Problem, device: Device, config: Config) -> None:
        self._problem, self._silu = problem, module("activation").MoEActivation.SILU
        # vLLM's own is left to its look-up. Its `override_config` would keep another if the call raised.
        self._override = None if config == _own_config(problem, problem.m) else dict(config)
        self._layer = call(
            "moe_config.FusedMoEConfig",
            num_experts=problem.experts,
            num_local_experts=problem.experts,
            num_logical_experts=problem.experts,
            experts_per_token=problem.top_k,
            hidden_dim=problem.k,
            intermediate_size=problem.n,
            activation=self._silu,
            device=device.id,
            routing_method=module("moe_config").RoutingMethodType.Renormalize,
            moe_parallel_config=module("moe_config").FusedMoEParallelConfig.make_no_parallel(),
            in_dtype=torch_dtype(problem.out_dtype, device),
        )

    def pack(self, b: Any) -> Any:
        return [None if part is None else part.mT for part in data_and_scale(b)]

    def __call__(self, a: Routed, gate_up: Any, down: Any, out: torch.Tensor) -> None:
        problem, blocks, tokens, scale = self._problem, [SCALE_BLOCK] * 2, a.tokens, None
        formats = module("moe_config").FUSED_MOE_UNQUANTIZED_CONFIG
        if problem.requantizes:
            scales = {"w1_scale": gate_up[1], "w2_scale": down[1], "block_shape": blocks}
            formats = call("moe_config.fp8_w8a8_moe_quant_config", **scales)
            how = {"quant_dtype": gate_up[0].dtype, "per_act_token_quant": False, "block_shape": blocks}
            tokens, scale = call("moe_utils.moe_kernel_quantize_input", A=tokens, A_scale=None, **how)
        room = [out.new_empty(a.ids.numel() * max(n, problem.k)) for n in (problem.n, 2 * problem.n)]
        with patch.object(module("fused_moe"), "_config", self._override):
            call("triton_moe.TritonExperts", moe_config=self._layer, quant_config=formats).apply(
                output=out,
                hidden_states=tokens,
                a1q_scale=scale,
                w1=gate_up[0],
                w2=down[0],
                topk_weights=a.weights,
                topk_ids=a.ids,
                activation=self._silu,
                global_num_experts=problem.experts,
                workspace13=room[0],
                workspace2=room[1],
                apply_router_weight_on_input=False,
                **dict.fromkeys(("expert_map", "a2_scale", "expert_tokens_meta")),
            )


class _MarlinExperts:
    def __init__(self, problem: Problem, device: Device, config: Config) -> None:
        self._type = scalar_type(problem.recipe.b)
        locks = partial(call, "marlin.marlin_make_workspace_new", max_blocks_per_sm=4)
        self._locks = Workspace(device, partial(locks, device=torch.device(device.id)))

    def pack(self, b: Any) -> Any:
        zeros = [None] * len(b.data) if b.zero is None else b.zero
        each = (
            marlin_weights(Packed(data, scale, b.block, zero, element=b.element))
            for data, scale, zero in zip(b.data, b.scale, zeros, strict=True)
        )
        return [None if parts[0] is None else torch.stack(parts) for parts in zip(*each, strict=True)]

    def __call__(self, a: Routed, gate_up: Any, down: Any, out: torch.Tensor) -> None:
        call(
            "marlin_moe.fused_marlin_moe",
            hidden_states=a.tokens,
            **dict(zip(("w1", "w1_scale", "w1_zeros"), gate_up, strict=True)),
            **dict(zip(("w2", "w2_scale", "w2_zeros"), down, strict=True)),
            bias1=None,
            bias2=None,
            topk_weights=a.weights,
            topk_ids=a.ids,
            quant_type_id=self._type.id,
            workspace=self._locks.get(),
            moe_sum=lambda results, output, *_: call("ops.moe_sum", input=results, output=output),
            output=out,
        )


class VllmMoe(Provider):
    features = ("moe", *INT4_DTYPES, "scale_block")

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.dtype in INT4_DTYPES:
            fits = problem.k % 128 == 0 and problem.n % 64 == 0
            return None if fits else "Marlin's experts need K to be a multiple of 128, and N of 64"
        if problem.dtype not in ("bf16", "fp16", "fp8_block"):
            return "vLLM's experts are called only for bf16, fp16, fp8_block and int4"
        return layer_violation(problem, device)

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        if problem.dtype in INT4_DTYPES:
            return [{"kernel": "marlin"}]
        tilings = [_own_config(problem, problem.m), *candidates(grouped_gemms(problem), device)]
        return [{"kernel": "triton", **tiling} for tiling in tilings]

    def pin(self, problem: Problem, device: Device, pins: Config) -> Config:
        own = self.configs(problem, device)[0]
        whole = own["kernel"] == "triton" and pins.keys() >= set(Tiling._fields)
        return {"kernel": "triton", **pins} if whole else apply_pins(own, pins)

    def config_table(self, problem: Problem, device: Device) -> ConfigTable | None:
        if problem.dtype in INT4_DTYPES:
            return None
        name = call("moe.get_config_file_name", E=problem.experts, N=problem.n, **_kind(problem))
        usage = "export VLLM_TUNED_CONFIG_FOLDER={folder}"
        return ConfigTable(name, Tiling._fields, runs_of(partial(_own_config, problem)), usage)

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        kind, tiling = "marlin" if problem.dtype in INT4_DTYPES else "triton", dict(config)
        if (asked := tiling.pop("kernel")) != kind:
            raise Unsupported(f"vLLM's experts have no {asked} kernel for {problem.dtype}")
        self._experts = (_MarlinExperts if kind == "marlin" else _TritonExperts)(problem, device, tiling)

    @reads_only
    def pack(self, a: Routed, b: Experts) -> tuple[Any, Any]:
        return a, [self._experts.pack(weights) for weights in (b.gate_up, b.down)]

    def run(self, a: Routed, b: Any, out: torch.Tensor) -> None:
        with declining_oversized():
            self._experts(a, b[0], b[1], out)
