"""The expert kernel's arguments."""

from typing import Any

import torch

from gemmbench import Device, Problem, cdiv, data_and_scale
from gemmbench_providers.common.schedule import BAND_ROWS
from gemmbench_providers.common.unfused.launch import overlap_arguments
from gemmbench_providers.common.weights import laid_out, narrow_weights, scale_word_depth, scales_int4_product
from gemmbench_providers.triton.config import next_power_of_2
from gemmbench_providers.triton.launch import TritonLauncher, tile_arguments
from gemmbench_providers.triton.moe.config import ExpertConfig
from gemmbench_providers.triton.moe.kernel import expert_gemm


class Launcher(TritonLauncher):
    kernel = expert_gemm

    def __init__(self, problem: Problem, device: Device, config: ExpertConfig, layer: Problem) -> None:
        super().__init__(problem, device, config)
        self.config, narrow = config, narrow_weights(problem)
        self.fixed = {
            **tile_arguments(device, config),
            **overlap_arguments(device),
            "m": layer.m,
            "top_k": layer.top_k,
            "experts": layer.experts,
            "tiles_m": config.tile_rows(problem),
            "group_m": min(cdiv(problem.m, layer.experts * config.block_m), BAND_ROWS // config.block_m),
            "early": int(config.early),
            "width": problem.out_columns,
            "K": problem.k,
            "GATED": problem.activation == "swiglu",
            "CHOICES": 0 if config.sort else next_power_of_2(layer.top_k, least=8),
            "STAGES": config.num_stages,
            "EVEN_K": problem.k % config.block_k == 0,
            "FOUR_BIT_SCALE": problem.recipe.b_format.scale if narrow else "",
            "SCALE_WORDS": config.block_k // scale_word_depth(problem) if narrow else 0,
            "PROMOTES": scales_int4_product(problem, config.block_m, config.block_k),
            "PTX": device.vendor == "nvidia",
            "enable_fp_fusion": True,
        }
        self.split_k(config)

    def pack_weights(self, b: Any) -> tuple[Any, ...]:
        if narrow_weights(self.problem):
            return laid_out(b, self.problem, self.config.block_n, self.config.block_k)
        return *data_and_scale(b), None

    def operands(self, a: Any, b: Any, out: torch.Tensor) -> dict[str, Any]:
        data, scale, ids, tokens, ends = a
        rows, blocks = (0, 0) if scale is None else scale.stride()
        return {
            "a": data,
            "a_scale": scale,
            **dict(zip(("b", "b_scale", "global_scale"), b, strict=True)),
            "out": out,
            "ids": ids,
            "tokens": tokens,
            "ends": ends,
            "row_stride": rows,
            "block_stride": blocks,
        }
