"""The adapter: from a list of kernels to a provider."""

import importlib
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar

from packaging.version import Version

from gemmbench import Config, Device, InputError, Problem, Unsupported
from gemmbench_kernels.config import KernelConfig, Launcher
from gemmbench_unfused import UnfusedProvider

FEATURES = (
    *("int8_row", "bf16_int4", "fp16_int4", "bf16_mxfp4", "bf16_nvfp4"),
    *("scale_block", "bias", "activation", "quantize"),
)


def missing_library(name: str, oldest: str) -> str | None:
    """Why a library counts as absent, and the fix. If it is there but fails to import, that is raised."""
    fix = f"pip install '{name}>={oldest}'"
    try:
        version = importlib.import_module(name).__version__
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        return f"{name} is not installed; {fix}"
    return (
        f"{name} {version} is too old; {fix}" if Version(version).release < Version(oldest).release else None
    )


class KernelProvider(UnfusedProvider):
    kernels: ClassVar[Sequence[type[KernelConfig]]]
    """The general kernel first. Where several suit a problem, the later is preferred."""

    launcher: Launcher

    def candidates(self, problem: Problem, device: Device) -> list[KernelConfig]:
        """The suitable kernels' best guesses, then their tuning candidates; one guess if none is valid."""
        part = {kernel: kernel.own_part(problem) for kernel in reversed(self.kernels)}
        suitable = [kernel for kernel in part if kernel.suits(part[kernel], device)]
        suitable.sort(key=lambda kernel: not kernel.leads(part[kernel], device))
        guesses = [kernel.best_guess(part[kernel], device) for kernel in suitable]
        others = [other for guess in guesses for other in guess.tuning_candidates(part[type(guess)], device)]
        valid = [c for c in dict.fromkeys(guesses + others) if not c.invalid(part[type(c)], device)]
        return valid or guesses[:1]

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        return [config.as_config(device) for config in self.candidates(problem, device)]

    def pin(self, problem: Problem, device: Device, pins: Config) -> Config:
        kernel = self._kernel_for(problem, device, pins)
        part = kernel.own_part(problem)
        return kernel.best_guess(part, device).pinned(pins, part, device)

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        parsed = self.parse(config)
        part = parsed.own_part(problem)
        if reason := parsed.invalid(part, device):
            raise Unsupported(reason)
        self.launcher = parsed.launcher()(part, device, parsed)
        self.scale_alignment = parsed.scale_alignment
        self.surround(problem, part, device)

    def pack_gemm(self, a: Any, b: Any) -> tuple[Any, Any]:
        return self.launcher.pack(a, b)

    def run_gemm(self, a: Any, b: Any, out: Any) -> None:
        self.launcher(a, b, out)

    def parse(self, config: Config) -> KernelConfig:
        """The inverse of `as_config`. A missing key has its default, and another kernel's key is ignored."""
        kernel = self._named(config["kernel"])
        foreign = {key for other in self.kernels for key in _keys(other)} - _keys(kernel)
        values: dict[str, Any] = {key: config[key] for key in config.keys() - foreign - {"kernel"}}
        return kernel(**values)

    def _named(self, name: object) -> type[KernelConfig]:
        by_name: dict[object, type[KernelConfig]] = {kernel.kernel: kernel for kernel in self.kernels}
        if name not in by_name:
            raise InputError(f"unknown kernel {name!r}; choose from: {', '.join(map(str, by_name))}")
        return by_name[name]

    def _kernel_for(self, problem: Problem, device: Device, pins: Config) -> type[KernelConfig]:
        """The kernel that the pins ask for, or else the best that need not be asked for."""
        if "kernel" in pins:
            return self._named(pins["kernel"])
        for kernel in self.kernels:
            if pins.keys() & (kernel.opt_in_keys or ()):
                return kernel
        if problem.recipe.b_format.bits < 8:  # the general kernel cannot unpack them
            return self._named("dequant")
        candidates = self.candidates(problem, device)
        best = next((config for config in candidates if config.opt_in_keys is None), None)
        return type(best) if best and self._keeps(best, problem, device, pins) else self.kernels[0]

    def _keeps(self, best: KernelConfig, problem: Problem, device: Device, pins: Config) -> bool:
        """Whether pins that name no kernel go to `best`'s. If not, they go to the general kernel."""
        return True


def _keys(kernel: type[KernelConfig]) -> set[str]:
    return {field.name for field in fields(kernel)}
