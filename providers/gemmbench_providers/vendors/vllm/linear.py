"""vLLM's kernels for a linear layer, each prepared and called as the layer itself does it."""

import shlex
from abc import ABC, abstractmethod
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

from gemmbench import (
    SCALE_BLOCK,
    Config,
    ConfigTable,
    Device,
    Packed,
    Problem,
    Scaled,
    Workspace,
    torch_dtype,
)
from gemmbench_providers.vendors.vllm.library import call, declining_oversized, module, scalar_type
from gemmbench_providers.vendors.vllm.tuning import Tiling, runs_of

_DEFAULT_TILING = Tiling(64, SCALE_BLOCK, SCALE_BLOCK, 32, 4, 2)  # vLLM has no function that gives it


class Linear(ABC):
    roundings: float = 1

    def __init__(self, problem: Problem, device: Device) -> None:
        self.problem, self.out_type = problem, torch_dtype(problem.out_dtype, device)

    @staticmethod
    @abstractmethod
    def violation(problem: Problem, device: Device) -> str | None: ...

    @abstractmethod
    def pack(self, a: Any, b: Any, bias: torch.Tensor | None) -> tuple[Any, Any]: ...

    @abstractmethod
    def __call__(self, a: Any, b: Any) -> torch.Tensor:
        """The product with its bias."""


class Cutlass(Linear):
    """`cutlass_scaled_mm`, behind vLLM's own quantisers."""

    column_major = True
    """How A's block scales are laid out."""

    @staticmethod
    def violation(problem: Problem, device: Device) -> str | None:
        recipe = problem.recipe
        if problem.n % 16 or problem.k % 16:
            return "vLLM's CUTLASS kernels need N and K to be multiples of 16"
        if recipe.a_scaling == "block":
            return _ragged_blocks(problem) or (None if device.capability >= 90 else "block scales need sm_90")
        if recipe.math == "fp8" and device.capability == 90 and not problem.fast_accum:
            return "on Hopper vLLM's fp8 kernels always accumulate fast; set fast_accum"
        return None

    def pack(self, a: Any, b: Scaled, bias: torch.Tensor | None) -> tuple[Any, Any]:
        if not self.problem.quantize:
            by_step = self.column_major and self.problem.recipe.a_scaling == "block"
            a = a.data, a.scale.T.contiguous().T if by_step else a.scale
        return a, (b.data, b.scale, bias)

    def quantized(self, a: Any) -> tuple[torch.Tensor, torch.Tensor]:
        recipe = self.problem.recipe
        if not self.problem.quantize:
            return a
        if recipe.math == "int8":
            return call("ops.scaled_int8_quant", input=a)[:2]
        if recipe.a_scaling != "block":
            return call("ops.scaled_fp8_quant", input=a, use_per_token_if_dynamic=recipe.a_scaling == "row")
        layout = {"column_major_scales": self.column_major, "use_ue8m0": False}
        return call("fp8.per_token_group_quant_fp8", x=a, group_size=SCALE_BLOCK, **layout)

    def __call__(self, a: Any, b: Any) -> torch.Tensor:
        (data, scale), (weight, weight_scale, bias) = self.quantized(a), b
        operands = {"a": data, "b": weight, "scale_a": scale, "scale_b": weight_scale}
        multiply = partial(call, "ops.cutlass_scaled_mm", **operands, out_dtype=self.out_type)
        return _plus(multiply(), bias) if self.problem.recipe.a_scaling == "block" else multiply(bias=bias)


