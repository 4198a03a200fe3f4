"""One device, measured through a worker that is replaced when it dies or hangs."""

import math
import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import Any

from gemmbench.device import Device
from gemmbench.errors import NothingMeasuredError
from gemmbench.measure.outcome import Outcome
from gemmbench.problem import Problem
from gemmbench.provider import Config, format_config
from gemmbench.runner.entry import Entry
from gemmbench.runner.plugins import Plugin, ProviderInfo
from gemmbench.runner.precompile import Work, default_jobs, precompile
from gemmbench.runner.process import HARNESS_TIMEOUT, Worker, WorkerLost
from gemmbench.settings import Settings

_LEAST_IMPORT_TIMEOUT = 90.0
_MOST_LOG = 8 * 2**20


class Station:
    """Arguments and results are plain data. `close` may be called from any thread, and ends every process."""

    host = "local"
    """Stations of one host share its cores and compile caches."""

    def __init__(self, device: str, timeout: float) -> None:
        self._name, self._timeout = device, timeout
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._lock = threading.Lock()
        self._started: list[Worker] = []
        self._closed = False
        self._worker: Worker | None = None
        self._device: Device | None = None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._log.close()
        for worker in self._started:
            worker.kill()
        for worker in self._started:
            worker.wait()

    def log(self) -> bytes:
        """The end of what the workers have printed."""
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), _MOST_LOG, max(0, size - _MOST_LOG))

    def _start(self) -> Worker:
        with self._lock:
            if self._closed:
                raise NothingMeasuredError("the run was stopped")
            self._started.append(worker := Worker(self._log))
        try:
            self._device = worker.call("open", self._name)
        except WorkerLost as lost:
            last_words = (
                "" if self._closed else self.log().decode(errors="replace").strip().rpartition("\n")[2]
            )
            raise NothingMeasuredError(
                f"cannot start a worker on {self._name}: {lost}. {last_words}"
            ) from None
        return worker

    def _call(self, method: str, *arguments: Any, **limits: float) -> Any:
        self._worker = self._worker or self._start()
        try:
            return self._worker.call(method, *arguments, **limits)
        except WorkerLost:
            self._worker = None
            raise

    def device(self) -> Device:
        if self._device is None:
            self._worker = self._start()
        assert self._device
        return self._device

    def place(self) -> str:
        """The card, as rows name it."""
        return self.device().id

    def gpu_count(self) -> int:
        return self._call("gpu_count")

    def environment(self) -> dict[str, Any]:
        return self._call("environment")

    def probe(self, plugin: Plugin) -> ProviderInfo:
        try:
            return self._call("probe", plugin, patience=max(self._timeout, _LEAST_IMPORT_TIMEOUT))
        except WorkerLost as lost:
            status = "unavailable" if plugin.installed else lost.status
            return ProviderInfo(plugin.name, status=status, reason=f"while loading: {lost}")

    def configs(self, problem: Problem, plugin: Plugin) -> list[Config]:
        """All that the provider offers; nothing if it declines or fails, which measuring will then report."""
        try:
            return self._call("configs", problem, plugin, step=self._timeout)
        except WorkerLost:
            return []

    def precompile(
        self, work: Work, jobs: int | None, seconds: float = math.inf, done: Callable[[], None] = lambda: None
    ) -> int:
        return precompile(
            work, self._start, jobs or default_jobs(self.device()), self._timeout, seconds, done
        )

    def measure(self, problem: Problem, entries: Sequence[Entry], settings: Settings) -> list[Outcome]:
        """One outcome an entry. After a crash the others start afresh, so that they still take turns."""
        outcomes = {
            i: Outcome(e.info.status, e.info.reason) for i, e in enumerate(entries) if e.info.status != "ok"
        }
        limits = {"patience": max(self._timeout, HARNESS_TIMEOUT), "step": self._timeout}
        while due := [i for i in range(len(entries)) if i not in outcomes]:
            entrants = [(entries[i].plugin, entries[i].choice) for i in due]
            try:
                outcomes |= zip(due, self._call("race", problem, entrants, settings, **limits), strict=True)
            except WorkerLost as lost:
                for i in due if lost.blamed is None else [due[lost.blamed]]:
                    reason = f"outside any provider's code: {lost}" if lost.blamed is None else str(lost)
                    outcomes[i] = Outcome(lost.status, reason, format_config(entries[i].choice.values))
        return [outcomes[i] for i in range(len(entries))]
