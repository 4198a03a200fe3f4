"""The process that holds the device. `process.Worker` starts it and calls `Service`'s methods."""

import contextlib
import os
import platform
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import torch

from gemmbench.device import Device
from gemmbench.errors import one_line
from gemmbench.measure.ceilings import Ceilings
from gemmbench.measure.failures import describe, failure
from gemmbench.measure.feasibility import memory_needed
from gemmbench.measure.hardware import free_memory, open_device, synchronize
from gemmbench.measure.outcome import Outcome
from gemmbench.measure.precision import read_flags, write_flags
from gemmbench.measure.race import Announce, Track, choose_configs
from gemmbench.measure.sensors import Sensors
from gemmbench.measure.values import make_values, output_shape
from gemmbench.operands import torch_dtype
from gemmbench.problem import Problem
from gemmbench.provider import Choice, Config, Provider
from gemmbench.runner.plugins import Plugin, ProviderInfo, load
from gemmbench.runner.source import source_hash
from gemmbench.settings import Settings

# Variables that change which kernel runs or how fast.
_VARIABLES = (
    "CUBLAS_WORKSPACE_CONFIG",
    "CUBLASLT_WORKSPACE_SIZE",
    "CUDA_LAUNCH_BLOCKING",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "PYTORCH_TUNABLEOP_ENABLED",
    "TORCH_BLAS_PREFER_CUBLASLT",
    "TORCH_BLAS_PREFER_HIPBLASLT",
    "TRITON_INTERPRET",
)


class Service:
    def __init__(self, announce: Announce) -> None:
        self._announce = announce
        self._tracks: dict[Settings, Track] = {}

    def open(self, device: str) -> Device:
        self._device = open_device(device)
        self._ceilings = Ceilings(self._device)
        self._flags = read_flags()
        return self._device

    def gpu_count(self) -> int:
        return torch.cuda.device_count()

    def environment(self) -> dict[str, Any]:
        sensors = Sensors(self._device)
        return {
            "gemmbench": metadata.version("gemmbench"),
            "python": platform.python_version(),
            "platform": platform.platform(),
            "torch": str(torch.__version__),
            "cuda": torch.version.cuda,
            "hip": torch.version.hip,
            "driver": sensors.driver(),
            "power_limit_w": sensors.power_limit_w(),
            "precision_flags": self._flags,
            "variables": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
        }

    def _load(self, plugin: Plugin) -> type[Provider]:
        try:
            return load(plugin)
        finally:
            write_flags(self._flags)  # an import must not change what the other providers compute

    def probe(self, plugin: Plugin) -> ProviderInfo:
        name = plugin.name
        try:
            provider = self._load(plugin)()
            name = name if plugin.installed else one_line(str(provider.name)) or name
            if reason := provider.unavailable(self._device):
                return ProviderInfo(name, status="unavailable", reason=one_line(str(reason)))
            return ProviderInfo(
                name, str(provider.version(self._device)), source_sha256=source_hash(type(provider))
            )
        except (Exception, SystemExit) as error:
            failure(error, self._device)
            # A library that is not there is no failure of the run; a provider's own broken code is.
            status = "unavailable" if isinstance(error, ImportError) or plugin.installed else "error"
            return ProviderInfo(name, status=status, reason=f"cannot be loaded: {describe(error)}")

    def configs(self, problem: Problem, plugin: Plugin) -> list[Config]:
        self._announce(0)
        with contextlib.suppress(Exception):  # measuring meets the same error, and reports it
            provider = self._load(plugin)()
            if not provider.unsupported(problem, self._device):
                return [dict(config) for config in provider.configs(problem, self._device)]
        return []

    def race(
        self, problem: Problem, entries: Sequence[tuple[Plugin, Choice]], settings: Settings
    ) -> list[Outcome]:
        entrants = [(self._load(plugin), choice) for plugin, choice in entries]
        if settings not in self._tracks:
            self._tracks[settings] = Track(self._device, settings, self._ceilings)
        return self._tracks[settings].race(problem, entrants, self._announce)

    def compile(self, problem: Problem, plugin: Plugin, choice: Choice, share: float) -> None:
        """Make one call, within `share` of the free memory, so that the backend caches its kernel."""
        device = self._device
        self._announce(0)
        with contextlib.suppress(Exception):  # the real run meets the same error, and reports it
            provider = self._load(plugin)()
            config = choose_configs(provider, problem, device, choice)[0]
            provider.setup(problem, device, config)
            if memory_needed(problem, 0) // 2 <= share * free_memory(device):
                values = make_values(problem, device, 0)
                out = torch.empty(
                    output_shape(problem), dtype=torch_dtype(problem.out_dtype, device), device=device.id
                )
                provider.run(*provider.pack(values.a, values.b), out)
        synchronize(device)
        if device.is_gpu and torch.cuda.memory_reserved() > 2**30:
            torch.cuda.empty_cache()
