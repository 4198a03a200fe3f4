"""Compile a kernel for a problem and a tiling, and call it with its workspace."""

from typing import Any

import tilelang
import torch

from gemmbench import Device, Problem, Sparse, cdiv, data_and_scale
from gemmbench_tilelang.config import Tiling, meta_word
from gemmbench_tilelang.kernels.decode import decode
from gemmbench_tilelang.kernels.parts import Buffers
from gemmbench_tilelang.kernels.sparse import sparse
from gemmbench_tilelang.kernels.tiled import tiled


def program(problem: Problem, tiling: Tiling) -> Any:
    return {"tiled": tiled, "decode": decode, "sparse": sparse}[tiling.kernel](problem, tiling)


def target(device: Device) -> dict[str, str]:
    # The "a" targets have the instructions that do not carry over to later chips, wgmma among them.
    return {"kind": "cuda", "arch": device.arch + ("a" if device.capability >= 90 else "")}


def pass_configs(tiling: Tiling) -> dict[str, bool]:
    return {tilelang.PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: not tiling.specialize}


class Launcher:
    def __init__(self, problem: Problem, device: Device, tiling: Tiling) -> None:
        self._problem, self._buffers = problem, Buffers(problem, tiling)
        self._kernel = tilelang.compile(
            program(problem, tiling), target=target(device), pass_configs=pass_configs(tiling)
        )
        self._no_scale = torch.ones(problem.batch, 1, 1, device=device.id)
        self._workspace: list[torch.Tensor] = []
        if tiling.kernel == "decode":
            tiles, partial_type = cdiv(problem.n, tiling.block_n), getattr(torch, self._buffers.acc_type)
            self._workspace = [
                torch.empty(
                    tiles, tiling.split_k, problem.m, tiling.block_n, dtype=partial_type, device=device.id
                ),
                torch.zeros(tiles, dtype=torch.int32, device=device.id),
            ]

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        """View the matrices as they are stored; only A's block scales really move."""
        p = self._buffers
        (a_data, a_scale), (b_data, b_scale) = data_and_scale(a), data_and_scale(b)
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


def _stored(matrix: torch.Tensor, transposed: bool, shape: tuple[int, ...]) -> torch.Tensor:
    return (matrix.mT if transposed else matrix).flatten().view(shape)
