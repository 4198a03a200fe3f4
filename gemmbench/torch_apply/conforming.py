"""Hold a caller's tensors to what a kernel was built for: copy where only the layout differs, or refuse."""

from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import torch

from gemmbench.core.device import Device
from gemmbench.core.dtypes import ELEMENTS, Format, cdiv
from gemmbench.core.errors import InputError
from gemmbench.core.operands import Biased, Grouped, Packed, Scaled, Sparse, torch_dtype
from gemmbench.core.problem import Problem

_ALIGNMENT = 16  # bytes, as TMA and vector loads need


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: torch.Tensor, _path: str = "") -> "TensorSpec":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device)

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)

    def conformed(self, tensor: Any, name: str) -> torch.Tensor:
        """The tensor itself, or else its values in the right layout."""
        if not isinstance(tensor, torch.Tensor):
            raise InputError(f"{name} must be a tensor, not a {type(tensor).__name__}")
        if (tensor.shape, tensor.dtype, tensor.device) != (self.shape, self.dtype, self.device):
            field = next(f for f in ("shape", "dtype", "device") if getattr(tensor, f) != getattr(self, f))
            found = tuple(tensor.shape) if field == "shape" else getattr(tensor, field)
            raise InputError(f"{name} has {field} {found}, but the kernel is bound to {getattr(self, field)}")
        if tensor.data_ptr() % _ALIGNMENT == 0:
            if tensor.stride() == self.strides:
                return tensor
            sides = zip(self.shape, tensor.stride(), self.strides, strict=True)
            if all(size == 1 or found == wanted for size, found, wanted in sides):
                return tensor.as_strided(self.shape, self.strides)
        return self.empty().copy_(tensor)


def conformed(given: Any, spec: Any, name: str) -> Any:
    """For operands, packed or not. `spec` has their structure, with a `TensorSpec` for each tensor."""
    if isinstance(spec, TensorSpec):
        return spec.conformed(given, name)
    if isinstance(spec, int | float | str | torch.dtype):
        return given
    if given.__class__ is not spec.__class__:
        raise InputError(f"{name} must be a {type(spec).__name__}, not a {type(given).__name__}")
    if spec is None:
        return None
    if isinstance(spec, Scaled):
        if (found := _format(given)) != (wanted := _format(spec)):
            raise InputError(f"{name} has {found}, but the kernel is bound to {wanted}")
        given = replace(given, block=spec.block)
    if is_dataclass(spec):
        return replace(given, **conformed(vars(given), vars(spec), name))
    if len(given) != len(spec):
        raise InputError(f"{name} must have {len(spec)} parts, not {len(given)}")
    if isinstance(spec, dict):
        return {key: conformed(given.get(key), part, f"{name}.{key}") for key, part in spec.items()}
    parts = [conformed(given[index], part, f"{name}[{index}]") for index, part in enumerate(spec)]
    return getattr(spec, "_make", type(spec))(parts)


def _format(operand: Scaled) -> str:
    return f"block {tuple(operand.block)}" + (f" of {operand.element}" if isinstance(operand, Packed) else "")


def operand_specs(problem: Problem, device: Device) -> tuple[Any, Any, TensorSpec]:
    """A, B and the output, as every provider gets them."""
    if problem.op != "gemm":
        raise InputError(f"bind takes only GEMMs, not {problem}")
    place, recipe, groups = torch.device(device.id), problem.recipe, problem.groups
    rows, n, k = problem.stored_rows, problem.n, problem.k
    batch = (problem.batch,) if problem.batch > 1 else ()
    matrices = (groups.count,) if groups else batch

    def spec(element: str | torch.dtype, *shape: int, transposed: bool = False) -> Any:
        dtype = torch_dtype(element, device) if isinstance(element, str) else element
        stored = (*shape[:-2], shape[-1], shape[-2]) if transposed else shape
        tensor = torch.empty(stored, dtype=dtype, device="meta")
        return replace(TensorSpec.of(tensor.mT if transposed else tensor), device=place)

    def scaled(data: Any, format: Format, items: tuple[int, ...], lines: int, is_b: bool) -> Any:
        if format.scale is None:
            return data
        order, block = -1 if is_b else 1, format.block_of(lines, k)
        shape = (*items, *(cdiv(lines, block[0]), cdiv(k, block[1]))[::order])
        zero = spec(torch.uint8, *shape, transposed=is_b) if format.zero_point else None
        global_scale = spec("fp32", *items, 1, 1) if format.global_scale else None
        parts: Any = (data, spec(format.scale, *shape, transposed=is_b), block[::order], zero, global_scale)
        return Packed(*parts, element=format.element) if format.bits < 8 else Scaled(*parts)

    a = spec(problem.a_format.element, *batch, rows, k >> problem.sparse, transposed=problem.layout[0] == "t")
    if problem.sparse:
        a = Sparse(a, spec(torch.int16, rows, k // 16), spec("fp32", 1, 1) if recipe.scaled else None)
    else:
        a = scaled(a, problem.a_format, batch, rows, is_b=False)
    if groups:
        a = Grouped(a, spec("int32", groups.count), spec("int32", groups.count), spec("int32", rows))
    depth = k * min(8, ELEMENTS[recipe.b].bits) // 8
    b = spec(recipe.b, *matrices, depth, n, transposed=problem.layout[1] == "t")
    b = scaled(b, recipe.b_format, matrices, n, is_b=True)
    if problem.bias:
        b = Biased(b, spec(problem.out_dtype, *matrices, n))
    return a, b, spec(problem.out_dtype, *batch, rows, problem.out_columns)
