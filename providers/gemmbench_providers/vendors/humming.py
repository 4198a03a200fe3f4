"""The adapter. It makes the calls of `HummingLayer`, with the weights as arguments."""

import json
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import torch

from gemmbench import Config, Device, Grouped, Problem, Workspace, matrix_and_bias, torch_dtype
from gemmbench_providers.common.unfused import UnfusedProvider, gemm_of, unfused_violation

_FIX = "pip install 'humming-kernels>=0.1.21'"
_TYPES = {
    "uint4": "uint4",
    "e2m1": "float4e2m1",
    "e8m0": "float8e8m0",
    "fp8": "float8e4m3",
    "bf16": "bfloat16",
    "fp16": "float16",
}
_PAD_N, _PAD_K = 256, 128  # of the weights, so that its tiles divide them


def _words(codes: torch.Tensor) -> torch.Tensor:
    """4-bit codes along the last dimension, eight to an int32 and the first in its lowest bits."""
    return (codes[..., ::2] | codes[..., 1::2] << 4).contiguous().view(torch.int32)


class HummingProvider(UnfusedProvider):
    name = "humming"
    features = ("bf16_int4", "fp16_int4", "bf16_mxfp4", "bf16_nvfp4", "scale_block", "bias", "activation")
    contenders = 2  # dependent launch off and on

    def unavailable(self, device: Device) -> str | None:
        if device.capability < 80:
            return f"needs an NVIDIA GPU from sm_80 on, not {device.name}"
        if not find_spec("humming"):
            return f"humming-kernels is not installed: {_FIX}"
        try:
            from humming.ops import get_stream_k_locks_numel

            get_stream_k_locks_numel(device.index)
        except Exception as error:
            raise RuntimeError(f"humming does not start ({type(error).__name__}: {error}); {_FIX}") from error
        return None

    def version(self, device: Device) -> str:
        import humming

        return humming.__version__

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.recipe.b_format.bits != 4:
            return "Humming is called only for 4-bit weights"
        if problem.batch > 1 or problem.accumulate or problem.layout != "nt":
            return "Humming needs layout nt, takes no batch, and cannot accumulate"
        if problem.n % 8:
            return "Humming needs N to be a multiple of 8"
        return unfused_violation(problem, device) if problem.activation != "none" else None

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        return [{"pdl": pdl} for pdl in ((False, True) if device.capability >= 90 else (False,))]

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        from humming.forward import humming_forward
        from humming.ops import get_stream_k_locks_numel
        from humming.schema import HummingWeightSchema
        from humming.transform import prepare_layer_config
        from humming.tune import get_heuristics_config

        weights, groups = problem.recipe.b_format, problem.groups
        self._masked = bool(groups and groups.kind == "masked")
        problem = problem if self._masked else self.unpad(problem, device)
        self.setup_prologue_epilogue(problem, gemm_of(problem, bias=True), device)
        schema = HummingWeightSchema(
            b_dtype=_TYPES[weights.element],
            bs_dtype=_TYPES[str(weights.scale)],
            weight_scale_group_size=weights.block[1],
            weight_scale_2_type="tensor" if weights.global_scale else None,
            has_zero_point=weights.zero_point,
        )
        self._layer = prepare_layer_config(
            problem.n,
            problem.k,
            schema,
            num_experts=groups and groups.count,
            pad_n_to_multiple=_PAD_N,
            pad_k_to_multiple=_PAD_K,
            has_bias=problem.bias,
            torch_dtype=torch_dtype(problem.recipe.a, device),
            device=device.index,
        )
        kind = "dense" if groups is None else "grouped_masked" if self._masked else "grouped_contiguous"
        # Left to itself it makes the same choice, but first compiles the kernels for every other M.
        tuning = get_heuristics_config(self._layer, problem.m, gemm_type=kind, device=device.index)
        self._forward = humming_forward
        self._fixed = {
            "compute_config": json.dumps({"gemm_type": kind}),
            "tuning_config": json.dumps({**tuning, "use_pdl": config["pdl"]}),
        }
        locks = get_stream_k_locks_numel(device.index)
        self._locks = Workspace(device, lambda: torch.zeros(locks, dtype=torch.int32, device=device.id))

    def pack_gemm(self, a: Any, b: Any) -> tuple[Any, Any]:
        from humming.transform import transform_humming_tensors

        b, bias = matrix_and_bias(b)
        tensors = {"weight": b.data.mT.view(torch.int32), "weight_scale": b.scale.mT}
        if b.zero is not None:
            tensors["zero_point"] = _words(b.zero).mT.contiguous()
        if b.global_scale is not None:
            tensors["weight_scale_2"] = b.global_scale.flatten()
        if bias is not None:
            tensors["bias"] = bias
        weights = transform_humming_tensors(self._layer, {key: t.clone() for key, t in tensors.items()})
        if not isinstance(a, Grouped):
            return (a, None), weights
        return (
            a.matrix,
            a.rows if self._masked else torch.cat([a.starts, a.starts[-1:] + a.rows[-1:]]),
        ), weights

    def run_gemm(self, a: Any, b: Any, out: torch.Tensor) -> None:
        locks = self._locks.get()
        self._forward(self._layer, a[0], **b, outputs=out, expert_layout=a[1], locks=locks, **self._fixed)
