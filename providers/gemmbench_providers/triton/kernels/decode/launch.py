"""The decode kernel's arguments."""

from typing import Any

import torch

from gemmbench import Device, Problem, data_and_scale, matrix_and_bias
from gemmbench_providers.common.unfused.launch import overlap_arguments
from gemmbench_providers.triton.kernels.decode.config import DecodeConfig
from gemmbench_providers.triton.kernels.decode.kernel import decode_gemm
from gemmbench_providers.triton.launch import TritonLauncher, pipeline_arguments, tma_descriptor


class Launcher(TritonLauncher):
    kernel = decode_gemm

    def __init__(self, problem: Problem, device: Device, config: DecodeConfig) -> None:
        super().__init__(problem, device, config)
        self.config = config
        self.split_k(config)
        self.fixed |= {
            **pipeline_arguments(problem, device, config),
            **overlap_arguments(device),
            "STAGES": config.num_stages,
            "SWAP": config.swap,
            "TMA": config.tma,
            "K_MAJOR": problem.layout[1] == "t",
            "ACCUMULATE": problem.accumulate,
            "ACTIVATION": problem.activation,
        }

    def operands(self, a: Any, b: Any, out: torch.Tensor) -> dict[str, Any]:
        bias = matrix_and_bias(b)[1]
        (a, a_scale), (b, b_scale), config = data_and_scale(a), data_and_scale(b), self.config
        if config.tma:
            a = tma_descriptor(a, "n", config.block_m, config.block_k)
            b = tma_descriptor(b, self.problem.layout[1], config.block_k, config.block_n)
        return {"a": a, "b": b, "out": out, "a_scale": a_scale, "b_scale": b_scale, "bias": bias}
