"""The dtypes that a suite can ask for, and the element types they are made of."""

from dataclasses import dataclass
from typing import Literal

SCALE_BLOCK = 128


@dataclass(frozen=True)
class Element:
    """How one number is stored."""

    torch_name: str
    size: int
    precision: int | None
    """Significand bits, the implicit one included; None for integers."""


ELEMENTS = {
    "fp32": Element("float32", 4, 24),
    "fp16": Element("float16", 2, 11),
    "bf16": Element("bfloat16", 2, 8),
    "fp8": Element("float8_e4m3fn", 1, 4),
    "fp8_e5m2": Element("float8_e5m2", 1, 3),
    "int8": Element("int8", 1, None),
    "int32": Element("int32", 4, None),
}

Scaling = Literal["none", "tensor", "row", "block"]


@dataclass(frozen=True)
class DType:
    """A recipe for a GEMM: what A and B hold, how they are scaled, and what can come out."""

    a: str
    b: str
    outputs: tuple[str, ...]
    """The allowed output elements, default first."""
    math: str
    """The arithmetic whose peak rate applies: fp32, tf32, fp16, bf16, fp8 or int8."""
    a_scaling: Scaling = "none"
    b_scaling: Scaling = "none"

    @property
    def scaled(self) -> bool:
        return self.a_scaling != "none" or self.b_scaling != "none"


_WIDE = ("bf16", "fp16", "fp32")

DTYPES = {
    "fp32": DType("fp32", "fp32", ("fp32",), "fp32"),
    "tf32": DType("fp32", "fp32", ("fp32",), "tf32"),
    "fp16": DType("fp16", "fp16", ("fp16", "fp32"), "fp16"),
    "bf16": DType("bf16", "bf16", ("bf16", "fp32"), "bf16"),
    "int8": DType("int8", "int8", ("int32", "fp16", "int8"), "int8"),
    "fp8": DType("fp8", "fp8", (*_WIDE, "fp8"), "fp8", "tensor", "tensor"),
    "fp8_e5m2": DType("fp8_e5m2", "fp8_e5m2", (*_WIDE, "fp8_e5m2"), "fp8", "tensor", "tensor"),
    "fp8_row": DType("fp8", "fp8", _WIDE, "fp8", "row", "row"),
    "fp8_block": DType("fp8", "fp8", _WIDE, "fp8", "block", "block"),
    "bf16_fp8": DType("bf16", "fp8", ("bf16",), "bf16", "none", "block"),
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
}
_CANONICAL = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}


def canonical_dtype(text: str) -> str:
    """Turn a usual spelling (`half`, `torch.bfloat16`) into gemmbench's; others pass through."""
    name = text.strip().lower().removeprefix("torch.").replace("-", "_")
    return _CANONICAL.get(name, name)
