"""Dtypes as data: a dtype is two operand formats and an accumulator, and a format is made of elements."""

from dataclasses import dataclass, replace
from typing import Any, Literal

SCALE_BLOCK = 128


def cdiv(a: int, b: int) -> int:
    """a / b, rounded up."""
    return -(-a // b)


@dataclass(frozen=True)
class Element:
    """How one number is stored."""

    torch_name: str
    bits: int
    precision: int | None
    """Significand bits, the implicit one included; None for integers."""
    values: tuple[float, ...] = ()
    """For an element narrower than a byte, which torch cannot convert: the value of each code."""

    @property
    def size(self) -> Any:
        """In bytes: a whole number, except for an element narrower than a byte."""
        return self.bits / 8 if self.bits % 8 else self.bits // 8


_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)

ELEMENTS = {
    "fp32": Element("float32", 32, 24),
    "fp16": Element("float16", 16, 11),
    "bf16": Element("bfloat16", 16, 8),
    "fp8": Element("float8_e4m3fn", 8, 4),
    "fp8_e5m2": Element("float8_e5m2", 8, 3),
    "int8": Element("int8", 8, None),
    "int32": Element("int32", 32, None),
    "e8m0": Element("float8_e8m0fnu", 8, 1),
    "uint4": Element("uint8", 4, None, tuple(range(16))),
    "uint4b8": Element("uint8", 4, None, tuple(range(-8, 8))),
    "e2m1": Element("uint8", 4, 2, (*_E2M1, *(-value for value in _E2M1))),
}

Scaling = Literal["none", "tensor", "row", "block"]


@dataclass(frozen=True)
class Format:
    """How an operand is stored. An element q stands for (q - zero point) * scale * global scale."""

    element: str
    scale: str | None = None
    """The element type of the scales, if there are any."""
    block: tuple[int | None, int | None] = (None, None)
    """What one scale covers: so many rows of A or columns of B, and so much of K. None is all of it."""
    zero_point: bool = False
    """Whether each scale has an integer zero point beside it."""
    global_scale: bool = False
    """Whether one fp32 scale lies over the others."""
    scale_blocks: tuple[int, ...] = ()
    """Where a problem can choose how much of K a scale covers: the choices."""

    @property
    def bits(self) -> int:
        return ELEMENTS[self.element].bits

    @property
    def scaling(self) -> Scaling:
        if self.scale is None:
            return "none"
        return "block" if self.block[1] else "row" if self.block[0] else "tensor"

    def block_of(self, lines: int, k: int) -> tuple[int, int]:
        """The block of an operand that has `lines` rows (A) or columns (B)."""
        return self.block[0] or lines, self.block[1] or k

    def data_bytes(self, lines: int, k: int) -> int:
        return lines * cdiv(k * self.bits, 8)

    def scale_bytes(self, lines: int, k: int) -> int:
        """The scales, zero points and global scale together."""
        if self.scale is None:
            return 0
        across, deep = self.block_of(lines, k)
        bits = ELEMENTS[self.scale].bits + self.zero_point * self.bits
        return cdiv(cdiv(lines, across) * cdiv(k, deep) * bits, 8) + 4 * self.global_scale


@dataclass(frozen=True)
class DType:
    """A recipe for a GEMM: what A and B hold, how their products are summed, and what can come out."""

    a_format: Format
    b_format: Format
    outputs: tuple[str, ...]
    """The allowed output elements, default first."""
    math: str
    """The arithmetic whose peak rate applies: fp32, tf32, fp16, bf16, fp8 or int8."""
    accumulator: str = "fp32"

    @property
    def a(self) -> str:
        return self.a_format.element

    @property
    def b(self) -> str:
        return self.b_format.element

    @property
    def a_scaling(self) -> Scaling:
        return self.a_format.scaling

    @property
    def b_scaling(self) -> Scaling:
        return self.b_format.scaling

    @property
    def scaled(self) -> bool:
        return self.a_scaling != "none" or self.b_scaling != "none"

    @property
    def exact(self) -> bool:
        """Whether nothing is rounded before the output, so that there is one right answer."""
        return ELEMENTS[self.accumulator].precision is None and not self.scaled

    @property
    def has_sparse_form(self) -> bool:
        """The sparse tensor cores take like operands of 8 or 16 bits, with at most one scale each."""
        a = self.a_format
        return a == self.b_format and a.bits in (8, 16) and a.scaling in ("none", "tensor")

    def has(self, field: str) -> bool:
        """Whether a field of `Problem` means anything for this dtype."""
        only_some = {
            "quantize": self.a_scaling != "none",
            "scale_block": bool(self.b_format.scale_blocks),
            "fast_accum": self.math == "fp8" and self.a_scaling != "block",
        }
        return only_some.get(field, True)

    def with_scale_block(self, k: int) -> "DType":
        return replace(self, b_format=replace(self.b_format, block=(self.b_format.block[0], k)))


