"""The specialized kernel's arguments. Gluon has TMA descriptors of its own kind."""

from dataclasses import replace
from typing import Any

import torch
from triton.experimental.gluon.language import NVMMASharedLayout
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from gemmbench import Device, Problem, cdiv, data_and_scale
from gemmbench_triton.kernels.specialized.config import SpecializedConfig
from gemmbench_triton.kernels.specialized.kernel import SLAB, specialized_gemm
from gemmbench_triton.launch import TritonLauncher


class SpecializedLauncher(TritonLauncher):
    kernel = specialized_gemm

    def __init__(self, problem: Problem, device: Device, config: SpecializedConfig) -> None:
        super().__init__(problem, device, config)
        self.config = config
        whole_tiles, pieces = config.waves(problem, device)
        self.fixed |= {
            "scale_stride": cdiv(problem.m, 4) * 4,
            "whole_tiles": whole_tiles,
            "pieces": pieces,
            "GROUP_M": config.group_m,
            "STAGES": config.num_stages,
            "OUT_STAGES": config.out_stages,
            "CUT": config.tail_pieces > 1,
            "num_warps": 4,
        }

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        """A's block scales go into one M-major run, padded so that TMA starts each step on 16 bytes."""
        if self.problem.recipe.a_scaling == "block":
            a = replace(a, scale=torch.nn.functional.pad(a.scale.T, (0, -self.problem.m % 4)).flatten())
        return a, b

    def operands(self, a: Any, b: Any, out: torch.Tensor) -> dict[str, Any]:
        (a_data, a_scale), (b_data, b_scale) = data_and_scale(a), data_and_scale(b)
        config, (piece_m, piece_n) = self.config, self.config.piece()
        return {
            "a": _boxes(a_data, config.block_m, config.block_k),
            "b": _boxes(b_data.T, config.block_n, config.block_k),
            "a_piece": _boxes(a_data, piece_m, config.block_k),
            "b_piece": _boxes(b_data.T, piece_n, config.block_k),
            "out": _boxes(out, SLAB.value, 128 // out.element_size()),
            "a_scale": None if a_scale is None else _boxes(a_scale, config.block_m),
            "b_scale": b_scale,
        }


def _boxes(tensor: torch.Tensor, *box: int) -> TensorDescriptor:
    """A TMA descriptor of a dense vector or row-major matrix, for boxes of the size given."""
    layout = NVMMASharedLayout(128 if len(box) == 2 else 0, 8 * tensor.element_size(), rank=len(box))
    strides = [tensor.shape[-1], 1][-len(box) :]
    return TensorDescriptor(tensor, list(tensor.shape), strides, list(box), layout)