class TritonBlock(Cutlass):
    """Its Triton kernel for block scales. A `tiling` takes the place of the file that vLLM looks for."""

    column_major = False
    tiling: Config

    @staticmethod
    def own_tiling(problem: Problem, m: int) -> Config:
        """From a file for the shape and card, or else vLLM's default."""
        sizes = {"N": problem.n, "K": problem.k, "block_n": SCALE_BLOCK, "block_k": SCALE_BLOCK}
        listed = call("fp8.get_w8a8_block_fp8_configs", **sizes) or {1: _DEFAULT_TILING._asdict()}
        return listed[min(listed, key=lambda size: abs(size - m))]

    @classmethod
    def table(cls, problem: Problem) -> ConfigTable:
        """This kernel's files are read only from inside vLLM's package."""
        card, blocks = call("platform.get_device_name_as_file_name"), f"[{SCALE_BLOCK},{SCALE_BLOCK}]"
        name = f"N={problem.n},K={problem.k},device_name={card},dtype=fp8_w8a8,block_shape={blocks}.json"
        home = shlex.quote(str(Path(module("fp8").__file__).with_name("configs")))
        own = runs_of(partial(cls.own_tiling, problem))
        return ConfigTable(name, Tiling._fields, own, f"cp {{folder}}/N=*.json {home}")

    @staticmethod
    def violation(problem: Problem, device: Device) -> str | None:
        return _ragged_blocks(problem) if problem.quantize else None

    def __call__(self, a: Any, b: Any) -> torch.Tensor:
        (data, scale), (weight, weight_scale, bias) = self.quantized(a), b
        operands = {"A": data, "B": weight.T, "As": scale, "Bs": weight_scale.T}
        formats = {"block_size": [SCALE_BLOCK] * 2, "output_dtype": self.out_type}
        with (
            declining_oversized(),
            patch.object(module("fp8"), "get_w8a8_block_fp8_configs", lambda *_: {1: self.tiling}),
        ):
            return _plus(call("fp8.w8a8_triton_block_scaled_mm", **operands, **formats), bias)


class Machete(Linear):
    """With the schedule that its own heuristic picks."""

    def __init__(self, problem: Problem, device: Device) -> None:
        """With zero points it rounds code * scale, zero * scale and their difference.

        A code's mean square is 1.82 times a difference's. So those count as 4.7 roundings of a weight, where
        the bounds allow 2.
        """
        super().__init__(problem, device)
        self.roundings += 2.7 * (problem.recipe.b == "uint4")

    @staticmethod
    def violation(problem: Problem, device: Device) -> str | None:
        if device.capability != 90 or problem.scale_block not in (64, 128) or problem.n % 128:
            return "Machete needs sm_90, a scale_block of 64 or 128, and N to be a multiple of 128"
        return None

    def pack(self, a: torch.Tensor, b: Packed, bias: torch.Tensor | None) -> tuple[Any, Any]:
        self._type = scalar_type(b.element)
        types = {"a_type": a.dtype, "b_type": self._type, "group_scales_type": a.dtype}
        weight = call("ops.machete_prepack_B", b_q_weight=gptq_words(b), **types)
        offset = None if b.zero is None else (-b.scale * b.zero.to(a.dtype)).contiguous()
        return a, (weight, b.scale.contiguous(), offset, bias)

    def __call__(self, a: torch.Tensor, b: Any) -> torch.Tensor:
        weight, scale, offset, bias = b
        groups = {"b_group_scales": scale, "b_group_zeros": offset, "b_group_size": self.problem.scale_block}
        return _plus(call("ops.machete_mm", a=a, b_q=weight, b_type=self._type, **groups), bias)


