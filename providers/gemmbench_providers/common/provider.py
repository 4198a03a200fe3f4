"""The adapter: from a list of kernels to a provider."""

import importlib
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar

from packaging.version import Version

from gemmbench import Config, Device, InputError, Problem, Unsupported
from gemmbench_providers.common.config import KernelConfig, Launcher
from gemmbench_providers.common.elements import INT4_DTYPES
from gemmbench_providers.common.unfused import UnfusedProvider

FEATURES = (
    *("int8_row", *INT4_DTYPES, "bf16_mxfp4", "bf16_nvfp4"),
    *("scale_block", "bias", "activation", "quantize"),
)


def missing_library(name: str, oldest: str, package: str = "") -> str | None:
    """Why a library counts as absent, and the fix. If it is there but fails to import, that is raised."""
    fix = f"pip install '{package or name}>={oldest}'"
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

    def _by_preference(self, problem: Problem, device: Device) -> list[type[KernelConfig]]:
        def rank(kernel: type[KernelConfig]) -> int:
            part = kernel.fused_problem(problem)
            return 2 if not kernel.suits(part, device) else 0 if kernel.leads(part, device) else 1

        return sorted(reversed(self.kernels), key=rank)

    def candidates(self, problem: Problem, device: Device) -> list[KernelConfig]:
        """The suitable kernels' best guesses, then their tuning candidates; one guess if none is valid."""
        part = {kernel: kernel.fused_problem(problem) for kernel in self._by_preference(problem, device)}
        suitable = [kernel for kernel in part if kernel.suits(part[kernel], device)]
        guesses = [kernel.best_guess(part[kernel], device) for kernel in suitable]
        others = [other for guess in guesses for other in guess.tuning_candidates(part[type(guess)], device)]
        valid = [c for c in dict.fromkeys(guesses + others) if not c.invalid(part[type(c)], device)]
        return valid or guesses[:1]

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        return [config.as_config(device) for config in self.candidates(problem, device)]

    def pin(self, problem: Problem, device: Device, pins: Config) -> Config:
        """For the kernel that the pins name, or else the most preferred one that can run with them."""
        kernels = [self._named(pins["kernel"])] if "kernel" in pins else self._by_preference(problem, device)
        having = [kernel for kernel in kernels if pins.keys() - {"kernel"} <= _keys(kernel)] or kernels[:1]
        configs = []
        for kernel in having:
            part = kernel.fused_problem(problem)
            configs.append(kernel.best_guess(part, device).pinned(pins, part, device))
            if not self.parse(configs[-1]).invalid(part, device):
                return configs[-1]
        return configs[0]

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        parsed = self.parse(config)
        part = parsed.fused_problem(problem)
        if reason := parsed.invalid(part, device):
            raise Unsupported(reason)
        self.launcher = launcher_of(parsed)(part, device, parsed)
        self.scale_alignment = parsed.scale_alignment
        self.setup_prologue_epilogue(problem, part, device)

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


def launcher_of(config: KernelConfig, name: str = "Launcher") -> Any:
    """The class beside the config's. Only this imports the kernel, and with it the library."""
    return getattr(importlib.import_module("..launch", config.__module__), name)


def _keys(kernel: type[KernelConfig]) -> set[str]:
    return {field.name for field in fields(kernel)}
