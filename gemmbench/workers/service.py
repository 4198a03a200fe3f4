"""What runs in the process that holds the device."""

import contextlib
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from importlib import metadata
from multiprocessing.connection import Connection
from typing import Any

import torch

from gemmbench.core.device import Device
from gemmbench.core.errors import CompileError, GemmbenchError, InputError, one_line
from gemmbench.core.provider import Coefficients, Config, ConfigTable, Provider, Timing
from gemmbench.core.settings import Settings
from gemmbench.measure.benchmarker import Benchmarker
from gemmbench.measure.ceilings import Ceilings
from gemmbench.measure.checker import check
from gemmbench.measure.failures import describe, failure, log
from gemmbench.measure.feasibility import memory_needed
from gemmbench.measure.hardware import free_memory, open_device, synchronize
from gemmbench.measure.outcome import DeviceLost, Judge, Outcome
from gemmbench.measure.race import Race
from gemmbench.measure.rotation import RotationPlan
from gemmbench.measure.sensors import Sensors
from gemmbench.measure.survey import Surveyor
from gemmbench.measure.tracing import autotuned_configs, trace
from gemmbench.plugins.frameworks import sharing_variables
from gemmbench.plugins.kernel import Kernel, contenders
from gemmbench.plugins.loading import identify, load
from gemmbench.plugins.patches import unpatched
from gemmbench.plugins.scope import forget_compiled_shapes, lift_recompile_limit
from gemmbench.plugins.specs import Entry, Plugin, ProviderInfo, installed
from gemmbench.plugins.state import precision_flags
from gemmbench.verify.values import empty_output, make_values
from gemmbench.workers.cuda_context import warm_up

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
    "VLLM_TUNED_CONFIG_FOLDER",
    "XLA_FLAGS",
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
        self._plugins: list[Plugin] = []
        self._benchmarkers: dict[Settings, Benchmarker] = {}

    def open(self, device: str, variables: Mapping[str, str], folder: str, path: Sequence[str]) -> Device:
        """Take on the caller's surroundings, whose `path` lets a provider class from there be imported."""
        os.environ.clear()
        os.environ.update(variables)
        os.chdir(folder)
        sys.path += [entry for entry in path if entry not in sys.path]
        if torch.version.cuda:
            warm_up(device)
        self._device = open_device(device)
        os.environ.update(sharing_variables(self._device) | dict(os.environ))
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
        self._announce(index, 0 if index is None else load(self._plugins[index])[0].build_seconds)

    @contextlib.contextmanager
    def _running(self, plugin: Plugin) -> Iterator[None]:
        """Run one provider's code, outside a race."""
        self._plugins = [plugin]
        with unpatched():
            self._blame(0)
            yield

    def probe(self, plugin: Plugin) -> ProviderInfo:
        name, loaded = plugin.name, False
        try:
            with self._running(plugin):
                name, loaded = name if plugin.installed else one_line(str(load(plugin)[0].name)) or name, True
                return identify(plugin, self._device)
        except CompileError as error:
            log.error(error.output)
            return ProviderInfo(name, "", "error", one_line(str(error)), compiler_output=error.output)
        except (Exception, SystemExit) as error:
            failure(error, self._device)
            status = "unavailable" if _backend_is_absent(error, plugin, loaded) else "error"
            cause = one_line(str(error)) if isinstance(error, InputError) else describe(error)
            return ProviderInfo(name, status=status, reason=f"cannot be loaded: {cause}")

    def autotuned(self, entry: Entry, search: bool = False) -> list[Config]:
        """All that the provider's autotuned kernels offer; nothing if it has none, declines or fails."""
        try:
            with self._running(entry.plugin):
                return autotuned_configs(entry, self._device, search)
        except (Exception, SystemExit) as error:  # measuring reports it
            failure(error, self._device)
            return []

    def configs(self, entry: Entry) -> list[Config]:
        """All that the provider offers; nothing if it declines or fails."""
        if configs := not entry.plugin.installed and self.autotuned(entry, search=True):
            return configs
        with contextlib.suppress(Exception), self._running(entry.plugin):  # measuring reports any error
            return Kernel(entry, self._device, {}).configs(entry, every=True)
        return []

    def config_tables(self, entry: Entry) -> list[ConfigTable]:
        """The provider's, if it has one and takes the problem."""
        with contextlib.suppress(Exception), self._running(entry.plugin):  # measuring reports any error
            kernel = Kernel(entry, self._device, {})
            if type(kernel.provider).config_table is not Provider.config_table and kernel.configs(entry):
                with kernel.scope.active():
                    return list(filter(None, [kernel.provider.config_table(entry.problem, self._device)]))
        return []

    def measure(self, entries: Sequence[Entry], settings: Settings, judge: Judge, idle: int) -> list[Outcome]:
        self._plugins = [entry.plugin for entry in entries]
        race = Race(entries, self._device, settings, self._blame)
        if judge != "time":
            return race.run(check if judge == "check" else self._surveyor.measure)
        if settings not in self._benchmarkers:
            self._benchmarkers[settings] = Benchmarker(self._device, settings, self._ceilings)
        return race.run(partial(self._benchmarkers[settings].measure, idle_processes=idle))

    @cached_property
    def _surveyor(self) -> Surveyor:
        return Surveyor(self._device)

    def fit(self, entry: Entry, timings: Sequence[Timing]) -> Coefficients:
        with self._running(entry.plugin):
            kernel = Kernel(entry, self._device, {})
            with kernel.scope.active():
                return kernel.provider.fit(timings, self._device)

    def trace(self, entry: Entry, seed: int) -> list[tuple[str, float]]:
        with self._running(entry.plugin):
            return trace(entry, self._device, seed)

    def execute(self, command: Sequence[str], variables: Mapping[str, str]) -> int:
        """What it prints goes to the log."""
        return subprocess.run(command, env={**os.environ, **variables}).returncode

    def compile(self, entry: Entry, share: float) -> None:
        """Call each contender once, within `share` of the free memory, so that its kernel is cached."""
        problem, device = entry.problem, self._device
        with contextlib.suppress(Exception), self._running(entry.plugin):  # the real run reports any error
            kernels = contenders(entry, device)
            fits = memory_needed(problem, RotationPlan(0, cold=False)) // 2 <= share * free_memory(device)
            values = make_values(problem, device, 0) if fits else None
            while kernels:
                with contextlib.suppress(Exception):
                    kernel = kernels.pop(0).setup()
                    lift_recompile_limit()
                    if values:
                        kernel.run(*kernel.pack(values.a, values.b), empty_output(problem, device))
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