_FP32, _FP16, _BF16, _INT8 = (Format(element) for element in ("fp32", "fp16", "bf16", "int8"))
_FP8, _FP8_E5M2 = Format("fp8", "fp32"), Format("fp8_e5m2", "fp32")
_FP8_ROW = Format("fp8", "fp32", (1, None))
_FP8_1X128 = Format("fp8", "fp32", (1, SCALE_BLOCK))
_FP8_128X128 = Format("fp8", "fp32", (SCALE_BLOCK, SCALE_BLOCK))
_INT8_ROW = Format("int8", "fp32", (1, None))
_INT4 = Format("uint4", "bf16", (1, SCALE_BLOCK), zero_point=True, scale_blocks=(SCALE_BLOCK, 64, 32))
_INT4_SYM = replace(_INT4, element="uint4b8", zero_point=False)
_MXFP4 = Format("e2m1", "e8m0", (1, 32))
_NVFP4 = Format("e2m1", "fp8", (1, 16), global_scale=True)
_WIDE = ("bf16", "fp16", "fp32")

DTYPES = {
    "fp32": DType(_FP32, _FP32, ("fp32",), "fp32"),
    "tf32": DType(_FP32, _FP32, ("fp32",), "tf32"),
    "fp16": DType(_FP16, _FP16, ("fp16", "fp32"), "fp16"),
    "bf16": DType(_BF16, _BF16, ("bf16", "fp32"), "bf16"),
    "int8": DType(_INT8, _INT8, ("int32", "fp16", "int8"), "int8", accumulator="int32"),
    "fp8": DType(_FP8, _FP8, (*_WIDE, "fp8"), "fp8"),
    "fp8_e5m2": DType(_FP8_E5M2, _FP8_E5M2, (*_WIDE, "fp8_e5m2"), "fp8"),
    "fp8_row": DType(_FP8_ROW, _FP8_ROW, _WIDE, "fp8"),
    "fp8_block": DType(_FP8_1X128, _FP8_128X128, _WIDE, "fp8"),
    "bf16_fp8": DType(_BF16, _FP8_128X128, ("bf16",), "bf16"),
    "int8_row": DType(_INT8_ROW, _INT8_ROW, ("bf16", "fp16"), "int8", accumulator="int32"),
    "bf16_int4": DType(_BF16, _INT4, ("bf16",), "bf16"),
    "fp16_int4": DType(_FP16, replace(_INT4, scale="fp16"), ("fp16",), "fp16"),
    "bf16_int4_sym": DType(_BF16, _INT4_SYM, ("bf16",), "bf16"),
    "fp16_int4_sym": DType(_FP16, replace(_INT4_SYM, scale="fp16"), ("fp16",), "fp16"),
    "bf16_mxfp4": DType(_BF16, _MXFP4, ("bf16",), "bf16"),
    "bf16_nvfp4": DType(_BF16, _NVFP4, ("bf16",), "bf16"),
}

_SPELLINGS = {
    "fp32": ("float32", "float", "f32", "single"),
    "tf32": ("tensorfloat32", "tfloat32"),
    "fp16": ("float16", "half", "f16"),
    "bf16": ("bfloat16",),
    "int8": ("i8", "s8"),
    "int32": ("i32", "s32"),
    "fp8": ("e4m3", "fp8_e4m3", "fp8_e4m3fn", "float8_e4m3", "float8_e4m3fn", "float8_e4m3fnuz"),
    "fp8_e5m2": ("e5m2", "float8_e5m2", "float8_e5m2fnuz"),
    "int8_row": ("w8a8",),
    "bf16_int4": ("w4a16",),
}
CANONICAL = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}


def canonical_dtype(text: str) -> str:
    """Turn a usual spelling (`half`, `torch.bfloat16`) into gemmbench's; others pass through."""
    name = text.strip().lower().removeprefix("torch.").replace("-", "_")
    return CANONICAL.get(name, name)
