"""The specialized kernel's arguments. Gluon has TMA descriptors of its own kind."""

import functools
from dataclasses import replace
from typing import Any

import torch
from triton.experimental.gluon.language import NVMMASharedLayout
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from gemmbench import Device, Grouped, Problem, cdiv, data_and_scale, torch_dtype
from gemmbench_kernels import SLAB
from gemmbench_triton.config import next_power_of_2
from gemmbench_triton.kernels.specialized.config import SpecializedConfig
from gemmbench_triton.kernels.specialized.kernel import specialized_gemm
from gemmbench_triton.launch import TritonLauncher


class SpecializedLauncher(TritonLauncher):
    kernel = specialized_gemm

    def __init__(self, problem: Problem, device: Device, config: SpecializedConfig) -> None:
        super().__init__(problem, device, config)
        self.config, self.strips, schedule = config, config.strips(problem), config.schedule(problem, device)
        # TMA is slow to fill rows that do not exist with zeros, so a lone tile's last slab loads fewer.
        last_rows = problem.stored_rows - (config.block_m - SLAB)
        self.last_rows = next_power_of_2(last_rows) if 0 < last_rows <= SLAB // 2 else None
        partials = schedule.programs * config.block_m * config.block_n if schedule.parts > 1 else 4
        del self.fixed["K"]
        self.fixed |= {
            "partials": torch.empty(
                partials, dtype=torch_dtype(problem.recipe.accumulator, device), device=device.id
            ),
            "counters": torch.zeros(schedule.programs * 32, dtype=torch.int32, device=device.id),
            "steps": cdiv(problem.k, config.block_k),
            "tiles_n": cdiv(problem.n, config.block_n),
            "group_m": config.group_m,
            "items": schedule.items,
            "whole_tiles": schedule.whole_tiles,
            "parts": schedule.parts,
            "groups": problem.groups.count if problem.groups else 0,
            "scale_stride": cdiv(problem.stored_rows, config.scale_alignment) * config.scale_alignment,
            "SLABS": config.block_m // SLAB,
            "STAGES": config.num_stages,
            "OUT_STAGES": config.out_stages,
            "SCALING": problem.recipe.a_scaling,
            "num_warps": 4,
            "launch_pdl": True,
        }

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        """A's block scales go into one M-major run, padded so that TMA starts each step on 16 bytes."""
        if isinstance(a, Grouped):
            return replace(a, matrix=self.pack(a.matrix, b)[0]), b
        if self.problem.recipe.a_scaling != "block":
            return a, b
        (rows, blocks), pitch = a.scale.shape, self.fixed["scale_stride"]
        # The quantiser writes them so, and needs a view.
        if a.scale.stride() == (1, pitch) and a.scale.untyped_storage().nbytes() == 4 * blocks * pitch:
            return replace(a, scale=a.scale.as_strided([blocks * pitch], [1])), b
        return replace(a, scale=torch.nn.functional.pad(a.scale.T, (0, pitch - rows)).flatten()), b

    def operands(self, a: Any, b: Any, out: torch.Tensor) -> dict[str, Any]:
        (a_data, a_scale), (b_data, b_scale) = data_and_scale(a), data_and_scale(b)
        depth, weights, grouped = self.config.block_k, b_data.mT.flatten(0, -2), isinstance(a, Grouped)
        by_block = a_scale is not None and self.problem.recipe.a_scaling == "block"
        return {
            "a": _boxes(a_data, SLAB, depth),
            "a_last": self.last_rows and _boxes(a_data, self.last_rows, depth),
            "b": _boxes(weights, self.strips[0], depth),
            "b_second": _boxes(weights, self.strips[1], depth) if len(self.strips) > 1 else None,
            "out_boxes": _boxes(out, SLAB, 128 // out.element_size()),
            "out": out,
            "a_scale": _boxes(a_scale, next_power_of_2(self.config.block_m)) if by_block else a_scale,
            "b_scale": b_scale,
            "group_starts": a.starts if grouped else None,
            "group_rows": a.rows if grouped else None,
        }


@functools.cache
def _layout(bits: int, rank: int) -> NVMMASharedLayout:
    return NVMMASharedLayout(128 if rank == 2 else 0, bits, rank=rank)


def _boxes(tensor: Any, *box: int) -> TensorDescriptor:
    """A TMA descriptor of a dense vector or row-major matrix, for boxes of the size given."""
    layout = _layout(8 * tensor.element_size(), len(box))
    strides = [tensor.shape[-1], 1][-len(box) :]
    return TensorDescriptor(tensor, list(tensor.shape), strides, list(box), layout)
