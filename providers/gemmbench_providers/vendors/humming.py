"""The adapter. It makes the calls of `HummingLayer`, with the weights as arguments."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from gemmbench import (
    SCALE_BLOCK,
    Config,
    Device,
    Grouped,
    Problem,
    Scaled,
    Workspace,
    cdiv,
    matrix_and_bias,
    torch_dtype,
)
from gemmbench_providers.common.elements import INT4_DTYPES
from gemmbench_providers.common.provider import missing_library
from gemmbench_providers.common.unfused import UnfusedProvider, unfused_violation

_OLDEST = "0.1.21"
_FIX = f"pip install 'humming-kernels>={_OLDEST}'"
_TYPES = {
    "uint4": "uint4",
    "uint4b8": "uint4",
    "int8": "int8",
    "e2m1": "float4e2m1",
    "e8m0": "float8e8m0",
    "fp8": "float8e4m3",
    "bf16": "bfloat16",
    "fp16": "float16",
}
_STREAM_K_ROUNDINGS = 6.4  # it adds up to ten parts in the output: 1 + (2 + ... + 10) / 10
_PAD_N, _PAD_K = 256, 128  # of the weights, so that its tiles divide them


def _words(codes: torch.Tensor) -> torch.Tensor:
    """4-bit codes along the last dimension, eight to an int32 and the first in its lowest bits."""
    return (codes[..., ::2] | codes[..., 1::2] << 4).contiguous().view(torch.int32)


class HummingProvider(UnfusedProvider):
    name = "humming"
    features = (
        *(*INT4_DTYPES, "bf16_mxfp4", "bf16_nvfp4", "int8_row"),
        *("scale_block", "bias", "activation", "quantize"),
    )
    contenders = 4

    def unavailable(self, device: Device) -> str | None:
        if device.capability < 80:
            return f"needs an NVIDIA GPU from sm_80 on, not {device.name}"
        try:
            if reason := missing_library("humming", _OLDEST, "humming-kernels"):  # vLLM pins an older one
                return reason
            from humming.ops import get_stream_k_locks_numel

            get_stream_k_locks_numel(device.index)
        except Exception as error:
            raise RuntimeError(f"humming does not start ({type(error).__name__}: {error}); {_FIX}") from error
        return None

    def version(self, device: Device) -> str:
        import humming

        return humming.__version__

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        recipe = problem.recipe
        if recipe.b_scaling not in ("row", "block"):
            return "Humming is called only for weights with scales for each row or block"
        if problem.batch > 1 or problem.accumulate or problem.layout != "nt":
            return "Humming needs layout nt, takes no batch, and cannot accumulate"
        if problem.out_dtype not in ("bf16", "fp16"):
            return "Humming gives only bf16 and fp16"
        if recipe.math == "fp8" and not device.has_fp8:
            return f"{device.name} has no fp8 tensor cores"
        if recipe.math == "fp8" and recipe.a_scaling == "row" and not problem.fast_accum:
            return "with row scales Humming's fp8 kernels always accumulate fast; set fast_accum"
        if problem.n % 8 or (recipe.b_format.bits == 8 and problem.k % 32):
            return "Humming needs N to be a multiple of 8, and with 8-bit weights K of 32"
        if recipe.a_scaling == "block" and (problem.n % SCALE_BLOCK or problem.k % SCALE_BLOCK):
            return f"with block scales Humming needs N and K to be multiples of {SCALE_BLOCK}"
        return unfused_violation(problem, device) if problem.activation != "none" else None

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        """With M-major block scales for A, it loads them by TMA."""
        pdls = (False, True) if device.capability >= 90 else (False,)
        if problem.recipe.a_scaling != "block" or problem.groups:
            return [{"pdl": pdl} for pdl in pdls]
        return [{"pdl": pdl, "m_major": m_major} for m_major in (True, False) for pdl in pdls]

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        from humming.forward import humming_forward
        from humming.ops import get_stream_k_locks_numel
        from humming.schema import HummingInputSchema, HummingWeightSchema
        from humming.transform import prepare_layer_config
        from humming.tune import get_heuristics_config

        recipe, weights, groups = problem.recipe, problem.recipe.b_format, problem.groups
        self._masked, self._m_major = bool(groups and groups.kind == "masked"), bool(config.get("m_major"))
        problem = problem if self._masked else self.unpad(problem, device)
        self.setup_prologue_epilogue(
            problem, replace(problem, activation="none"), device
        )  # it has a quantiser
        schema = HummingWeightSchema(
            b_dtype=_TYPES[weights.element],
            bs_dtype=_TYPES.get(str(weights.scale)),
            weight_scale_group_size=weights.block[1] or 0,
            weight_scale_group_size_n=0 if weights.block[0] == 1 else weights.block[0],
            weight_scale_2_type="tensor" if weights.global_scale else None,
            has_zero_point=weights.zero_point,
        )
        inputs = HummingInputSchema(
            a_dtype=_TYPES[recipe.a], input_scale_group_size=recipe.a_format.block[1] or 0
        )
        self._layer = prepare_layer_config(
            problem.n,
            problem.k,
            schema,
            inputs if recipe.a_scaling != "none" else None,
            num_experts=groups and groups.count,
            pad_n_to_multiple=_PAD_N,
            pad_k_to_multiple=_PAD_K,
            has_bias=problem.bias,
            torch_dtype=torch_dtype(problem.out_dtype, device),
            device=device.index,
        )
        kind = "dense" if groups is None else "grouped_masked" if self._masked else "grouped_contiguous"
        compute = {"gemm_type": kind, "use_m_major_input_scale": self._m_major}
        # Left to itself it makes the same choice, but first compiles the kernels for every other M.
        tuning = get_heuristics_config(self._layer, problem.m, **compute, device=device.index)
        self._forward, self._by_row = humming_forward, recipe.b_scaling == "row"
        self._fixed = {
            "compute_config": json.dumps(compute),
            "tuning_config": json.dumps({**tuning, "use_pdl": config["pdl"]}),
            "use_pdl": config["pdl"],  # for its quantiser
        }
        # It also keeps the weights' row scales in 16 bits.
        self.output_roundings = (
            _STREAM_K_ROUNDINGS if tuning.get("use_stream_k", True) else 1
        ) + self._by_row
        locks = get_stream_k_locks_numel(device.index)
        self._locks = Workspace(device, lambda: torch.zeros(locks, dtype=torch.int32, device=device.id))

    def pack_gemm(self, a: Any, b: Any) -> tuple[Any, Any]:
        matrix: Any = a
        routing = None
        if isinstance(a, Grouped):
            matrix = a.matrix
            routing = a.rows if self._masked else torch.cat([a.starts, a.starts[-1:] + a.rows[-1:]])
        scale = None
        if isinstance(matrix, Scaled):
            matrix, scale = matrix.data, matrix.scale
            if self._m_major:
                scale = torch.nn.functional.pad(
                    scale.T, (0, cdiv(len(scale), 4) * 4 - len(scale))
                ).contiguous()
        return (matrix, scale, routing), self._weights(*matrix_and_bias(b))

    def _weights(self, b: Scaled, bias: torch.Tensor | None) -> dict[str, torch.Tensor]:
        from humming.transform import transform_humming_tensors

        codes, scale = b.data.mT.view(torch.uint8), b.scale.mT
        if b.data.dtype == torch.int8:
            codes = codes ^ 128  # it takes integers with an offset
        tensors = {
            "weight": codes.view(torch.int32),
            "weight_scale": scale.to(self._layer.param_dtype) if self._by_row else scale,
            "zero_point": None if b.zero is None else _words(b.zero).mT.contiguous(),
            "weight_scale_2": None if b.global_scale is None else b.global_scale.flatten(),
            "bias": bias,
        }
        return transform_humming_tensors(
            self._layer, {key: t.clone() for key, t in tensors.items() if t is not None}
        )

    def run_gemm(self, a: Any, b: Any, out: torch.Tensor) -> None:
        inputs = dict(zip(("inputs", "input_scale", "expert_layout"), a, strict=True))
        self._forward(self._layer, **inputs, **b, outputs=out, locks=self._locks.get(), **self._fixed)
