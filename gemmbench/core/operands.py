"""The records in which scaled, sparse, grouped, biased and routed operands reach a provider."""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import torch

from gemmbench.core.device import Device
from gemmbench.core.dtypes import ELEMENTS, Format


def torch_dtype(element: str, device: Device) -> torch.dtype:
    """The torch type of an element such as `bf16`; the device chooses the fp8 encoding."""
    name = ELEMENTS[element].torch_name
    if name.startswith(("float8_e4", "float8_e5")) and device.fnuz:
        name = name.removesuffix("fn") + "fnuz"
    return getattr(torch, name)


def as_bits(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory as integers, for the many operations that fp8 lacks."""
    return tensor.view({1: torch.int8, 2: torch.int16, 4: torch.int32}[tensor.element_size()])


@dataclass(frozen=True)
class Scaled:
    """A matrix whose value at (i, j) is `data[i, j] * scale[i // block[0], j // block[1]]`.

    A format that has them subtracts `zero` first, and multiplies by `global_scale` last.
    """

    data: torch.Tensor
    scale: torch.Tensor
    """In the format's scale type, with the same number of dimensions as `data`."""
    block: tuple[int, int]
    zero: torch.Tensor | None = None
    """uint8, with the shape of `scale`."""
    global_scale: torch.Tensor | None = None
    """float32, [1, 1] for each matrix."""

    @classmethod
    def quantize(cls, matrix: torch.Tensor, format: Format, dtype: torch.dtype) -> "Scaled":
        """What `quantize` asks of a timed call: A in its dtype's `format`, with elements of `dtype`.

        A block's scale is its largest magnitude over the largest element, and elements round to nearest.
        """
        rows, k = matrix.shape[-2:]
        block = format.block_of(rows, k)
        padded = torch.nn.functional.pad(matrix.float(), (0, -k % block[1], 0, -rows % block[0]))
        blocks = padded.unflatten(-1, (-1, block[1])).unflatten(-3, (-1, block[0]))
        largest = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype).max
        scale = (blocks.abs().amax((-3, -1), keepdim=True) / largest).clamp(min=1e-30)
        data = (blocks / scale).flatten(-2).flatten(-3, -2)[..., :rows, :k]
        data = data if dtype.is_floating_point else data.round()
        return cls(data.to(dtype).contiguous(), scale[..., 0, :, 0], block)

    def elements(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """The stored numbers, before zero points and scales."""
        return self.data.to(dtype)

    def dense(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        def for_each_element(blocks: torch.Tensor) -> torch.Tensor:
            blocks = blocks.to(dtype)
            for dim in (-2, -1):
                if 1 < blocks.shape[dim] < values.shape[dim]:
                    index = torch.arange(values.shape[dim], device=blocks.device) // self.block[dim]
                    blocks = blocks.index_select(dim, index)
            return blocks

        values = self.elements(dtype)
        if self.zero is not None:
            values = values - for_each_element(self.zero)
        values = values * for_each_element(self.scale)
        return values if self.global_scale is None else values * self.global_scale.to(dtype)


@dataclass(frozen=True, kw_only=True)
class Packed(Scaled):
    """A [K, N] matrix of elements narrower than a byte.

    `data` is uint8 and K-major. A byte holds neighbours along K, the first in its lowest bits.
    """

    element: str

    def codes(self) -> torch.Tensor:
        """uint8 [K, N], one element each."""
        bits = ELEMENTS[self.element].bits
        shifts = torch.arange(0, 8, bits, dtype=torch.uint8, device=self.data.device)
        return (self.data.mT[..., None] >> shifts & 2**bits - 1).flatten(-2).mT

    def elements(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        values = torch.tensor(ELEMENTS[self.element].values, dtype=dtype, device=self.data.device)
        return values[self.codes().int()]


@dataclass(frozen=True)
class Sparse:
    """An [M, K] matrix with at most two non-zeros in each four along K."""

    data: torch.Tensor
    """The kept values, [M, K/2], in the problem's layout."""
    meta: torch.Tensor
    """int16 [M, K/16], row-major: 4 bits for each four columns, the first kept index in the low two."""
    scale: torch.Tensor | None = None
    """float32 [1, 1] for fp8."""

    @classmethod
    def compress(cls, matrix: torch.Tensor) -> "Sparse":
        """Compress a matrix that already has the 2:4 pattern; nothing is pruned."""
        m, k = matrix.shape
        if k % 16:
            raise ValueError(f"2:4 compression needs K to be a multiple of 16, not {k}")
        used = (matrix.float() != 0).reshape(m, k // 4, 4)
        crowded = (used.sum(-1, dtype=torch.int8) > 2).nonzero()
        if len(crowded):
            row, four = crowded[0].tolist()
            raise ValueError(f"row {row} has more than two non-zeros in columns {4 * four} to {4 * four + 3}")
        # Where fewer than two are non-zero, zeros are kept too, so that first < second always holds.
        first = torch.where(used[..., 0], 0, torch.where(used[..., 1], 1, 2))
        second = torch.where(used[..., 3] | (first == 2), 3, torch.where(used[..., 2], 2, first + 1))
        kept = as_bits(matrix).reshape(m, k // 4, 4).gather(-1, torch.stack([first, second], -1))
        nibbles = (first | second << 2).reshape(m, k // 16, 4)
        meta = (nibbles << torch.arange(0, 16, 4, device=matrix.device)).sum(-1).to(torch.int16)
        return cls(kept.reshape(m, k // 2).view(matrix.dtype), meta)

    def expand(self) -> torch.Tensor:
        """The row-major [M, K] matrix with its zeros, unscaled."""
        m, half = self.data.shape
        shifts = torch.arange(0, 16, 2, device=self.meta.device)
        index = (self.meta[..., None].long() >> shifts & 3).reshape(m, half // 2, 2)
        kept = as_bits(self.data).reshape(m, half // 2, 2)
        full = kept.new_zeros(m, half // 2, 4).scatter_(-1, index, kept)
        return full.reshape(m, 2 * half).view(self.data.dtype)


@dataclass(frozen=True)
class Grouped:
    """The A of a grouped problem; its B is [G, K, N]. Output rows outside every group are ignored.

    A router decides the row counts on the device at each step, so kernels must read them from here.
    """

    matrix: torch.Tensor | Scaled
    """[stored rows, K]: all groups, with the padding between them."""
    starts: torch.Tensor
    """int32 [G]: each group's first row."""
    rows: torch.Tensor
    """int32 [G]: each group's number of real rows."""
    row_group: torch.Tensor
    """int32 [stored rows]: each row's group, -1 for padding."""


@dataclass(frozen=True)
class Biased:
    """The B of a problem with `bias`."""

    matrix: torch.Tensor | Scaled
    """What B would be without one."""
    bias: torch.Tensor
    """[N] in the output's type; [G, N] or [batch, N] where B is several matrices."""


@dataclass(frozen=True)
class Routed:
    """The A of an MoE layer. It is new at each step of a model, so `pack` must return it as it is."""

    tokens: torch.Tensor
    """[M, K] in 16 bits."""
    ids: torch.Tensor
    """int32 [M, top_k]: each token's experts, all different."""
    weights: torch.Tensor
    """float32 [M, top_k]: what each one's result is multiplied by."""


@dataclass(frozen=True)
class Experts:
    """The B of an MoE layer. Each matrix is the transpose of a row-major one, as in layout nt."""

    gate_up: torch.Tensor | Scaled
    """[experts, K, 2N]: the gate's columns come first."""
    down: torch.Tensor | Scaled
    """[experts, N, K]."""


Operand = torch.Tensor | Scaled | Sparse | Grouped | Biased | Routed | Experts


def matrix_and_bias(b: Any) -> tuple[Any, torch.Tensor | None]:
    """Any B without its bias, and the bias if it has one."""
    return (b.matrix, b.bias) if isinstance(b, Biased) else (b, None)


def data_and_scale(operand: Operand) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The stored matrix of any operand, and its scales if it has some."""
    if isinstance(operand, Grouped | Biased):
        return data_and_scale(operand.matrix)
    if isinstance(operand, Routed | Experts):
        return data_and_scale(operand.tokens if isinstance(operand, Routed) else operand.gate_up)
    return (operand, None) if isinstance(operand, torch.Tensor) else (operand.data, operand.scale)


def map_tensors(
    tree: Any, change: Callable[[Any, str], Any], path: str = "", leaf: type = torch.Tensor
) -> Any:
    """Rebuild packed or unpacked operands, with `change(tensor, its path)` in place of each tensor."""
    if isinstance(tree, leaf):
        return change(tree, path)
    if is_dataclass(tree) and not isinstance(tree, type):
        return replace(tree, **map_tensors(vars(tree), change, path, leaf))
    if isinstance(tree, dict):
        return {
            key: map_tensors(item, change, f"{path}.{key}".lstrip("."), leaf) for key, item in tree.items()
        }
    if isinstance(tree, tuple | list):
        items = [map_tensors(item, change, f"{path}[{i}]", leaf) for i, item in enumerate(tree)]
        return getattr(tree, "_make", type(tree))(items)
    if tree is None or isinstance(tree, int | float | str | torch.dtype | torch.Tensor):
        return tree
    raise TypeError(f"pack() returned a {type(tree).__name__} as {path}; only tensors can be rotated")
