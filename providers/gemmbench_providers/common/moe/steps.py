"""The steps around an MoE layer's GEMMs. None reads the routing on the host."""

from typing import NamedTuple

import torch
from triton import next_power_of_2

from gemmbench import SCALE_BLOCK, Device, Problem, Routed, cdiv, torch_dtype
from gemmbench_providers.common.moe import kernels
from gemmbench_providers.common.unfused.launch import overlap_arguments

_ONE_BLOCK, _LONG_BLOCK = 1024, 8192  # pairs
_COLUMNS = 1024
_RUNS = 16

Rows = tuple[torch.Tensor, torch.Tensor | None]
"""A GEMM's A, and its scales if the layer quantises."""


class Sorted(NamedTuple):
    """The pairs as rows, expert after expert. All are int32."""

    tokens: torch.Tensor
    """Each row's token."""
    places: torch.Tensor
    """[M, top_k]: each pair's row."""
    starts: torch.Tensor
    rows: torch.Tensor
    ends: torch.Tensor
    tile_experts: torch.Tensor | None
    """If asked for, the expert of each `alignment` rows. The padding's tokens are then -1."""


class Steps:
    """Each expert's rows start at a multiple of `alignment`. If `masked`, each has room for every token."""

    def __init__(self, problem: Problem, device: Device, alignment: int = 1, masked: bool = False) -> None:
        self._problem, self._alignment, self._masked = problem, alignment, masked
        self._pairs, self._overlap = problem.m * problem.top_k, overlap_arguments(device)
        self._element = torch_dtype(problem.recipe.a, device)
        tiles = (self._pairs + min(self._pairs, problem.experts) * (alignment - 1)) // alignment
        self.room = alignment * (problem.experts * cdiv(problem.m, alignment) if masked else tiles)
        """The rows that the worst routing needs."""

    def sort(self, ids: torch.Tensor, tiles: bool = False) -> Sorted:
        problem, pairs, counted = self._problem, self._pairs, self._pairs > _ONE_BLOCK
        found = Sorted(
            ids.new_empty(self.room),
            torch.empty_like(ids),
            *(ids.new_empty(problem.experts) for _ in range(3)),
            *[ids.new_empty(self.room // self._alignment) if tiles else None],
        )
        block = min(_LONG_BLOCK, max(128, next_power_of_2(pairs)))
        options = {"BLOCK": block, "num_warps": min(16, max(4, block // 256)), **self._overlap}
        if counted:
            kernels.count_pairs[problem.experts,](ids, found.rows, pairs, **options)
        sizes = pairs, problem.top_k, self._alignment, problem.m * self._masked
        lanes = max(32, next_power_of_2(problem.experts))
        kernels.sort_pairs[problem.experts,](ids, *found, *sizes, counted, lanes, **options)
        return found

    def gemm_input(
        self,
        source: torch.Tensor,
        places: torch.Tensor | None = None,
        gather: bool = False,
        swiglu: bool = False,
    ) -> Rows:
        """A GEMM's input: the rows at `places`, or else all, quantised if the layer does that.

        To `gather` is to take each from its token's row. Scales at places are M-major, as TMA needs them.
        """
        if not (gather or swiglu or self._problem.requantizes):
            return source, None
        width, groups = source.shape[1] // (1 + swiglu), self._problem.experts if self._masked else 1
        count, rows = (len(source),) * 2 if places is None else (self._pairs, self.room)
        data, blocks = source.new_empty(rows, width, dtype=self._element), cdiv(width, SCALE_BLOCK)
        scale = None
        if self._problem.requantizes:
            shape = (1, rows, blocks) if places is None else (groups, blocks, rows // groups)
            scale = source.new_empty(shape, dtype=torch.float32)
            scale = scale if places is None else scale.mT
        layout = (1, 0, 0, 0) if scale is None else (scale.shape[1], *scale.stride())
        largest = torch.finfo(self._element).max
        kernels.move_rows[cdiv(count * blocks, _RUNS),](
            *(source, places, data, scale, count, self._problem.top_k, *layout),
            *(width, gather, swiglu, largest, _RUNS, SCALE_BLOCK),
            **self._overlap,
        )
        return data, scale if scale is None or self._masked else scale[0]

    def combine(
        self, results: torch.Tensor, places: torch.Tensor | None, a: Routed, out: torch.Tensor
    ) -> None:
        """The weighted sum of each token's results."""
        (m, k), top_k = out.shape, self._problem.top_k
        grid = (m, cdiv(k, _COLUMNS))
        kernels.combine[grid](results, places, a.weights, out, k, top_k, _COLUMNS, **self._overlap)
