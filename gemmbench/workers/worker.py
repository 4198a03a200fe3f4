"""One device, measured through a worker process that is replaced when it dies or hangs."""

import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from gemmbench.core.device import Device
from gemmbench.core.errors import NothingMeasuredError
from gemmbench.core.provider import Config
from gemmbench.plugins.specs import Entry, Plugin, ProviderInfo
from gemmbench.workers.process import HARNESS_TIMEOUT, SERVER, WorkerLost, WorkerProcess

_LEAST_IMPORT_TIMEOUT = 90.0

Result = TypeVar("Result")


class DeviceWorker:
    """Arguments and results are plain data. `close` may be called from any thread, and ends every process."""

    host = "local"
    """Workers of one host share its cores and compile caches."""

    def __init__(self, device: str, timeout: float) -> None:
        self._name, self.timeout = device, timeout
        self._log = SERVER.new_log()
        self._lock = threading.Lock()
        self._started: list[WorkerProcess] = []
        self._closed = False
        self._process: WorkerProcess | None = None
        self._device: Device | None = None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._log.close()
        for process in self._started:
            process.kill()
        for process in self._started:
            process.close()

    def do(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call `function(worker, *arguments)` on the worker's own host, which with Ray is another."""
        return function(self, *arguments)

    def log(self) -> bytes:
        return self._log.read()

    def start_process(self) -> WorkerProcess:
        with self._lock:
            if self._closed:
                raise NothingMeasuredError("the run was stopped")
            self._started.append(process := WorkerProcess(self._log))
        try:
            path = [os.path.abspath(entry) for entry in sys.path]
            self._device = process.call("open", self._name, dict(os.environ), os.getcwd(), path)
        except WorkerLost as lost:
            last_words = (
                "" if self._closed else self.log().decode(errors="replace").strip().rpartition("\n")[2]
            )
            raise NothingMeasuredError(
                f"cannot start a worker on {self._name}: {lost}. {last_words}"
            ) from None
        return process

    def stop_process(self) -> None:
        if self._process:
            self._process.close()
            self._started.remove(self._process)
        self._process = None

    def call(
        self,
        method: str,
        *arguments: Any,
        again: bool = True,
        patience: float = HARNESS_TIMEOUT,
        step: float = 0,
    ) -> Any:
        """Call a `Service` method. Raises WorkerLost, and starts a new process for the next call."""
        self._process = self._process or self.start_process()
        try:
            return self._process.call(method, *arguments, patience=patience, step=step or self.timeout)
        except WorkerLost as lost:
            self.stop_process()
            # A signal to the whole job can reach the worker first. That is no provider's fault.
            if not (lost.killed and again):
                raise
        return self.call(method, *arguments, again=False, patience=patience, step=step)

    def device(self) -> Device:
        if self._device is None:
            self._process = self.start_process()
        assert self._device
        return self._device

    def place(self) -> str:
        """The card, as rows name it."""
        return self.device().id

    def gpu_count(self) -> int:
        return self.call("gpu_count")

    def environment(self) -> dict[str, Any]:
        return self.call("environment")

    def probe(self, plugin: Plugin) -> ProviderInfo:
        limit = max(self.timeout, _LEAST_IMPORT_TIMEOUT)
        try:
            return self.call("probe", plugin, patience=limit, step=limit)
        except WorkerLost as lost:
            return ProviderInfo(plugin.name, status=lost.status, reason=f"while loading: {lost}")

    def configs(self, entry: Entry) -> list[Config]:
        """All that the provider offers; nothing if it declines or fails, which measuring will then report."""
        try:
            return self.call("configs", entry)
        except WorkerLost:
            return []

    def trace(self, entry: Entry, seed: int) -> list[tuple[str, float]]:
        """What torch's profiler sees of a call; nothing if it cannot be used."""
        try:
            return self.call("trace", entry, seed)
        except WorkerLost:
            return []

    def execute(
        self, command: Sequence[str], variables: Mapping[str, str], seconds: float
    ) -> tuple[int, str]:
        """Run a program, and return its exit status and what it printed."""
        try:
            status, ending = self.call("execute", command, variables, again=False, patience=seconds), ""
        except WorkerLost as lost:
            status, ending = -1, f"\n{lost}"
        return status, self.log().decode(errors="replace") + ending
