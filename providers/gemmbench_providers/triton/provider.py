"""The provider. Triton itself is imported only once it is needed, so that its absence can be reported."""

import os

from gemmbench import Device, Problem
from gemmbench_providers.common.elements import is_fp8
from gemmbench_providers.common.provider import FEATURES, KernelProvider, missing_library
from gemmbench_providers.common.unfused import unfused_violation
from gemmbench_providers.triton.kernels.decode.config import DecodeConfig
from gemmbench_providers.triton.kernels.dequant.config import DequantConfig
from gemmbench_providers.triton.kernels.persistent.config import PersistentConfig
from gemmbench_providers.triton.kernels.specialized.config import SpecializedConfig
from gemmbench_providers.triton.kernels.specialized_dequant.config import SpecializedDequantConfig
from gemmbench_providers.triton.kernels.tiled.config import TiledConfig
from gemmbench_providers.triton.moe.provider import TritonMoe


def _interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


class TritonProvider(KernelProvider):
    name = package = "triton"
    kernels = (
        TiledConfig,
        DecodeConfig,
        PersistentConfig,
        SpecializedConfig,
        DequantConfig,
        SpecializedDequantConfig,
    )
    features = FEATURES
    moe = TritonMoe

    def unavailable(self, device: Device) -> str | None:
        if not (device.is_gpu or _interpreting()):
            return "needs a GPU (TRITON_INTERPRET=1 runs the kernels on a CPU, for debugging only)"
        if 0 < device.capability < 80:
            return f"needs sm_80 or later, not {device.arch}"
        return missing_library("triton", "3.6")

    def version(self, device: Device) -> str:
        import triton

        return triton.__version__ + (" (interpreter)" if _interpreting() else "")

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.sparse:
            return "Triton has no 2:4 sparse MMA"
        if problem.recipe.b_format.bits == 4:
            reason = DequantConfig.violation(problem, device)
        else:
            reason = unfused_violation(problem, device)
        if reason:
            return reason
        if not device.is_gpu:
            faulty = problem.recipe.math == "bf16" or is_fp8(problem.out_dtype)
            return "Triton's interpreter gets bf16 products and rounding to fp8 wrong" if faulty else None
        if is_fp8(problem.recipe.b) and not device.has_fp8:
            return f"{device.name} has no fp8"
        if problem.recipe.math == "tf32" and not device.has_tf32:
            return f"{device.name} has no tf32"
        return None
