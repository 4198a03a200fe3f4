"""The dequantising kernel's arguments."""

from typing import Any

import torch

from gemmbench import Device, Grouped, Problem, data_and_scale, matrix_and_bias
from gemmbench_providers.common.schedule import tile_rows
from gemmbench_providers.common.unfused.launch import overlap_arguments
from gemmbench_providers.common.weights import laid_out, scale_word_depth, scales_int4_product
from gemmbench_providers.triton.kernels.dequant.config import DequantConfig
from gemmbench_providers.triton.kernels.dequant.kernel import dequant_gemm
from gemmbench_providers.triton.launch import TritonLauncher, tile_arguments


class Launcher(TritonLauncher):
    kernel = dequant_gemm

    def __init__(self, problem: Problem, device: Device, config: DequantConfig) -> None:
        super().__init__(problem, device, config)
        self.config = config
        self.split_k(config)
        self.fixed |= {
            **tile_arguments(device, config),
            **overlap_arguments(device),
            "tiles_m": tile_rows(problem, config.block_m),
            "GROUP_M": config.group_m,
            "STAGES": config.num_stages,
            "GROUPS": problem.groups.count if problem.groups else 0,
            "SCALE": problem.recipe.b_format.scale,
            "SCALE_WORDS": config.block_k // scale_word_depth(problem),
            "PROMOTES": scales_int4_product(problem, config.block_m, config.block_k),
            "ACTIVATION": problem.activation,
            "PTX": device.vendor == "nvidia",
        }

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        matrix, bias = matrix_and_bias(b)
        return a, (*laid_out(matrix, self.problem, self.config.block_n, self.config.block_k), bias)

    def operands(self, a: Any, b: Any, out: torch.Tensor) -> dict[str, Any]:
        starts, rows = (a.starts, a.rows) if isinstance(a, Grouped) else (None, None)
        weights = dict(zip(("words", "scales", "global_scale", "bias"), b, strict=True))
        return {"a": data_and_scale(a)[0], **weights, "out": out, "group_starts": starts, "group_rows": rows}
