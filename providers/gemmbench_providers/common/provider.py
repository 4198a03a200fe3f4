"""The adapter: from a list of kernels to a provider."""

import importlib
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any, ClassVar

from packaging.version import Version

from gemmbench import Coefficients, Config, Device, InputError, Problem, Timing, Unsupported
from gemmbench_providers.common.config import KernelConfig, Launcher
from gemmbench_providers.common.elements import INT4_DTYPES
from gemmbench_providers.common.ranking import Kernel, fitted, ranked, shipped
from gemmbench_providers.common.stacked import Stacked
from gemmbench_providers.common.unfused import UnfusedProvider

FEATURES = (
    *("int8_row", *INT4_DTYPES, "bf16_mxfp4", "bf16_nvfp4"),
    *("scale_block", "bias", "activation", "quantize"),
)
_FAR_BEHIND = 1.6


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
    package: ClassVar[str]
    """The one that has its coefficients. A subclass may have another name."""
    kernels: ClassVar[Sequence[type[KernelConfig]]]
    """The general kernel first."""

    contenders = 3
    launcher: Launcher

    def _ranked(
        self, kernels: Iterable[Kernel], problem: Problem, device: Device
    ) -> dict[KernelConfig, float]:
        return ranked(kernels, problem, device, self.coefficients or shipped(self.package))

    def _suitable(self, problem: Problem, device: Device, fallback: bool) -> dict[KernelConfig, float]:
        kernels = (kernel for kernel in self.kernels if kernel.fallback == fallback)
        suitable = [kernel for kernel in kernels if kernel.suits(kernel.fused_problem(problem), device)]
        return self._ranked(suitable, problem, device)

    def _best(self, kernel: Kernel, problem: Problem, device: Device, pins: Config) -> KernelConfig:
        """Of those that have most of the pinned values. It is invalid if all are."""
        configs = self._ranked([kernel], problem, device) or kernel.space(
            kernel.fused_problem(problem), device
        )
        return max(configs, key=lambda config: len(vars(config).items() & pins.items()))

    def candidates(self, problem: Problem, device: Device) -> list[KernelConfig]:
        """The configs that may be the fastest, in the cost model's order; an invalid one if none is valid."""
        times = self._suitable(problem, device, False) or self._suitable(problem, device, True)
        limit = _FAR_BEHIND * min(times.values(), default=0)
        close = [config for config, time in times.items() if time <= limit]
        return close or [self._best(self.kernels[0], problem, device, {})]

    def configs(self, problem: Problem, device: Device) -> Sequence[Config]:
        return [config.as_config(device) for config in self.candidates(problem, device)]

    def pin(self, problem: Problem, device: Device, pins: Config) -> Config:
        """For the kernel that the pins name, or else the fastest one that can run with them."""
        if "kernel" in pins:
            kernels = [self._named(pins["kernel"])]
        else:
            suitable = self._suitable(problem, device, False) | self._suitable(problem, device, True)
            kernels = list(dict.fromkeys([*map(type, suitable), *self.kernels]))
        having = [kernel for kernel in kernels if pins.keys() - {"kernel"} <= _keys(kernel)] or kernels[:1]
        configs = []
        for kernel in having:
            part = kernel.fused_problem(problem)
            configs.append(self._best(kernel, problem, device, pins).pinned(pins, part, device))
            if not self.parse(configs[-1]).invalid(part, device):
                return configs[-1]
        return configs[0]

    def fit(self, timings: Sequence[Timing], device: Device) -> Coefficients:
        """A kernel without a time keeps the shipped coefficients."""
        parsed = ((problem, self.parse(config), time) for problem, config, time in timings)
        return {**shipped(self.package), **fitted(parsed, device)}

    def setup(self, problem: Problem, device: Device, config: Config) -> None:
        parsed = self.parse(config)
        part = parsed.fused_problem(problem)
        if reason := parsed.invalid(part, device):
            raise Unsupported(reason)
        self.launcher = launcher_of(parsed)(part, device, parsed)
        if part.batch < problem.batch:
            self.launcher = Stacked(self.launcher, problem, device)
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
