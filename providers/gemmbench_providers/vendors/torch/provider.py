"""The adapter: it picks one of the calls in `calls`."""

from collections.abc import Sequence
from typing import Any

import torch

from gemmbench import Config, Device, Problem, Unsupported
from gemmbench_providers.common.elements import INT4_DTYPES
from gemmbench_providers.common.unfused import UnfusedProvider, gemm_of, unfused_violation
from gemmbench_providers.vendors.torch.calls import Call, Float8, GroupedCall, Int4, Integer, Plain
from gemmbench_providers.vendors.torch.moe import TorchMoe
from gemmbench_providers.vendors.torch.sparse import SemiStructured

# What torch says when the release or library at hand has no kernel for a valid call.
_REFUSALS = (
    "BLAS_STATUS_NOT_SUPPORTED",
    "output types are supported for row-wise scaling",
    "grouped gemm is not supported",
)


def call_for(problem: Problem, device: Device) -> Call:
    if problem.groups:
        return GroupedCall(problem, device)
    if problem.sparse:
        return SemiStructured(problem, device)
    if problem.recipe.b_format.bits < 8:
        return Int4(problem, device)
    if problem.recipe.scaled:
        return Float8(problem, device)
    return (Integer if problem.recipe.exact else Plain)(problem, device)


class TorchProvider(UnfusedProvider):
    name = "torch"
    features = (
        *("int8_row", *INT4_DTYPES, "bf16_mxfp4", "bf16_nvfp4"),
        *("scale_block", "bias", "activation", "quantize"),
    )
    moe = TorchMoe
    contenders = 8  # neither cuBLAS nor cuBLASLt is always the faster, nor cuSPARSELt's first algorithm

    def version(self, device: Device) -> str:
        library = {
            "nvidia": f"cuBLAS, CUDA {torch.version.cuda}",
            "amd": f"hipBLASLt, ROCm {torch.version.hip}",
        }
        return f"{torch.__version__} ({library.get(device.vendor, 'CPU')})"

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        return call_for(gemm_of(problem), device).unsupported() or unfused_violation(problem, device)

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        call = call_for(gemm_of(problem), device)
        if not call.fuses(problem):
            return call.configs()
        # A fused epilogue narrows the library's choice of kernels, and is not always the faster.
        return [{**config, "fused": fused} for fused in (True, False) for config in call.configs()]

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        problem, fused = self.unpad(problem, device), bool(config.get("fused"))
        gemm = gemm_of(problem, bias=fused, activation=fused)
        self.setup_prologue_epilogue(problem, gemm, device)
        self._call = call_for(gemm, device)
        self._call.setup(config)
        self.returns_output = self._call.returns_output

    def pack_gemm(self, a: Any, b: Any) -> tuple[Any, Any]:
        return self._call.pack(a, b)

    def run_gemm(self, a: Any, b: Any, out: torch.Tensor) -> Any:
        try:
            return self._call.run(a, b, out)
        except (RuntimeError, ValueError) as error:
            if not any(refusal in str(error) for refusal in _REFUSALS):
                raise
            raise Unsupported(f"{self._call.name} refuses it: {error}") from None
