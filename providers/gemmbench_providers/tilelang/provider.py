"""The provider. TileLang itself is imported only once it is needed, so that its absence can be reported."""

from gemmbench import Device, Problem
from gemmbench_providers.common.config import KernelConfig
from gemmbench_providers.common.elements import is_fp8
from gemmbench_providers.common.provider import FEATURES, KernelProvider, missing_library
from gemmbench_providers.common.unfused import unfused_violation
from gemmbench_providers.common.weights import narrow_weights
from gemmbench_providers.tilelang.kernels.decode.config import DecodeConfig
from gemmbench_providers.tilelang.kernels.dequant.config import DequantConfig
from gemmbench_providers.tilelang.kernels.sparse.config import SparseConfig, meta_word
from gemmbench_providers.tilelang.kernels.specialized.config import SpecializedConfig
from gemmbench_providers.tilelang.kernels.tiled.config import TiledConfig
from gemmbench_providers.tilelang.moe import TileLangMoe


class TileLangProvider(KernelProvider):
    name = package = "tilelang"
    kernels = (TiledConfig, DecodeConfig, SparseConfig, SpecializedConfig, DequantConfig)
    features = FEATURES
    moe = TileLangMoe

    def unavailable(self, device: Device) -> str | None:
        if device.capability < 80:
            return f"these kernels need an NVIDIA GPU from sm_80 on, not {device.name}"
        return missing_library("tilelang", "0.1.16") or _missing_nvcc()

    def version(self, device: Device) -> str:
        import tilelang

        return tilelang.__version__

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.recipe.math == "fp32":
            return "TileLang's T.gemm runs fp32 operands as tf32"
        if problem.recipe.b_format.bits < 8 or (problem.groups and narrow_weights(problem)):
            return DequantConfig.violation(problem, device)
        part = SpecializedConfig.fused_problem(problem)
        if problem.groups and (reason := SpecializedConfig.violation(part, device)):
            return f"groups run only on the persistent kernel, and {reason}"
        if is_fp8(problem.recipe.b) and not device.has_fp8:
            return f"{device.name} has no fp8"
        if problem.sparse and problem.k % (2 * meta_word(problem)):
            return f"the sparse MMA needs K to be a multiple of {2 * meta_word(problem)}"
        return unfused_violation(problem, device)

    def candidates(self, problem: Problem, device: Device) -> list[KernelConfig]:
        """A slow build of the decode kernel serves one shape, so with it only each kernel's best contends."""
        configs = super().candidates(problem, device)
        leaders: dict[type, KernelConfig] = {}
        for config in configs:
            leaders.setdefault(type(config), config)
        first = list(leaders.values()) if DecodeConfig in leaders else configs[: type(self).contenders]
        self.contenders = len(first)
        return list(dict.fromkeys([*first, *configs]))


def _missing_nvcc() -> str | None:
    from tilelang.contrib.nvcc import get_cuda_version

    try:
        get_cuda_version()
    except (RuntimeError, OSError) as error:
        return f"needs the CUDA toolkit's nvcc on the PATH: {error}"
    return None
