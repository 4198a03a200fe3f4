"""Types, shapes and steps that the kernels share.

Kernels see each matrix as it is stored, with a leading batch dimension. Scales are [batch, K blocks, M]
for A and [batch, N blocks, K blocks] for B; one that is the same along a dimension has size 1 there.
A's block scales are padded to whole tiles.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import tilelang.language as T

from gemmbench import ELEMENTS, SCALE_BLOCK, Problem, cdiv
from gemmbench_providers.common.elements import is_integer
from gemmbench_providers.tilelang.config import TileLangConfig

_SPARSE_NAMES = {"float8_e4m3fn": "float8_e4m3"}  # the only name for it that T.gemm_sp knows


class Buffers:
    """The types and stored shapes of a problem's buffers."""

    def __init__(self, problem: Problem, config: TileLangConfig) -> None:
        recipe, batch, m, n, k = problem.recipe, problem.batch, problem.m, problem.n, problem.k
        self.a_type, self.b_type, self.acc_type, self.out_type = (
            ELEMENTS[e].torch_name for e in (recipe.a, recipe.b, recipe.accumulator, problem.out_dtype)
        )
        if problem.sparse:
            self.a_type = self.b_type = _SPARSE_NAMES.get(self.a_type, self.a_type)
        self.a_transposed, self.b_transposed = (letter == "t" for letter in problem.layout)
        self.a: tuple[int, ...] = (batch, *self.of_a(m, k // 2 if problem.sparse else k))
        self.b: tuple[int, ...] = (batch, *self.of_b(k, n))
        self.out: tuple[int, ...] = (batch, m, problem.out_columns)
        k_blocks, padded_m = cdiv(k, SCALE_BLOCK), cdiv(m, config.block_m) * config.block_m
        self.a_scale = (batch, *{"row": (1, m), "block": (k_blocks, padded_m)}.get(recipe.a_scaling, (1, 1)))
        self.b_scale = (
            batch,
            *{"row": (n, 1), "block": (cdiv(n, SCALE_BLOCK), k_blocks)}.get(recipe.b_scaling, (1, 1)),
        )

    def of_a(self, row: Any, k: Any) -> tuple[Any, Any]:
        """A's logical index or shape, in stored order."""
        return (k, row) if self.a_transposed else (row, k)

    def of_b(self, k: Any, column: Any) -> tuple[Any, Any]:
        return (column, k) if self.b_transposed else (k, column)


@T.macro
def fetch_scales(
    problem: Problem,
    a_scale: Any,
    b_scale: Any,
    staged: Any,
    scale: Any,
    corner: tuple[Any, Any, Any],
    k: Any,
) -> None:
    """For each row of a tile, the scale of its product at depth `k`; 1 where there are no block scales."""
    item, row, column = corner
    k_block = T.min(k, problem.k - 1) // SCALE_BLOCK  # past the end, zeros are scaled
    if problem.recipe.a_scaling == "block":
        T.copy(a_scale[item, k_block, row : row + scale.shape[0]], staged)  # pipelined with the operands
        for i in T.Parallel(scale.shape[0]):
            scale[i] = staged[i] * b_scale[item, column // SCALE_BLOCK, k_block]
    elif problem.recipe.b_scaling == "block":
        T.fill(scale, b_scale[item, column // SCALE_BLOCK, k_block])
    else:
        T.fill(scale, 1)


class Tensors(NamedTuple):
    """What the epilogue reads and writes."""

    a_scale: Any
    b_scale: Any
    out: Any
    bias: Any = None


def _sigmoid(x: Any) -> Any:
    return T.fast_rcp(1 + T.exp2(-math.log2(math.e) * x))


def activated(problem: Problem, total: Any, value: Any = None) -> Any:
    """With swiglu, `total` is the gate of `value`. In gelu's tanh form, (1 + tanh(y)) / 2 is sigmoid(2 y)."""
    if problem.activation == "none":
        return total
    x = T.Var("x", total.dtype)  # or each use would load the scales and the bias again
    if problem.activation == "gelu":
        return T.Let(x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)), where={x: total})
    return T.Let(x * _sigmoid(x), where={x: total}) * value


def _scaled(problem: Problem, value: Any, tensors: Tensors, place: tuple[Any, Any, Any], group: Any) -> Any:
    """An accumulator with the scales that do not change along K, and its bias."""
    item, row, column = place
    if problem.recipe.a_scaling == "tensor":
        value *= tensors.a_scale[item, 0, 0] * tensors.b_scale[item + group, 0, 0]
    elif problem.recipe.a_scaling == "row":
        value *= tensors.a_scale[item, 0, row] * tensors.b_scale[item + group, column, 0]
    return value + T.cast(tensors.bias[item + group, column], "float32") if problem.bias else value


def finish(
    problem: Problem, sums: Sequence[Any], tensors: Tensors, place: tuple[Any, Any, Any], group: Any = 0
) -> Any:
    """One element of the output, from its accumulator; with swiglu, from its gate's and its value's."""
    (item, row, column), out = place, tensors.out
    places = [(item, row, column + half * out.shape[-1]) for half in range(len(sums))]
    scaled = [_scaled(problem, one, tensors, at, group) for one, at in zip(sums, places, strict=True)]
    value, integer_out = activated(problem, *scaled), is_integer(problem.out_dtype)
    if problem.accumulate:
        wide = "int32" if integer_out else "float32"
        value = T.cast(value, wide) + T.cast(out[place[-len(out.shape) :]], wide)
    if integer_out and out.dtype.bits == 8:  # the conversion to fp8 saturates by itself
        value = T.min(T.max(value, -128), 127)
    elif is_integer(problem.recipe.accumulator) and not integer_out:
        value = T.cast(value, "float32")
    return T.cast(value, out.dtype)


def store_vector(place: Any, values: Any) -> Any:
    """All of a local array, in one instruction."""
    count = int(values.shape[0])
    store, words = {32: (T.stg32, "uint32"), 64: (T.stg64, "uint32x2"), 128: (T.stg128, "uint32x4")}[
        count * values.dtype.bits
    ]
    return store(place, T.reinterpret(values[0:count], words))


@T.macro
def store_tile(problem: Problem, acc: Any, tensors: Tensors, corner: tuple[Any, Any, Any]) -> None:
    item, row, column = corner
    out, (rows, columns) = tensors.out, acc.shape
    if out.dtype.bits == 16 and problem.misaligned() is None:  # through shared memory, for whole-line stores
        staged = T.alloc_shared(acc.shape, out.dtype)
        for i, j in T.Parallel(rows, columns):
            staged[i, j] = finish(problem, [acc[i, j]], tensors, (item, row + i, column + j))
        T.copy(staged, out[item, row, column])
    else:
        for i, j in T.Parallel(rows, columns):
            place = (item, row + i, column + j)
            out[place] = finish(problem, [acc[i, j]], tensors, place)


def each(macro: Any, count: int, *arguments: Any) -> None:
    """Expand a macro once for each index, since registers can be named only by constants."""
    for index in range(count):
        macro(*arguments, index)


def kept(*values: Any) -> list[Any]:
    """Work values out here, or their divisions would be repeated at each use."""
    registers = T.alloc_local((len(values),), "int32")
    each(_keep, len(values), registers, values)
    return [registers[index] for index in range(len(values))]


@T.macro
def _keep(registers: Any, values: tuple[Any, ...], index: int) -> None:
    registers[index] = values[index]


def ceildiv(a: Any, b: Any) -> Any:
    """For values that are not negative, which T.ceildiv cannot know."""
    return T.truncdiv(a + b - 1, b)


@T.macro
def advance(ring: Any, stages: int) -> None:
    """A place in a ring is a stage, and the parity of the lap."""
    ring[0] += 1
    if ring[0] == stages:
        ring[0] = 0
        ring[1] ^= 1


def stage_before(stage: Any, stages: int) -> Any:
    return T.Select(stage == 0, stages, stage) - 1
