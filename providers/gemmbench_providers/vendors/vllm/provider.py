"""The adapter. vLLM's kernels for a format are its contenders."""

import contextlib
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import torch
from packaging.version import Version

from gemmbench import (
    Config,
    ConfigTable,
    Device,
    InputError,
    Problem,
    Provider,
    Unsupported,
    apply_pins,
    matrix_and_bias,
    reads_only,
)
from gemmbench_providers.common.elements import INT4_DTYPES
from gemmbench_providers.vendors.vllm import library
from gemmbench_providers.vendors.vllm.linear import Cutlass, Linear, Machete, Marlin, MarlinFp4, TritonBlock
from gemmbench_providers.vendors.vllm.moe import VllmMoe
from gemmbench_providers.vendors.vllm.tuning import candidates

_KERNELS: dict[str, dict[str, type[Linear]]] = {
    **{dtype: {"cutlass": Cutlass} for dtype in ("fp8", "fp8_row", "int8_row")},
    "fp8_block": {"cutlass": Cutlass, "triton": TritonBlock},
    **{dtype: {"machete": Machete, "marlin": Marlin} for dtype in INT4_DTYPES},
    **{dtype: {"marlin": MarlinFp4} for dtype in ("bf16_mxfp4", "bf16_nvfp4")},
}
"""For each dtype, in vLLM's order of preference."""


class VllmProvider(Provider):
    name = "vllm"
    features = (*_KERNELS, "scale_block", "bias", "activation", "quantize")
    moe = VllmMoe
    returns_output = True

    def unavailable(self, device: Device) -> str | None:
        if device.capability < 80:
            return f"needs an NVIDIA GPU from sm_80 on, not {device.name}"
        with contextlib.suppress(metadata.PackageNotFoundError):
            if Version(version := self.version(device)).release < Version(library.OLDEST).release:
                return f"vLLM {version} is too old; pip install 'vllm>={library.OLDEST}'"
            for name in library.LINEAR_MODULES:
                library.module(name)
            return None
        return "vLLM is not installed. It pins its own torch, so install gemmbench into vLLM's environment"

    def version(self, device: Device) -> str:
        return metadata.version("vllm")

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.dtype not in _KERNELS:
            if problem.dtype in ("bf16", "fp16", "fp32"):
                return "vLLM's unquantised layers call torch"
            return f"vLLM is called only for {', '.join(_KERNELS)}"
        if (
            problem.batch > 1
            or problem.groups
            or problem.sparse
            or problem.accumulate
            or problem.layout != "nt"
        ):
            return "vLLM's linear layers take one dense product in layout nt"
        if problem.out_dtype not in ("bf16", "fp16"):
            return "vLLM's linear layers give only bf16 and fp16"
        if problem.recipe.math == "fp8" and not device.has_fp8:
            return f"{device.name} has no fp8 tensor cores"
        violations = [kernel.violation(problem, device) for kernel in _KERNELS[problem.dtype].values()]
        return violations[0] if all(violations) else None

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        """`vllm_picks` changes nothing. It says which kernel a server would run."""
        kernels = _KERNELS[problem.dtype]
        names = [name for name, kernel in kernels.items() if not kernel.violation(problem, device)]
        picks = _outside_kernel(problem, device) or names[0]
        configs: list[Config] = [{"kernel": name, "vllm_picks": picks} for name in names]
        self.contenders = len(names)  # the other tilings are for tuning: no server would run them
        if "triton" in names:  # it is the last
            triton, own = configs.pop(), TritonBlock.own_tiling(problem, problem.m)
            configs += [{**triton, **tiling} for tiling in (own, *candidates([problem], device))]
        return configs

    def pin(self, problem: Problem, device: Device, pins: Config) -> Config:
        configs = self.configs(problem, device)
        named = pins.get("kernel", "triton" if pins.keys() - {"vllm_picks"} else None)
        base = next((config for config in configs if config["kernel"] == named), configs[0])
        return (
            apply_pins(base, pins) if base["kernel"] == named else {**base, "kernel": named or base["kernel"]}
        )

    def config_table(self, problem: Problem, device: Device) -> ConfigTable | None:
        tuned = problem.dtype == "fp8_block" and not TritonBlock.violation(problem, device)
        return TritonBlock.table(problem) if tuned else None

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        kernels, name = _KERNELS[problem.dtype], str(config["kernel"])
        if name not in kernels:
            known = {name for kernels in _KERNELS.values() for name in kernels}
            raise (Unsupported if name in known else InputError)(
                f"vLLM has no {name} kernel for {problem.dtype}"
            )
        if reason := kernels[name].violation(problem, device):
            raise Unsupported(reason)
        self._linear, self._activation = kernels[name](problem, device), problem.activation
        self.output_roundings = self._linear.roundings
        if isinstance(self._linear, TritonBlock):
            self._linear.tiling = {key: config[key] for key in config.keys() - {"kernel", "vllm_picks"}}

    @reads_only
    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        return self._linear.pack(a, *matrix_and_bias(b))

    def run(self, a: Any, b: Any, out: torch.Tensor) -> torch.Tensor:
        product = self._linear(a, b)
        if self._activation == "swiglu":
            torch.ops._C.silu_and_mul(out, product)
            return out
        return (
            torch.nn.functional.gelu(product, approximate="tanh") if self._activation == "gelu" else product
        )


def _outside_kernel(problem: Problem, device: Device) -> str | None:
    """For block scales, vLLM prefers two other libraries to its own kernels. They are providers too."""
    aligned = problem.n % 64 == 0 and problem.k % 128 == 0 and problem.out_dtype == "bf16"
    if problem.dtype != "fp8_block" or not aligned or device.capability // 10 not in (9, 10):
        return None
    return "flashinfer" if problem.m < 32 and device.capability == 90 else "deepgemm"
