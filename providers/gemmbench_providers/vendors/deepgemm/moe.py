"""An MoE layer as DeepGEMM's two grouped GEMMs."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import torch

from gemmbench import (
    GROUP_ALIGNMENT,
    SCALE_BLOCK,
    Config,
    Device,
    Experts,
    Problem,
    Provider,
    Routed,
    Unsupported,
    cdiv,
    data_and_scale,
    reads_only,
)
from gemmbench_providers.vendors.deepgemm.pdl import with_pdl

_MASKED_TOKENS = 256  # beyond this, room for every token in every expert takes gigabytes


class DeepGemmMoe(Provider):
    """Both layouts leave the row counts on the device, and visit only the tiles that have rows."""

    features = ("moe",)
    contenders = 4

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.dtype not in ("bf16", "fp8_block"):
            return "DeepGEMM has kernels only for bf16 and fp8_block"
        if device.capability != 90:
            return "the kernels around its GEMMs lay out the rows and their scales for Hopper"
        if problem.n % (multiple := SCALE_BLOCK if problem.requantizes else 64) or problem.k % multiple:
            return f"DeepGEMM's grouped {problem.dtype} needs N and K to be multiples of {multiple}"
        return None

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        layouts = ["masked"] * (problem.m <= _MASKED_TOKENS) + ["contiguous"]
        return [{"groups": layout, "pdl": pdl} for layout in layouts for pdl in (False, True)]

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        import deep_gemm

        from gemmbench_providers.common.moe.steps import Steps

        self._problem, self._masked = problem, config["groups"] == "masked"
        kind, share = (
            "fp8" if problem.requantizes else "bf16",
            cdiv(problem.m * problem.top_k, problem.experts),
        )
        if self._masked:
            name = "fp8_m_grouped_gemm_nt_masked" if problem.requantizes else "m_grouped_bf16_gemm_nt_masked"
            gemm, alignment = functools.partial(getattr(deep_gemm, name), expected_m=share), GROUP_ALIGNMENT
        elif config["groups"] == "contiguous":
            gemm = getattr(deep_gemm, f"m_grouped_{kind}_gemm_nt_contiguous")
            if inspect.isfunction(gemm) and "use_psum_layout" not in inspect.signature(gemm).parameters:
                raise Unsupported("this DeepGEMM cannot take contiguous groups by their ends")
            gemm = functools.partial(gemm, use_psum_layout=True, expected_m_for_psum_layout=share)
            alignment = deep_gemm.get_mk_alignment_for_contiguous_layout()
        else:
            raise Unsupported(f"groups must be masked or contiguous, not {config['groups']}")
        self._gemm = with_pdl(functools.partial(gemm, compiled_dims="nk"), bool(config["pdl"]), deep_gemm._C)
        self._steps = Steps(problem, device, alignment, self._masked)

    @reads_only
    def pack(self, a: Routed, b: Experts) -> tuple[Any, Any]:
        parts = map(data_and_scale, (b.gate_up, b.down))
        return a, [data.mT if scale is None else (data.mT, scale.mT) for data, scale in parts]

    def run(self, a: Routed, b: Any, out: torch.Tensor) -> None:
        steps, routing = self._steps, self._steps.sort(a.ids)

        def multiply(
            data: torch.Tensor, scale: torch.Tensor | None, weights: Any, width: int
        ) -> torch.Tensor:
            product = out.new_empty(steps.room, width)
            groups = (self._problem.experts, -1) if self._masked else (-1,)
            data, counts = data.unflatten(0, groups), routing.rows if self._masked else routing.ends
            self._gemm(
                data if scale is None else (data, scale), weights, product.unflatten(0, groups), counts
            )
            return product

        product = multiply(
            *steps.gemm_input(a.tokens, routing.places, gather=True), b[0], 2 * self._problem.n
        )
        results = multiply(*steps.gemm_input(product, routing.places, swiglu=True), b[1], self._problem.k)
        steps.combine(results, routing.places, a, out)
