"""The specialized kernel's arguments. Gluon has TMA descriptors of its own kind."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch
from triton.experimental.gluon.language import NVMMASharedLayout
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from gemmbench import Device, Grouped, Problem, cdiv, data_and_scale, matrix_and_bias
from gemmbench_providers.common.elements import promotes
from gemmbench_providers.common.scales import scales_by_step
from gemmbench_providers.common.schedule import MMA_M, Schedule
from gemmbench_providers.triton.config import WarpSpecializedConfig, next_power_of_2
from gemmbench_providers.triton.kernels.specialized.config import SpecializedConfig
from gemmbench_providers.triton.kernels.specialized.kernel import specialized_gemm
from gemmbench_providers.triton.launch import TritonLauncher


class Launcher(TritonLauncher):
    kernel = specialized_gemm

    def __init__(self, problem: Problem, device: Device, config: SpecializedConfig) -> None:
        super().__init__(problem, device, config)
        self.config, self.n_subs, schedule = config, config.n_subs(problem), config.schedule(problem, device)
        self.last_rows = config.last_rows(problem)
        split = schedule.programs if schedule.parts > 1 else 0
        self.reserve(split * config.block_m * config.block_n, split * 32, "fp32" * problem.recipe.scaled)
        del self.fixed["K"]
        self.fixed |= {
            **work_arguments(problem, config, schedule),
            "scale_stride": cdiv(problem.stored_rows, config.scale_alignment) * config.scale_alignment,
            "M_SUBS": config.block_m // MMA_M,
            "OUT_STAGES": config.out_stages,
            "PRODUCTS": config.products(problem) if promotes(problem) else 0,
            "SCALING": problem.recipe.a_scaling,
            "ACCUMULATE": problem.accumulate,
        }

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        """A's block scales go into one M-major run, padded so that TMA starts each step on 16 bytes."""
        if isinstance(a, Grouped):
            return replace(a, matrix=self.pack(a.matrix, b)[0]), b
        if self.problem.recipe.a_scaling != "block":
            return a, b
        return replace(a, scale=scales_by_step(a.scale, self.fixed["scale_stride"]).flatten()), b

    def operands(self, a: Any, b: Any, out: torch.Tensor) -> dict[str, Any]:
        (a_data, a_scale), (b_data, b_scale) = data_and_scale(a), data_and_scale(b)
        depth, n_subs, grouped = self.config.block_k, self.n_subs, isinstance(a, Grouped)
        m, n, k = self.fixed["M"], self.problem.n * (self.fixed["groups"] or 1), self.problem.k
        return {
            "a": descriptor(a_data, (m, k), MMA_M, depth),
            "a_last": self.last_rows and descriptor(a_data, (m, k), self.last_rows, depth),
            "b": descriptor(b_data, (n, k), n_subs[0], depth),
            "b_second": descriptor(b_data, (n, k), n_subs[1], depth) if len(n_subs) > 1 else None,
            "out_desc": descriptor(out, out.shape, MMA_M, 128 // out.element_size()),
            "out": out,
            "a_scale": descriptor(a_scale, (a_scale.numel(),), next_power_of_2(self.config.block_m))
            if a_scale is not None and self.fixed["SCALING"] == "block"
            else a_scale,
            "b_scale": b_scale,
            "bias": matrix_and_bias(b)[1],
            "group_starts": a.starts if grouped else None,
            "group_rows": a.rows if grouped else None,
        }


def work_arguments(problem: Problem, config: WarpSpecializedConfig, schedule: Schedule) -> dict[str, Any]:
    """What `parts.locate` needs, and the rest that both Gluon kernels take."""
    return {
        "steps": cdiv(problem.k, config.block_k),
        "tiles_n": cdiv(problem.n, config.block_n),
        "group_m": config.group_m,
        "items": schedule.items,
        "whole_tiles": schedule.whole_tiles,
        "parts": schedule.parts,
        "groups": problem.groups.count if problem.groups else 0,
        "STAGES": config.num_stages,
        "ACTIVATION": problem.activation,
        "num_warps": 4,
        "launch_pdl": True,
    }


@dataclass(frozen=True)
class _Memory:
    """All that Triton asks of a descriptor's tensor. Unlike one, it can be cached and keep nothing alive."""

    address: int
    dtype: torch.dtype

    def data_ptr(self) -> int:
        return self.address


def descriptor(tensor: torch.Tensor, shape: tuple[int, ...], *box: int) -> TensorDescriptor:
    """A TMA descriptor of a vector or matrix that is stored row-major in `shape`, for boxes of this size."""
    return _descriptor(tensor.data_ptr(), tensor.dtype, shape, box)


@functools.lru_cache(maxsize=4096)
def _descriptor(address: int, dtype: torch.dtype, shape: tuple[int, ...], box: tuple[int, ...]) -> Any:
    """Building one costs the host more than a launch."""
    swizzled = len(box) == 2 and box[1] * dtype.itemsize == 128
    layout = NVMMASharedLayout(128 * swizzled, 8 * dtype.itemsize, rank=len(box))
    return TensorDescriptor(
        _Memory(address, dtype), list(shape), [shape[-1], 1][-len(box) :], list(box), layout
    )
