"""From the inputs of a torch op to its calls: for torch's own products, and for vLLM's and SGLang's."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from gemmbench.core.dtypes import DTYPES, SCALE_BLOCK, canonical_dtype, cdiv
from gemmbench.core.errors import InputError
from gemmbench.core.groups import Groups
from gemmbench.core.problem import Problem
from gemmbench.importers.calls import PADDED, Call, LeftOut, dtype_of, row_major
from gemmbench.importers.experts import BIASED, KEPT_APART, NOT_GATED, layer_share, share_notes

Reader = Callable[[list[Any], list[str], list[str]], list[Call]]
"""From the inputs' shapes, element types and scalar values."""

# The position of A among each op's inputs. linear, matmul and einsum only wrap these, and are not counted.
ATEN_OPS = {"mm": 0, "bmm": 0, "_int_mm": 0, "_scaled_mm": 0, "_scaled_mm_v2": 0}
ATEN_OPS |= {"addmm": 1, "addmm_": 1, "_addmm_activation": 1, "baddbmm": 1, "baddbmm_": 1}
_OUT_DTYPE_AT = {"_scaled_mm": 6, "_scaled_mm_v2": 9, "mm": 2, "bmm": 2}
_FAST_ACCUM_AT = {"_scaled_mm": 7, "_scaled_mm_v2": 11}
_SCALAR_TYPES = {"1": "int8", "3": "int32", "5": "fp16", "6": "fp32", "15": "bf16"}
_SCALAR_TYPES |= {"23": "fp8_e5m2", "24": "fp8", "25": "fp8_e5m2", "26": "fp8"}
_ROUTING = "a trace does not show the routing, so tokens go to experts by a seeded, uniform draw"
_BYTES = "unsigned char"
_routed = lru_cache(maxsize=256)(Groups.routed)


def element(name: str) -> str:
    return {"signed char": "int8"}.get(name) or canonical_dtype(name.removeprefix("c10::"))


def _scalar_type(code: str) -> str:
    if code.startswith("torch."):
        return element(code)
    return code and _SCALAR_TYPES.get(code, f"type {code}")


def aten_call(op: str, shapes: list[Any], strides: list[Any], types: list[str], scalars: list[str]) -> Call:
    first = ATEN_OPS[op]
    (*batch, m, k), n = shapes[first], shapes[first + 1][-1]
    # A dimension of size 1 can have any stride, so the other one decides.
    (a_down, a_across), (b_down, b_across) = (given[-2:] for given in strides[first : first + 2])
    layout = ("n" if a_across == 1 or (a_down != 1 and m > 1) or m == 1 else "t") + (
        "t" if b_down == 1 and (b_across != 1 or n == 1) else "n"
    )
    rows = [(m, k, a_down) if layout[0] == "n" else (k, m, a_across)]
    rows += [(k, n, b_down) if layout[1] == "n" else (n, k, b_across)]
    padded = any(count > 1 and stride > length for count, length, stride in rows)
    dtype = dtype_of(element(types[first]), element(types[first + 1]), _aten_scaling(op, shapes, m, n, k))
    at = _OUT_DTYPE_AT.get(op, len(scalars))
    out = "".join(map(_scalar_type, scalars[at : at + 1]))
    adds = first == 1 and scalars[3:4] not in (["0"], ["0."], ["0.0"])
    whole = adds and shapes[0] == [*batch, m, n] and 0 not in strides[0]
    bias = (adds and not whole) or op == "_addmm_activation" or (op == "_scaled_mm" and any(shapes[4:5]))
    fast = scalars[_FAST_ACCUM_AT.get(op, len(scalars)) :][:1] == ["True"]
    call = row_major(m, n, k, dtype, out, bias, fast, layout=layout, batch=math.prod(batch), accumulate=whole)
    return call._replace(label=op.strip("_")).noting(PADDED, padded)


def _aten_scaling(op: str, shapes: list[Any], m: int, n: int, k: int) -> str:
    if not op.startswith("_scaled_mm"):
        return "tensor"
    a, b = (shapes[2], shapes[3]) if op == "_scaled_mm" else (*shapes[2][:1], *shapes[5][:1])
    if math.prod(a) == math.prod(b) == 1:
        return "tensor"
    if (math.prod(a), math.prod(b)) == (m, n):
        return "row"
    return "block" if a == [m, cdiv(k, 128)] and cdiv(n, 128) in b else "other"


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
    """The inputs are a, b as [K, N] stored by columns, and their scales. CUTLASS sums fp8 fast here."""
    (*rows, k), (_, n), a_scales, b_scales = shapes[:4]
    m = math.prod(rows)
    dtype = _quantised(types[0], types[1], _scaling(math.prod(a_scales), math.prod(b_scales), m, n, k))
    return [row_major(m, n, k, dtype, out, bias, fast_accum=True)]


