"""From the numbers that a checkpoint stores to the dtype that vLLM multiplies them in on Hopper."""

from typing import Any, NamedTuple

from gemmbench.core.dtypes import SCALE_BLOCK

TENSOR, ROW, BLOCK = "tensor", -1, [SCALE_BLOCK, SCALE_BLOCK]


class Operand(NamedTuple):
    """The weights or the activations of a layer, however a quantiser's config spells them."""

    element: str
    """Such as `int4` or `fp8`."""
    scales: Any = TENSOR
    """What one scale covers: the `TENSOR`, a `ROW`, so many elements of a row, or a block [N, K]."""
    symmetric: bool = True


class Scheme(NamedTuple):
    dtype: str
    """It may be one that `DTYPES` lacks."""
    group: int | None = None
    """How much of K one scale covers, where the dtype's name leaves that open."""
    expert_multiples: tuple[int, int] = (1, 1)
    """What the server rounds an expert's width and the hidden size up to."""


FP8, FP8_ROW, FP8_BLOCK = Operand("fp8"), Operand("fp8", ROW), Operand("fp8", BLOCK)
INT8_ROW, MXFP4, NVFP4 = Operand("int8", ROW), Operand("fp4", 32), Operand("fp4", 16)
# The weights and the activations that a ModelOpt algorithm or a bare quant_method stands for.
NAMED: dict[str, tuple[Operand, Operand | None]] = {
    "fp8": (FP8, FP8),
    "fp8_per_channel_per_token": (FP8_ROW, FP8_ROW),
    "fbgemm_fp8": (FP8_ROW, FP8_ROW),
    "fp8_pb_wo": (FP8_BLOCK, FP8),  # despite its name, vLLM quantises the activations
    "w8a8_sq_per_channel": (INT8_ROW, INT8_ROW),
    "nvfp4": (NVFP4, None),
    "w4a16_nvfp4": (NVFP4, None),
    "modelopt_fp4": (NVFP4, None),
    "mxfp4": (MXFP4, None),
}


def scheme_of(weights: Operand, inputs: Operand | None, wide: str) -> Scheme | None:
    """Every quantiser's config ends here. `wide` is the model's 16-bit type, and None means that type."""
    element, scales = weights.element, weights.scales
    if element in ("int16", "fp16", "bf16"):
        return None
    if not (isinstance(scales, int | None) or scales == TENSOR or (element, scales) == ("fp8", BLOCK)):
        return Scheme(f"{element} in blocks of {scales}")
    if element == "fp4":  # Hopper has no fp4 tensor cores, so the activations stay wide
        return Scheme({16: "bf16_nvfp4", 32: "bf16_mxfp4"}.get(scales, f"fp4 in groups of {scales}"))
    if inputs is None:
        group = ROW if scales == TENSOR else None if scales == BLOCK else scales
        return Scheme(f"{wide}_{element}" + "_sym" * (element == "int4" and weights.symmetric), group)
    grouped = scales not in (TENSOR, ROW, BLOCK)
    if inputs.element != element or element not in ("fp8", "int8") or grouped or not weights.symmetric:
        name = f"{inputs.element} x {'asymmetric ' * (not weights.symmetric)}{element}"
        return Scheme(name + f" in groups of {scales}" * grouped)
    if element == "int8":
        return Scheme("int8_row")
    if scales == BLOCK:
        return Scheme("fp8_block")
    # One scale beside a vector of them runs the same kernel as two vectors.
    return Scheme("fp8" if scales == inputs.scales == TENSOR else "fp8_row")
