"""The adapter. Triton itself is imported only once it is needed, so that its absence can be reported."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gemmbench import Config, Device, InputError, Problem, Provider, Unsupported, apply_pins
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
        """Without a `kernel`, take the first that can run with the pinned values, or else the tiled one.

        The specialized kernel takes few tile sizes, so it is used only if named, or if a key of its own is.
        """
        kernel = pins.get("kernel", "specialized" if pins.keys() & {"tail_pieces", "out_stages"} else None)
        if kernel is None:
            best = next(
                config for config in self.configs(problem, device) if config["kernel"] != "specialized"
            )
            if pins.keys() <= best.keys() and not Tiling(**apply_pins(best, pins)).invalid(problem, device):
                return apply_pins(best, pins)
            kernel = "tiled"
        if kernel not in KERNELS:
            raise InputError(f"unknown kernel {kernel!r}; choose from: {', '.join(KERNELS)}")
        tiling = rules.guess(str(kernel), problem, device)
        if pins.keys() & {"block_m", "block_n"}:  # the rule's cut was for the rule's tile
            tiling = replace(tiling, tail_pieces=1)
        return apply_pins(tiling.as_config(device), pins)

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        from gemmbench_triton.launch import Launcher

        tiling = Tiling(**config)  # type: ignore[arg-type]
        if reason := tiling.invalid(problem, device):
            raise Unsupported(reason)
        if tiling.kernel == "specialized":  # Gluon is loaded only where it is used
            from gemmbench_triton.launch_specialized import SpecializedLauncher

            self.launcher: Launcher = SpecializedLauncher(problem, device, tiling)
        else:
            self.launcher = Launcher(problem, device, tiling)

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        return self.launcher.pack(a, b)

    def run(self, a: Any, b: Any, out: Any) -> None:
        self.launcher(a, b, out)