def _cutlass(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    return _scaled_mm(shapes[1:], types[1:], types[0], any(shapes[5:]))


def _sgl_kernel(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    return _scaled_mm(shapes, types, _scalar_type(scalars[4]), any(shapes[5:]))


def _deepgemm(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    (*rows, k), _, (n, _) = shapes[:3]
    return [row_major(math.prod(rows), n, k, dtype_of(types[0], types[2], "block"), types[4])]


def _triton_blocks(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    (*rows, k), (n, _), _, b_scales = shapes[:4]
    dtype = dtype_of(types[0], types[1], _block_scaling(b_scales, n, k))
    return [row_major(math.prod(rows), n, k, dtype, _scalar_type(scalars[5]))]


def _flashinfer_blocks(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    """It takes A in 16 bits, and quantises it."""
    (*rows, k), (n, _), b_scales = shapes[:3]
    dtype = dtype_of("fp8", types[1], _block_scaling(b_scales, n, k))
    return [row_major(math.prod(rows), n, k, dtype, "").noting("the op also quantises A, which was left out")]


def _block_scaling(b_scales: list[int], n: int, k: int) -> str:
    return "block" if b_scales == [cdiv(n, SCALE_BLOCK), cdiv(k, SCALE_BLOCK)] else "other"


def _vllm_experts(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    if scalars[9:10] == ["True"]:  # use_int8_w8a16
        raise LeftOut("experts with int8 weights and 16-bit activations")
    return _fused_experts(shapes, types, scalars)


def _fused_experts(shapes: list[Any], types: list[str], scalars: list[str]) -> list[Call]:
    """An MoE layer, or else its two GEMMs. The later inputs' order differs between versions."""
    (tokens, hidden), (experts, up, k), (_, down, width), _, (_, top_k) = shapes[:5]
    later = [(shape, kind) for shape, kind in zip(shapes[5:], types[5:], strict=True) if shape]
    stacks, block = {kind: shape for shape, kind in reversed(later) if len(shape) == 3}, 0
    if types[1] == _BYTES and 2 * k == hidden and types[0] in stacks:  # int4, with 16-bit scales
        dtype = f"{types[0]}_int4" + "_sym" * (_BYTES not in stacks)
        k, width, block = hidden, 2 * width, hidden // stacks[types[0]][2]
    elif k != hidden or types[1] not in (types[0], "fp8", "int8"):
        raise LeftOut("the experts' weights are packed or padded")
    elif types[1] == types[0] != "fp8":
        dtype = dtype_of(types[0], types[1])
    else:
        scales = next((math.prod(shape[1:]) for shape, kind in later if kind == "fp32"), 0)
        dtype = _quantised(types[1], types[1], _scaling(1, scales, 1, up, k))
    # With expert parallelism, a map lists every GPU's experts.
    everywhere = next((shape[0] for shape, kind in later if kind == "int" and len(shape) == 1), experts)
    if not tokens or everywhere % experts:
        raise LeftOut("no tokens, or experts that are shared unevenly among the GPUs")
    gpus = everywhere // experts
    reason = NOT_GATED if up != 2 * width else BIASED if ([experts, up], types[0]) in later else ""
    if not reason:
        try:
            layer = layer_share(tokens, width, k, dtype, block, everywhere, top_k, gpus)
            return [Call(layer, "experts", notes=(*share_notes(top_k, gpus), _ROUTING))]
        except InputError as error:
            reason = str(error)
    groups, notes = _routed(tokens, everywhere, top_k, gpus), (KEPT_APART + reason, _ROUTING)
    out = types[0] if types[0] in DTYPES[dtype].outputs and types[0] != "fp8" else ""
    fields: dict[str, Any] = {"groups": groups, "fast_accum": DTYPES[dtype].has("fast_accum")}
    return [
        Call(Problem(sum(groups.rows), n, depth, dtype, out, scale_block=block, **fields), label, notes=notes)
        for label, n, depth in (
            ("experts_gate_up" if up > width else "experts_up", up, k),
            ("experts_down", down, width),
        )
    ]


SERVER_OPS: dict[str, Reader] = {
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
