"""The specialized dequant kernel's arguments, and its layout of the weights."""

from typing import Any

import torch

from gemmbench import Device, Grouped, Problem, data_and_scale, matrix_and_bias
from gemmbench_providers.common.schedule import MMA_M
from gemmbench_providers.common.weights import laid_out, scale_word_depth, scales_int4_product
from gemmbench_providers.triton.kernels.specialized.launch import descriptor, work_arguments
from gemmbench_providers.triton.kernels.specialized_dequant.config import SpecializedDequantConfig
from gemmbench_providers.triton.kernels.specialized_dequant.kernel import specialized_dequant_gemm
from gemmbench_providers.triton.launch import TritonLauncher


class Launcher(TritonLauncher):
    kernel = specialized_dequant_gemm

    def __init__(self, problem: Problem, device: Device, config: SpecializedDequantConfig) -> None:
        super().__init__(problem, device, config)
        self.config, schedule = config, config.schedule(problem, device)
        if schedule.parts > 1:
            partials = schedule.programs * config.block_m * config.block_n
            self.reserve(partials, schedule.split_tiles * config.consumers)
        else:
            self.fixed |= {"partials": None, "counters": None}
        del self.fixed["K"]
        self.fixed |= {
            **work_arguments(problem, config, schedule),
            "PROMOTES": scales_int4_product(problem, config.block_m, config.block_k),
            "CONSUMERS": config.consumers,
            "SCALE": problem.recipe.b_format.scale,
        }

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        """A step has the even columns' words and then the odd ones', so that a warp reads one run."""
        matrix, bias = matrix_and_bias(b)
        words, scales, global_scale = laid_out(matrix, self.problem, MMA_M, self.config.block_k)
        words = words.unflatten(3, (-1, 2)).transpose(3, 4).reshape(-1, 128)
        return a, (words, scales.flatten(), global_scale, bias)

    def operands(self, a: Any, b: Any, out: torch.Tensor) -> dict[str, Any]:
        (words, scales, global_scale, bias), config, grouped = b, self.config, isinstance(a, Grouped)
        scale_words = MMA_M * config.block_k // scale_word_depth(self.problem)
        return {
            "a": descriptor(
                data_and_scale(a)[0], (self.fixed["M"], self.problem.k), config.block_m, config.block_k // 2
            ),
            "words": descriptor(words, words.shape, 8, 128),
            "scales": descriptor(scales, scales.shape, scale_words),
            "global_scale": global_scale,
            "bias": bias,
            "out": out,
            "group_starts": a.starts if grouped else None,
            "group_rows": a.rows if grouped else None,
        }
