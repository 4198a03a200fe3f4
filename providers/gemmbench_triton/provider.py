"""The adapter. Triton itself is imported only once it is needed, so that its absence can be reported."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gemmbench import Config, Device, Grouped, InputError, Problem, Provider, Scaled, Unsupported, apply_pins
from gemmbench_triton import rules
from gemmbench_triton.config import KERNELS, Tiling


def _interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


class TritonProvider(Provider):
    name = "triton"

    def unavailable(self, device: Device) -> str | None:
        if not (device.is_gpu or _interpreting()):
            return "needs a GPU (TRITON_INTERPRET=1 runs the kernels on a CPU, for debugging only)"
        if 0 < device.capability < 80:
            return f"needs sm_80 or later, not {device.arch}"
        try:
            import gemmbench_triton.launch  # noqa: F401
        except (ImportError, AttributeError) as error:
            return f"{error}; pip install 'triton>=3.6'"
        return None

    def version(self, device: Device) -> str:
        import triton

        return triton.__version__ + (" (interpreter)" if _interpreting() else "")

    def unsupported(self, problem: Problem, device: Device) -> str | None:
        if problem.sparse:
            return "Triton has no 2:4 sparse matrix instruction"
        if not device.is_gpu:
            faulty = problem.recipe.math == "bf16" or problem.out_dtype.startswith("fp8")
            return "Triton's interpreter gets bf16 products and rounding to fp8 wrong" if faulty else None
        if problem.recipe.b.startswith("fp8") and not device.has_fp8:
            return f"{device.name} has no fp8"
        if problem.dtype == "tf32" and not device.has_tf32:
            return f"{device.name} has no tf32"
        return None

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        return [tiling.as_config(device) for tiling in rules.candidates(problem, device)]

    def pin(self, problem: Problem, device: Device, pins: Config) -> Config:
        """Without a `kernel`, take the first that can run with the pinned values, or else the tiled one."""
        if pins.get("kernel", "tiled") not in KERNELS:
            raise InputError(f"unknown kernel {pins['kernel']!r}; choose from: {', '.join(KERNELS)}")
        if "kernel" not in pins:
            best = self.configs(problem, device)[0]
            if pins.keys() <= best.keys() and not Tiling(**apply_pins(best, pins)).invalid(problem, device):
                return apply_pins(best, pins)
        return apply_pins(
            rules.guess(str(pins.get("kernel", "tiled")), problem, device).as_config(device), pins
        )

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        from gemmbench_triton.launch import Launcher

        tiling = Tiling(**config)  # type: ignore[arg-type]
        if reason := tiling.invalid(problem, device):
            raise Unsupported(reason)
        self.launcher = Launcher(problem, device, tiling)

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        """A's block scales go M-major, so that one step along K reads one run of them."""
        if isinstance(a, Grouped):
            return replace(a, matrix=self.pack(a.matrix, b)[0]), b
        if isinstance(a, Scaled):
            a = replace(a, scale=a.scale.mT.contiguous().mT)
        return a, b

    def run(self, a: Any, b: Any, out: Any) -> None:
        self.launcher(a, b, out)
