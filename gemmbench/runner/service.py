"""What runs in the process that holds the device."""

import contextlib
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from multiprocessing.connection import Connection
from typing import Any

import torch

from gemmbench.device import Device
from gemmbench.errors import CompileError, GemmbenchError, InputError, one_line
from gemmbench.measure.benchmarker import Benchmarker
from gemmbench.measure.ceilings import Ceilings
from gemmbench.measure.checker import Checker
from gemmbench.measure.failures import describe, failure, log
from gemmbench.measure.feasibility import memory_needed
from gemmbench.measure.hardware import free_memory, open_device, synchronize
from gemmbench.measure.kernel import Kernel, contenders
from gemmbench.measure.outcome import DeviceLost, Outcome
from gemmbench.measure.sensors import Sensors
from gemmbench.measure.values import make_values
from gemmbench.plugins.loading import Loaded, load
from gemmbench.plugins.patches import unpatched
from gemmbench.plugins.scope import forget_compiled_shapes
from gemmbench.plugins.specs import Plugin, ProviderInfo, installed
from gemmbench.plugins.state import precision_flags
from gemmbench.problem import Problem
from gemmbench.provider import Choice, Config
from gemmbench.runner.calls import trace
from gemmbench.runner.selection import Call
from gemmbench.runner.warm_up import warm_up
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


def serve(channel: Connection) -> None:
    """Answer `WorkerProcess.call` until the channel closes."""
    service = Service(announce=lambda *step: channel.send(("step", step)))
    while True:
        method, arguments = channel.recv()
        try:
            channel.send(("done", getattr(service, method)(*arguments)))
        except GemmbenchError as error:
            channel.send(("refused", error))
        except Exception as error:
            log.exception("the worker cannot go on")
            channel.send(("fatal", str(error) if isinstance(error, DeviceLost) else repr(error)))
            return


class Service:
    def __init__(self, announce: Callable[[int | None, float], None]) -> None:
        """`announce` is told whose code runs next, and its `build_seconds`."""
        self._announce = announce
        self._providers: list[Loaded] = []
        self._benchmarkers: dict[tuple[Settings, bool], Benchmarker] = {}

    def open(self, device: str, variables: Mapping[str, str], folder: str, path: Sequence[str]) -> Device:
        """Take on the caller's surroundings, whose `path` lets a provider class from there be imported."""
        os.environ.clear()
        os.environ.update(variables)
        os.chdir(folder)
        sys.path += [entry for entry in path if entry not in sys.path]
        warm_up(device)
        self._device = open_device(device)
        self._ceilings = Ceilings(self._device)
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
            "precision_flags": precision_flags(),
            "variables": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
        }

    def _blame(self, index: int | None) -> None:
        self._announce(index, 0 if index is None else self._providers[index].provider.build_seconds)

    def _load_one(self, plugin: Plugin) -> Loaded:
        with unpatched():
            self._providers = [load(plugin)]
        self._blame(0)
        return self._providers[0]

    def probe(self, plugin: Plugin) -> ProviderInfo:
        name, loaded = plugin.name, None
        try:
            loaded = self._load_one(plugin)
            with unpatched(), loaded.scope.copy().active():
                provider = loaded.provider()
                name = name if plugin.installed else one_line(str(provider.name)) or name
                if reason := provider.unavailable(self._device):
                    return ProviderInfo(name, status="unavailable", reason=one_line(str(reason)))
                version = str(provider.version(self._device))
                return ProviderInfo(name, version, source_sha256=loaded.source_hash(self._device))
        except CompileError as error:
            log.error(error.output)
            return ProviderInfo(name, "", "error", one_line(str(error)), compiler_output=error.output)
        except (Exception, SystemExit) as error:
            failure(error, self._device)
            status = "unavailable" if _backend_is_absent(error, plugin, bool(loaded)) else "error"
            cause = one_line(str(error)) if isinstance(error, InputError) else describe(error)
            return ProviderInfo(name, status=status, reason=f"cannot be loaded: {cause}")

    def configs(self, problem: Problem, plugin: Plugin) -> list[Config]:
        with contextlib.suppress(Exception), unpatched():  # measuring meets the same error, and reports it
            return Kernel(self._load_one(plugin), problem, self._device, {}).configs(Choice({}))
        return []

    def measure(
        self,
        problem: Problem,
        providers: Sequence[tuple[Plugin, Choice]],
        settings: Settings,
        timed: bool,
        idle: int,
    ) -> list[Outcome]:
        self._providers = [load(plugin) for plugin, _ in providers]
        if (settings, timed) not in self._benchmarkers:
            kind = Benchmarker if timed else Checker
            self._benchmarkers[settings, timed] = kind(self._device, settings, self._ceilings, self._blame)
        return self._benchmarkers[settings, timed].measure(
            problem, [(load(plugin), choice) for plugin, choice in providers], idle
        )

    def trace(self, call: Call, seed: int) -> list[tuple[str, float]]:
        self._load_one(call.plugin)
        return trace(call, self._device, seed)

    def execute(self, command: Sequence[str], variables: Mapping[str, str]) -> int:
        """What it prints goes to the log."""
        return subprocess.run(command, env={**os.environ, **variables}).returncode

    def compile(self, problem: Problem, plugin: Plugin, choice: Choice, share: float) -> None:
        """Call each contender once, within `share` of the free memory, so that its kernel is cached."""
        device = self._device
        with contextlib.suppress(Exception):  # the real run meets the same error, and reports it
            kernels = contenders(self._load_one(plugin), problem, device, choice)
            fits = memory_needed(problem, 0) // 2 <= share * free_memory(device)
            values = make_values(problem, device, 0) if fits else None
            while kernels:
                with contextlib.suppress(Exception):
                    kernel = kernels.pop(0).setup()
                    if values:
                        kernel(values.a, values.b)
        forget_compiled_shapes()
        synchronize(device)
        if device.is_gpu and torch.cuda.memory_reserved() > 2**30:
            torch.cuda.empty_cache()


def _backend_is_absent(error: BaseException, plugin: Plugin, in_hook: bool) -> bool:
    """Only a library that is not installed is no failure of the run.

    An import at the top of the user's own file is more likely a typo, unless it names a known backend.
    """
    if not isinstance(error, ModuleNotFoundError) or not error.name or "." in error.name:
        return False
    if error.name.startswith("gemmbench") or error.name == plugin.module.partition(".")[0]:
        return False
    return in_hook or plugin.installed or error.name.replace("_", "") in installed()