class Marlin(Linear):
    """It sums split-K in fp32, and pads a shape that its tiles do not divide."""

    def __init__(self, problem: Problem, device: Device) -> None:
        super().__init__(problem, device)
        self._locks = Workspace(
            device, partial(call, "marlin.marlin_make_workspace_new", device=torch.device(device.id))
        )
        self._nothing = torch.empty(0, dtype=torch.int32, device=device.id)

    @staticmethod
    def violation(problem: Problem, device: Device) -> str | None:
        return "Marlin needs K to be a multiple of 32" if problem.k % 32 else None

    def pack(self, a: torch.Tensor, b: Packed, bias: torch.Tensor | None) -> tuple[Any, Any]:
        weight, scale, zero = marlin_weights(b)
        if bias is not None:
            padded = torch.nn.functional.pad(bias, (0, scale.shape[1] - len(bias)))
            bias = call("marlin.marlin_permute_bias", s=padded)
        self._type = scalar_type(b.element)
        return a, (weight, scale, zero, bias)

    def __call__(self, a: torch.Tensor, b: Any) -> torch.Tensor:
        weight, scale, zero, bias = b
        return call(
            "marlin.apply_gptq_marlin_linear",
            input=a,
            weight=weight,
            weight_scale=scale,
            weight_zp=self._nothing if zero is None else zero,
            g_idx=self._nothing,
            g_idx_sort_indices=self._nothing,
            workspace=self._locks.get(),
            wtype=self._type,
            output_size_per_partition=self.problem.n,
            input_size_per_partition=self.problem.k,
            is_k_full=True,
            bias=bias,
        )


class MarlinFp4(Marlin):
    def pack(self, a: torch.Tensor, b: Packed, bias: torch.Tensor | None) -> tuple[Any, Any]:
        scale = b.scale.T.view(torch.uint8) if b.global_scale is None else b.scale.T
        layer = SimpleNamespace(
            weight=b.data.T,
            weight_scale=scale,
            bias=bias,
            params_dtype=a.dtype,
            output_size_per_partition=self.problem.n,
            input_size_per_partition=self.problem.k,
            **({} if b.global_scale is None else {"weight_global_scale": b.global_scale.flatten()}),
        )
        call("marlin_fp4.prepare_fp4_layer_for_marlin", layer=layer)
        parts = (layer.weight, layer.weight_scale, getattr(layer, "weight_global_scale", None), layer.bias)
        return a, tuple(None if part is None else part.data for part in parts)

    def __call__(self, a: torch.Tensor, b: Any) -> torch.Tensor:
        weights = dict(zip(("weight", "weight_scale", "weight_global_scale", "bias"), b, strict=True))
        sizes = {"size_n": self.problem.n, "size_k": self.problem.k}
        return call(
            "marlin_fp4.apply_fp4_marlin_linear", input=a, **weights, workspace=self._locks.get(), **sizes
        )


def marlin_weights(b: Packed) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    """One int4 matrix, its scales and its zero points, padded to Marlin's tiles and in its order."""
    n, k, group = b.data.shape[1], 2 * len(b.data), b.block[0]
    padded_n, padded_k = call("marlin.marlin_padded_nk", size_n=n, size_k=k, group_size=group)
    padding = {"size_n": n, "size_k": k, "padded_n": padded_n, "padded_k": padded_k}
    sizes, in_order = {"size_n": padded_n, "size_k": padded_k}, b.data.new_empty(0, dtype=torch.int32)

    def padded(scales: torch.Tensor) -> torch.Tensor:
        return call("marlin.marlin_pad_scales", scales=scales.contiguous(), **padding, group_size=group)

    words = call("marlin.marlin_pad_qweight", qweight=gptq_words(b).contiguous(), **padding)
    weight = call("ops.gptq_marlin_repack", b_q_weight=words, perm=in_order, **sizes, num_bits=4)
    scale = call("marlin.marlin_permute_scales", s=padded(b.scale), **sizes, group_size=group)
    if b.zero is None:
        return weight, scale, None
    by_group = {"size_n": padded_n, "size_k": padded_k // group}
    return weight, scale, call("marlin.marlin_zero_points", zp=padded(b.zero), **by_group, num_bits=4)


def gptq_words(b: Packed) -> torch.Tensor:
    """int32 [K/8, N], K-major, with the first code in the lowest bits."""
    return b.data.mT.view(torch.int32).mT


def _ragged_blocks(problem: Problem) -> str | None:
    return (
        f"vLLM's block-scaled layers need K to be a multiple of {SCALE_BLOCK}"
        if problem.k % SCALE_BLOCK
        else None
    )


def _plus(product: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return product if bias is None else product.add_(bias)
