"""vLLM's and SGLang's own GEMM ops, where a trace has their operands' shapes."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from gemmbench.core.dtypes import DTYPES, SCALE_BLOCK, canonical_dtype, cdiv
from gemmbench.core.groups import Groups
from gemmbench.core.problem import Problem
from gemmbench.importers.blas import dtype_of, row_major
from gemmbench.importers.calls import Call, LeftOut

Reader = Callable[[list[Any], list[str], list[str]], list[Call]]
"""From the inputs' shapes, element types and scalar values."""

_SCALAR_TYPES = {"1": "int8", "3": "int32", "5": "fp16", "6": "fp32", "15": "bf16"}
_SCALAR_TYPES |= {"23": "fp8_e5m2", "24": "fp8", "25": "fp8_e5m2", "26": "fp8"}
_ROUTING = "a trace does not show the routing, so tokens go to experts by a seeded, uniform draw"
_routed = lru_cache(maxsize=256)(Groups.routed)


def element(name: str) -> str:
    return {"signed char": "int8"}.get(name) or canonical_dtype(name.removeprefix("c10::"))


def scalar_type(code: str) -> str:
    return code and _SCALAR_TYPES.get(code, f"type {code}")


def _quantised(a: str, b: str, scaling: str) -> str:
    return "int8_row" if (a, b) == ("int8", "int8") else dtype_of(a, b, scaling)


def _scaling(a_scales: int, b_scales: int, m: int, n: int, k: int) -> str:
    """From the number of scales. One scale beside a vector of them runs the same kernel as two vectors."""
    if a_scales == b_scales == 1:
        return "tensor"
    if a_scales in (1, m) and b_scales in (1, n):
        return "row"
    return "block" if b_scales == cdiv(n, SCALE_BLOCK) * cdiv(k, SCALE_BLOCK) else "other"


def _scaled_mm(shapes: list[Any], types: list[str], out: str, bias: bool) -> list[Call]:
    """The inputs are a, b as [K, N] stored by columns, and their scales."""
    (*rows, k), (_, n), a_scales, b_scales = shapes[:4]
    m = math.prod(rows)
    dtype = _quantised(types[0], types[1], _scaling(math.prod(a_scales), math.prod(b_scales), m, n, k))
    return [row_major(m, n, k, dtype, out, "nt", bias=bias)]


def _cutlass(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    return _scaled_mm(shapes[1:], types[1:], types[0], any(shapes[5:]))


def _sgl_kernel(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    return _scaled_mm(shapes, types, scalar_type(scalars[4]), any(shapes[5:]))


def _deepgemm(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    (*rows, k), _, (n, _) = shapes[:3]
    return [row_major(math.prod(rows), n, k, dtype_of(types[0], types[2], "block"), types[4], "nt")]


def _triton_blocks(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    (*rows, k), (n, _), _, b_scales = shapes[:4]
    dtype = dtype_of(types[0], types[1], _block_scaling(b_scales, n, k))
    return [row_major(math.prod(rows), n, k, dtype, scalar_type(scalars[5]), "nt")]


def _flashinfer_blocks(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    """It takes A in 16 bits, and quantises it."""
    (*rows, k), (n, _), b_scales = shapes[:3]
    call = row_major(
        math.prod(rows), n, k, dtype_of("fp8", types[1], _block_scaling(b_scales, n, k)), "", "nt"
    )
    return [call.noting("the op also quantises A, which was left out")]


def _block_scaling(b_scales: list[int], n: int, k: int) -> str:
    return "block" if b_scales == [cdiv(n, SCALE_BLOCK), cdiv(k, SCALE_BLOCK)] else "other"


def _vllm_experts(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    if scalars[9:10] == ["True"]:  # use_int8_w8a16
        raise LeftOut("experts with int8 weights and 16-bit activations")
    return _fused_experts(shapes, types, scalars)


def _fused_experts(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    """Both projections of an MoE layer. The later inputs' order differs between versions."""
    (tokens, hidden), (experts, up, k), (_, down, width), _, (_, top_k) = shapes[:5]
    if k != hidden or types[1] not in (types[0], "fp8", "int8"):
        raise LeftOut("the experts' weights are packed or padded")
    later = [(shape, kind) for shape, kind in zip(shapes[5:], types[5:], strict=True) if shape]
    if types[1] == types[0] != "fp8":
        dtype = dtype_of(types[0], types[1])
    else:
        scales = next((math.prod(shape[1:]) for shape, kind in later if kind == "fp32"), 0)
        dtype = _quantised(types[1], types[1], _scaling(1, scales, 1, up, k))
    # With expert parallelism, a map lists every GPU's experts.
    everywhere = next((shape[0] for shape, kind in later if kind == "int" and len(shape) == 1), experts)
    if not tokens or everywhere % experts:
        raise LeftOut("no tokens, or experts that are shared unevenly among the GPUs")
    groups = _routed(tokens, everywhere, top_k, everywhere // experts)
    out = types[0] if types[0] in DTYPES[dtype].outputs and types[0] != "fp8" else ""
    return [
        Call(Problem(sum(groups.rows), n, depth, dtype, out, groups=groups), label).noting(_ROUTING)
        for label, n, depth in (
            ("experts_gate_up" if up > width else "experts_up", up, k),
            ("experts_down", down, width),
        )
    ]


OPS: dict[str, Reader] = {
    "_C::cutlass_scaled_mm": _cutlass,
    "_C::cutlass_scaled_mm_azp": _cutlass,
    "vllm::fp8_gemm_nt_op": _deepgemm,
    "vllm::w8a8_triton_block_scaled_mm_func": _triton_blocks,
    "vllm::flashinfer_fp8_blockscale_gemm": _flashinfer_blocks,
    "vllm::dynamic_flashinfer_deepgemm_blockscale_gemm": _flashinfer_blocks,
    "vllm::fused_experts": _vllm_experts,
    "sglang::deep_gemm_fp8_fp8_bf16_nt": _deepgemm,
    **{f"sgl_kernel::{kind}_scaled_mm": _sgl_kernel for kind in ("fp8", "fp8_blockwise", "int8")},
    **{
        f"{server}::{place}_fused_experts": _fused_experts
        for server in ("vllm", "sglang")
        for place in ("inplace", "outplace")
    },
}
