"""The adapter, and the configs of its two GEMMs."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from gemmbench import (
    Config,
    Device,
    Experts,
    Problem,
    Provider,
    Routed,
    Scaled,
    Unsupported,
    cdiv,
    torch_dtype,
)
from gemmbench_providers.common.elements import INT4_DTYPES, is_int4
from gemmbench_providers.common.unfused import kernels_for
from gemmbench_providers.triton.config import next_power_of_2

_ROWS, _COLUMNS, _DEPTHS, _STAGES = (16, 32, 64, 128), (64, 32, 128), (64, 128, 32), (3, 4, 2)


class TritonMoe(Provider):
    features = ("moe", *INT4_DTYPES, "scale_block")

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        recipe = problem.recipe
        if recipe.a != recipe.b and not is_int4(recipe.b):
            return f"its MoE kernel does not take {problem.dtype}"
        if not device.is_gpu and recipe.math == "bf16":
            return "Triton's interpreter gets bf16 products wrong"
        if device.is_gpu and problem.requantizes and not device.has_fp8:
            return f"{device.name} has no fp8"
        return None

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        """The first `block_m` holds twice an expert's mean row count, so that most experts need one tile."""
        share, block = problem.m * problem.top_k / problem.experts, problem.recipe.b_format.block[1] or 0
        fitting = next((rows for rows in _ROWS if rows >= 2 * share), _ROWS[-1])
        heights = sorted(_ROWS, key=lambda rows: max(rows / fitting, fitting / rows))
        depths = [block] if problem.requantizes else [depth for depth in _DEPTHS if depth <= (block or depth)]
        return [
            {
                "block_m": m,
                "block_n": n,
                "block_k": k,
                "num_warps": 8 if m * n > 4096 else 4,
                "num_stages": stages,
            }
            for stages, m, k, n in itertools.product(_STAGES, heights, depths, _COLUMNS)
        ]

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        from triton.runtime.errors import OutOfResources

        from gemmbench_providers.triton.moe.kernel import expert_gemm

        block, sides = problem.recipe.b_format.block[1] or 0, ("block_m", "block_n", "block_k")
        tile = {side.upper(): int(config[side]) for side in sides}
        if any(size < 16 or size & (size - 1) for size in tile.values()) or block % tile["BLOCK_K"]:
            raise Unsupported(
                "the tile's sides must be powers of two from 16, and block_k within a scale's block"
            )
        self._problem, pairs = problem, problem.m * problem.top_k
        # Each expert in use may leave one tile partly empty.
        self._row_tiles = min(pairs, pairs // tile["BLOCK_M"] + problem.experts)
        self._fixed: dict[str, Any] = {
            "SCALE_K": block,
            "EXPERTS": problem.experts,
            "LANES": next_power_of_2(problem.experts, least=1),
            **tile,
            **{key: config[key] for key in ("num_warps", "num_stages")},
        }
        gate_up, down = problem.gemms
        self._steps, self._kernel, self._too_large = kernels_for(device), expert_gemm, OutOfResources
        self._element = torch_dtype(problem.recipe.a, device)
        self._quantizers = [
            self._steps.Quantizer(gemm, device) if problem.requantizes else None
            for gemm in (gate_up, replace(down, m=pairs))
        ]

    def run(self, a: Routed, b: Experts, out: torch.Tensor) -> None:
        tokens, places, ends = self._steps.sort_by_expert(a.ids, self._problem.experts)
        hidden = self._multiply(a.tokens, self._quantizers[0], b.gate_up, self._problem.n, tokens, ends)
        results = self._multiply(hidden, self._quantizers[1], b.down, self._problem.k, None, ends)
        self._steps.weighted_sum(results, a, places, out)

    def _multiply(
        self,
        a: torch.Tensor,
        quantize: Any,
        b: Any,
        width: int,
        tokens: torch.Tensor | None,
        ends: torch.Tensor,
    ) -> torch.Tensor:
        (rows, k), scale, block = a.shape, None, self._fixed["SCALE_K"]
        out = a.new_empty(self._problem.m * self._problem.top_k, width)
        if quantize:
            scale = a.new_empty(cdiv(k, block), rows, dtype=torch.float32).T
            quantize(a, room := Scaled(torch.empty_like(a, dtype=self._element), scale, (1, block)), None)
            a = room.data
        weights = (b.data, b.scale, b.zero) if isinstance(b, Scaled) else (b, None, None)
        grid = (self._row_tiles * cdiv(width, self._fixed["BLOCK_N"]),)
        try:
            self._kernel[grid](a, scale, *weights, out, tokens, ends, rows, width, k, **self._fixed)
        except self._too_large as error:
            raise Unsupported(str(error)) from None
        return out
