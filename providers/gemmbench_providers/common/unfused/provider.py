"""The base of an adapter that quantises A, calls a GEMM, and finishes what that left of the epilogue."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch

from gemmbench import (
    Biased,
    Device,
    Grouped,
    Problem,
    Provider,
    Scaled,
    cdiv,
    map_tensors,
    matrix_and_bias,
    reads_only,
    torch_dtype,
)
from gemmbench_providers.common.unfused import eager
from gemmbench_providers.common.unfused.unpadded import Unpadded

_LONGEST_ROW = 2**16  # a row stays in one block's registers while its largest value is found


def gemm_of(problem: Problem, bias: bool = False, activation: bool = False) -> Problem:
    """The part of `problem` that is left to a library, which may fuse its `bias` and `activation`."""
    recipe = problem.recipe
    gemm = replace(
        problem,
        bias=problem.bias and bias,
        activation=problem.activation if activation else "none",
        quantize=False,
    )
    if recipe.scaled and recipe.accumulator == "int32":  # none of them scales integer sums
        return replace(gemm, dtype=recipe.a, out_dtype=recipe.accumulator, bias=False, activation="none")
    return gemm


def unfused_violation(problem: Problem, device: Device) -> str | None:
    """Why the kernels around a library's GEMM cannot do the rest of `problem`."""
    gemm = gemm_of(problem)
    if gemm == problem:
        return None
    if device.is_gpu and not find_spec("triton"):
        return "the kernels that run before and after its GEMM need Triton: pip install triton"
    if problem.batch > 1 and (problem.quantize or gemm.dtype != problem.dtype):
        return "the kernels that quantise A and scale integer sums take no batch"
    if problem.accumulate and gemm.dtype != problem.dtype:
        return "the kernel that scales integer sums cannot accumulate"
    if problem.quantize and problem.recipe.a_scaling == "row" and problem.k > _LONGEST_ROW:
        return f"the kernel that quantises A takes rows of up to {_LONGEST_ROW}"
    return None


def kernels_for(device: Device) -> Any:
    """The module that has the device's `Quantizer` and `Epilogue`."""
    if not device.is_gpu:
        return eager
    from gemmbench_providers.common.unfused import launch

    return launch


def _room_for_a(problem: Problem, device: Device, rows: int, alignment: int) -> Scaled:
    """Where the quantised A goes, laid out so that no library needs to copy it."""
    format = problem.recipe.a_format
    block = format.block_of(rows, problem.k)
    data = torch.empty(rows, problem.k, dtype=torch_dtype(format.element, device), device=device.id)
    if format.scaling != "block":
        return Scaled(data, torch.empty(cdiv(rows, block[0]), 1, device=device.id), block)
    pitch = cdiv(rows, alignment) * alignment
    return Scaled(data, torch.empty(cdiv(problem.k, block[1]), pitch, device=device.id).T[:rows], block)


class _View(NamedTuple):
    """How the GEMM sees one tensor of the quantised A, wherever that lies."""

    part: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, room: Scaled, tensor: torch.Tensor, _path: str) -> "_View | torch.Tensor":
        """Any other tensor, such as the groups' rows, stays as it is."""
        for part in ("data", "scale"):
            if getattr(room, part).data_ptr() == tensor.data_ptr():
                return cls(part, tensor.dtype, tuple(tensor.shape), tensor.stride())
        return tensor

    def within(self, room: Scaled) -> torch.Tensor:
        return getattr(room, self.part).view(self.dtype).as_strided(self.shape, self.strides)


class UnfusedProvider(Provider):
    """It has `pack_gemm` and `run_gemm` in place of `pack` and `run`, and calls `setup_prologue_epilogue`.

    The quantised A and the product come from torch's allocator in each call, as they do in a server.
    """

    scale_alignment = 4
    """A's block scales are quantised into M-major runs of a multiple of this, as cuBLAS and TMA need."""

    _unpadded: Unpadded | None = None
    _quantize: Any = None
    _product: Any = None
    _finish: Any = None

    @abstractmethod
    def pack_gemm(self, a: Any, b: Any) -> tuple[Any, Any]:
        """It must not write to its arguments. With `quantize`, it must return views of A's matrix."""

    @abstractmethod
    def run_gemm(self, a: Any, b: Any, out: torch.Tensor) -> torch.Tensor | None:
        """Write the product into `out`, or return it."""

    def unpad(self, problem: Problem, device: Device) -> Problem:
        """For a call that takes any row counts: the problem with its groups laid end to end."""
        if not (problem.groups and problem.stored_rows > problem.m):
            return problem
        self._unpadded, self.returns_output = Unpadded(problem, device), True
        return self._unpadded.problem

    def setup_prologue_epilogue(self, problem: Problem, gemm: Problem, device: Device, rows: int = 0) -> None:
        """Prepare for what `problem` has beyond the library's `gemm`, which may read more `rows` of A."""
        self._scales_sums, self._adds_bias = gemm.dtype != problem.dtype, problem.bias and not gemm.bias
        if problem.quantize and not gemm.quantize:
            self._quantize = kernels_for(device).Quantizer(problem, device)
            self._room = partial(
                _room_for_a, problem, device, rows or problem.stored_rows, self.scale_alignment
            )
        activation = "none" if gemm.activation != "none" else problem.activation
        if self._scales_sums or self._adds_bias or activation != "none":
            self._finish = kernels_for(device).Epilogue(problem, device, activation)
        if (gemm.out_columns, gemm.out_dtype) != (problem.out_columns, problem.out_dtype):  # else in place
            shape = [problem.batch] * (problem.batch > 1) + [problem.stored_rows, problem.n]
            self._product = partial(
                torch.empty, shape, dtype=torch_dtype(gemm.out_dtype, device), device=device.id
            )

    @reads_only
    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        a = self._unpadded.pack(a) if self._unpadded else a
        if not (self._quantize or self._finish):
            return self.pack_gemm(a, b)
        groups, given = (a, a.matrix) if isinstance(a, Grouped) else (None, a)
        room: Any = self._room() if self._quantize else given
        left = room
        right, bias = matrix_and_bias(b)
        a_scale = b_scale = None
        if self._scales_sums:
            (left, a_scale), (right, b_scale) = (left.data, left.scale), (right.data, right.scale)
        if bias is not None and not self._adds_bias:
            right, bias = Biased(right, bias), None
        left, right = self.pack_gemm(replace(groups, matrix=left) if groups else left, right)
        packed_a = (
            (given, map_tensors((left, a_scale), partial(_View.of, room)))
            if self._quantize
            else (left, a_scale)
        )
        return (*packed_a, groups and groups.row_group), (right, b_scale, bias)

    def run(self, a: Any, b: Any, out: torch.Tensor) -> torch.Tensor | None:
        if self._unpadded:
            out = out[: self._unpadded.problem.m]
        if not (self._quantize or self._finish):
            result = self.run_gemm(a, b, out)
            return out if result is None else result
        (left, a_scale, row_group), (right, b_scale, bias) = a, b
        if self._quantize:
            given, views, room = left, a_scale, self._room()
            self._quantize(given, room, row_group)
            left, a_scale = map_tensors(views, lambda view, _: view.within(room), leaf=_View)
        target = self._product() if self._product else out
        result = self.run_gemm(left, right, target)
        product = target if result is None else result
        if not self._finish:
            return product
        self._finish(product, out, a_scale, b_scale, bias, row_group)
        return out

    def unpack(self, result: torch.Tensor) -> torch.Tensor:
        return self._unpadded.unpack(result) if self._unpadded else result
