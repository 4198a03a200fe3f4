"""Compile a kernel for a problem and a tiling, and call it with its workspace."""

import functools
from dataclasses import replace
from typing import Any

import tilelang
import torch

from gemmbench import SCALE_BLOCK, Device, Problem, Sparse, cdiv, data_and_scale
from gemmbench_tilelang.config import Tiling, meta_word
from gemmbench_tilelang.kernels.decode import decode
from gemmbench_tilelang.kernels.parts import Buffers
from gemmbench_tilelang.kernels.persistent import persistent
from gemmbench_tilelang.kernels.sparse import sparse
from gemmbench_tilelang.kernels.tiled import tiled


def program(problem: Problem, tiling: Tiling) -> Any:
    kernels = {"tiled": tiled, "decode": decode, "sparse": sparse, "persistent": persistent}
    return kernels[tiling.kernel](problem, tiling)


def target(device: Device) -> dict[str, str]:
    # The "a" targets have the instructions that do not carry over to later chips, wgmma among them.
    return {"kind": "cuda", "arch": device.arch + ("a" if device.capability >= 90 else "")}


def pass_configs(tiling: Tiling) -> dict[str, bool]:
    key = tilelang.PassConfigKey
    if (
        tiling.kernel == "persistent"
    ):  # it has its own roles and barriers, and its buffers are all live at once
        return dict.fromkeys(
            (
                key.TL_DISABLE_WARP_SPECIALIZED,
                key.TL_DISABLE_THREAD_STORAGE_SYNC,
                key.TL_DISABLE_SHARED_MEMORY_REUSE,
            ),
            True,
        )
    return {key.TL_DISABLE_WARP_SPECIALIZED: not tiling.specialize}


@functools.lru_cache(maxsize=64)
def build(problem: Problem, device: Device, tiling: Tiling) -> Any:
    return tilelang.compile(
        program(problem, tiling), target=target(device), pass_configs=pass_configs(tiling)
    )


class Launcher:
    def __init__(self, problem: Problem, device: Device, tiling: Tiling) -> None:
        self._problem, self._tiling, self._buffers = problem, tiling, Buffers(problem, tiling)
        # The persistent kernel takes its sizes as arguments, so problems of any size share a build.
        built_for = replace(problem, m=1, n=1, k=1) if tiling.kernel == "persistent" else problem
        self._kernel = build(built_for, device, tiling)
        self._no_scale = torch.ones(problem.batch, 1, 1, device=device.id)
        self._workspace: list[torch.Tensor | int] = []
        if tiling.kernel == "persistent":
            self._workspace = [tiling.blocks(problem, device)]
        if tiling.kernel == "decode":
            tiles, partial_type = cdiv(problem.n, tiling.block_n), getattr(torch, self._buffers.acc_type)
            self._workspace = [
                torch.empty(
                    tiles, tiling.split_k, problem.m, tiling.block_n, dtype=partial_type, device=device.id
                ),
                torch.zeros(tiles, dtype=torch.int32, device=device.id),
            ]

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        """View the matrices as they are stored; only block scales really move."""
        p = self._buffers
        (a_data, a_scale), (b_data, b_scale) = data_and_scale(a), data_and_scale(b)
        if self._tiling.kernel == "persistent" and self._problem.recipe.b_scaling == "block":
            assert b_scale is not None
            b_scale = b_scale[:, _scale_columns(self._problem, self._tiling).to(b_scale.device)].T
        if a_scale is not None and (padding := p.a_scale[-1] - a_scale.shape[-2]):
            a_scale = torch.nn.functional.pad(a_scale, (0, 0, 0, padding))
        meta = (
            [a.meta.view(getattr(torch, f"int{meta_word(self._problem)}"))] if isinstance(a, Sparse) else []
        )
        return (
            (
                _stored(a_data, p.a_transposed, p.a),
                None if a_scale is None else _stored(a_scale, True, p.a_scale),
                meta,
            ),
            (
                _stored(b_data, p.b_transposed, p.b),
                None if b_scale is None else _stored(b_scale, True, p.b_scale),
            ),
        )

    def __call__(self, a: Any, b: Any, out: torch.Tensor) -> None:
        (a_data, a_scale, meta), (b_data, b_scale) = a, b
        scales = (self._no_scale if scale is None else scale for scale in (a_scale, b_scale))
        self._kernel(a_data, b_data, *scales, out.view(self._buffers.out), *meta, *self._workspace)


def _scale_columns(problem: Problem, tiling: Tiling) -> torch.Tensor:
    """For each of the persistent kernel's slots, the block of B whose scale it holds."""
    starts = torch.arange(0, problem.n, tiling.block_n)[:, None]
    columns = starts + tiling.scale_span * torch.arange(tiling.scale_slots)
    return columns.flatten().clamp(max=problem.n - 1) // SCALE_BLOCK


def _stored(matrix: torch.Tensor, transposed: bool, shape: tuple[int, ...]) -> torch.Tensor:
    return (matrix.mT if transposed else matrix).flatten().view(shape)
