"""One device, measured through a worker process that is replaced when it dies or hangs."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from gemmbench.core.device import Device
from gemmbench.core.errors import NothingMeasuredError
from gemmbench.core.provider import format_config
from gemmbench.core.settings import Settings
from gemmbench.measure.outcome import Judge, Outcome
from gemmbench.plugins.specs import Entry, Plugin, ProviderInfo
from gemmbench.workers.cuda_context import has_context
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
        self._profiled = False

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
            printed = "" if self._closed else self.log().decode(errors="replace")
            last = printed.strip().rpartition("\n")[2]
            raise NothingMeasuredError(f"cannot start a worker on {self._name}: {lost}. {last}") from None
        return process

    def stop_process(self) -> None:
        if self._process:
            self._process.close()
            self._started.remove(self._process)
        self._process, self._profiled = None, False

    def call(self, method: str, *arguments: Any, again: bool = True, **limits: float) -> Any:
        """Call a `Service` method. Raises WorkerLost, and starts a new process for the next call."""
        self._process = self._process or self.start_process()
        try:
            return self._process.call(method, *arguments, **{"step": self.timeout} | limits)
        except WorkerLost as lost:
            self.stop_process()
            # A signal to the whole job can reach the worker first. That is no provider's fault.
            if not (lost.killed and again):
                raise
        return self.call(method, *arguments, again=False, **limits)

    def device(self) -> Device:
        if self._device is None:
            self._process = self.start_process()
        assert self._device
        return self._device

    def place(self) -> str:
        """The card, as rows name it."""
        return self.device().id

    def probe(self, plugin: Plugin) -> ProviderInfo:
        limit = max(self.timeout, _LEAST_IMPORT_TIMEOUT)
        try:
            return self.call("probe", plugin, patience=limit, step=limit)
        except WorkerLost as lost:
            return ProviderInfo(plugin.name, status=lost.status, reason=f"while loading: {lost}")

    def list_of(self, method: str, *arguments: Any) -> list[Any]:
        """What a `Service` method lists; nothing if the process is lost over it."""
        try:
            return self.call(method, *arguments)
        except WorkerLost:
            return []

    def measure(self, entries: Sequence[Entry], settings: Settings, judge: Judge = "time") -> list[Outcome]:
        """One outcome for each entry of a problem. A crash, a hang or a leak costs only its own row.

        None is out of memory unless it is so alone, in a new process.
        """
        outcomes = self._together(entries, settings, judge)
        timers = {outcome.timer for outcome in outcomes if outcome.status == "ok"}
        if self._profiled and timers - {"kernel"}:  # a profiler that was started can disturb other timers
            self.stop_process()
            outcomes = self._together(entries, settings, judge)
        self._profiled |= "kernel" in timers
        starved = [index for index, outcome in enumerate(outcomes) if outcome.retry_alone]
        if not starved:
            return outcomes
        for index in starved:
            self.stop_process()
            (outcomes[index],) = self._together([entries[index]], settings, judge)
        self.stop_process()
        cleared = [index for index, outcome in enumerate(outcomes) if outcome.status == "ok"]
        if len(cleared) > 1 and set(cleared) & set(starved):
            again = self._together([entries[index] for index in cleared], settings, judge)
            if any(outcome.retry_alone for outcome in again):
                self.stop_process()
                again = [_apart(outcomes[index]) for index in cleared]
            for index, outcome in zip(cleared, again, strict=True):
                outcomes[index] = outcome
        return outcomes

    def _together(self, entries: Sequence[Entry], settings: Settings, judge: Judge) -> list[Outcome]:
        """After a crash the others start afresh, so that they still take turns."""
        outcomes = {
            i: Outcome(e.info.status, e.info.reason) for i, e in enumerate(entries) if e.info.status != "ok"
        }
        idle = int(has_context(self.device()))  # the caller only waits, whatever it holds on the card
        patience = max(self.timeout, HARNESS_TIMEOUT)
        while due := [i for i in range(len(entries)) if i not in outcomes]:
            try:
                racing = [entries[i] for i in due]
                found = self.call("measure", racing, settings, judge, idle, patience=patience)
                outcomes |= zip(due, found, strict=True)
            except WorkerLost as lost:
                reason = f"outside any provider's code: {lost}" if lost.blamed is None else str(lost)
                for i in due if lost.blamed is None else [due[lost.blamed]]:
                    config = format_config(entries[i].fixed)
                    outcomes[i] = Outcome(lost.status, reason, config, retry_alone=lost.killed)
        return [outcomes[i] for i in range(len(entries))]


def _apart(outcome: Outcome) -> Outcome:
    note = "measured apart from some providers, since together they run out of memory"
    return replace(outcome, note="; ".join(filter(None, [outcome.note, note])))
