"""One device, measured through a worker process that is replaced when it dies or hangs."""

import collections
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import psutil

from gemmbench.device import Device
from gemmbench.dtypes import cdiv
from gemmbench.errors import GemmbenchError, NothingMeasuredError
from gemmbench.measure.outcome import Outcome
from gemmbench.plugins.specs import Plugin, ProviderInfo
from gemmbench.problem import Problem
from gemmbench.provider import Config, format_config
from gemmbench.runner.cuda_context import has_context
from gemmbench.runner.process import HARNESS_TIMEOUT, SERVER, WorkerLost, WorkerProcess
from gemmbench.runner.selection import Call, Candidate, Work
from gemmbench.settings import Settings

_LEAST_IMPORT_TIMEOUT = 90.0
_KERNELS_WORTH_A_PROCESS = 3
_HOST_BYTES, _DEVICE_BYTES = 2 * 2**30, 4 * 2**30  # to set aside for each compiling process


class DeviceWorker:
    """Arguments and results are plain data. `close` may be called from any thread, and ends every process."""

    host = "local"
    """Workers of one host share its cores and compile caches."""

    def __init__(self, device: str, timeout: float) -> None:
        self._name, self._timeout = device, timeout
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

    def log(self) -> bytes:
        return self._log.read()

    def _start(self) -> WorkerProcess:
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

    def _stop(self) -> None:
        if self._process:
            self._process.close()
            self._started.remove(self._process)
        self._process = None

    def _call(self, method: str, *arguments: Any, again: bool = True, **limits: Any) -> Any:
        self._process = self._process or self._start()
        try:
            return self._process.call(method, *arguments, **limits)
        except WorkerLost as lost:
            self._stop()
            # A signal to the whole job can reach the worker first. That is no provider's fault.
            if not (lost.killed and again):
                raise
        return self._call(method, *arguments, again=False, **limits)

    def device(self) -> Device:
        if self._device is None:
            self._process = self._start()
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
            return ProviderInfo(plugin.name, status=lost.status, reason=f"while loading: {lost}")

    def configs(self, problem: Problem, plugin: Plugin) -> list[Config]:
        """All that the provider offers; nothing if it declines or fails, which measuring will then report."""
        try:
            return self._call("configs", problem, plugin, step=self._timeout)
        except WorkerLost:
            return []

    def trace(self, call: Call, seed: int) -> list[tuple[str, float]]:
        """What torch's profiler sees of a call; nothing if it cannot be used."""
        try:
            return self._call("trace", call, seed, step=self._timeout)
        except WorkerLost:
            return []

    def execute(
        self, command: Sequence[str], variables: Mapping[str, str], seconds: float
    ) -> tuple[int, str]:
        """Run a program, and return its exit status and what it printed."""
        try:
            status, ending = self._call("execute", command, variables, again=False, patience=seconds), ""
        except WorkerLost as lost:
            status, ending = -1, f"\n{lost}"
        return status, self.log().decode(errors="replace") + ending

    def measure(
        self, problem: Problem, candidates: Sequence[Candidate], settings: Settings, timed: bool = True
    ) -> list[Outcome]:
        """One outcome for each candidate. None is out of memory unless it is so alone, in a new process."""
        outcomes = self._measure_together(problem, candidates, settings, timed)
        starved = [index for index, outcome in enumerate(outcomes) if outcome.retry_alone]
        if not starved:
            return outcomes
        for index in starved:
            self._stop()
            (outcomes[index],) = self._measure_together(problem, [candidates[index]], settings, timed)
        self._stop()
        cleared = [index for index, outcome in enumerate(outcomes) if outcome.status == "ok"]
        if len(cleared) > 1 and set(cleared) & set(starved):
            again = self._measure_together(problem, [candidates[index] for index in cleared], settings, timed)
            if any(outcome.retry_alone for outcome in again):
                self._stop()
                again = [self._apart(outcomes[index]) for index in cleared]
            for index, outcome in zip(cleared, again, strict=True):
                outcomes[index] = outcome
        return outcomes

    @staticmethod
    def _apart(outcome: Outcome) -> Outcome:
        note = "measured apart from some providers, since together they run out of memory"
        return replace(outcome, note="; ".join(filter(None, [outcome.note, note])))

    def _measure_together(
        self, problem: Problem, candidates: Sequence[Candidate], settings: Settings, timed: bool
    ) -> list[Outcome]:
        """After a crash the others start afresh, so that they still take turns."""
        outcomes = {
            i: Outcome(c.info.status, c.info.reason)
            for i, c in enumerate(candidates)
            if c.info.status != "ok"
        }
        limits: dict[str, Any] = {"patience": max(self._timeout, HARNESS_TIMEOUT), "step": self._timeout}
        idle = int(has_context(self.device()))  # the caller waits for the run, whatever it holds on the card
        while due := [i for i in range(len(candidates)) if i not in outcomes]:
            providers = [(candidates[i].plugin, candidates[i].choice) for i in due]
            try:
                found = self._call("measure", problem, providers, settings, timed, idle, **limits)
                outcomes |= zip(due, found, strict=True)
            except WorkerLost as lost:
                reason = f"outside any provider's code: {lost}" if lost.blamed is None else str(lost)
                for i in due if lost.blamed is None else [due[lost.blamed]]:
                    config = format_config(candidates[i].choice.values)
                    outcomes[i] = Outcome(lost.status, reason, config, retry_alone=lost.killed)
        return [outcomes[i] for i in range(len(candidates))]

    def precompile(
        self, work: Work, jobs: int | None, seconds: float = math.inf, done: Callable[[], None] = lambda: None
    ) -> int:
        """Fill the backends' compile caches on all cores, and return how much of `work` was reached.

        The processes work in order for at most `seconds`, and have gone on return. Failures are left for the
        real run to meet and report.
        """
        jobs = min(jobs or _default_jobs(self.device()), cdiv(len(work), _KERNELS_WORTH_A_PROCESS))
        if jobs < 2:
            return len(work)
        queue = collections.deque(work)

        def drain() -> None:
            process = None
            try:
                process = self._start()
                deadline = time.monotonic() + seconds
                while time.monotonic() < deadline:
                    problem, candidate = queue.popleft()
                    arguments = (problem, candidate.plugin, candidate.choice, 1 / jobs)
                    process.call("compile", *arguments, step=self._timeout)
                    done()
            except (IndexError, WorkerLost, GemmbenchError):
                pass  # no work is left, or the other processes take it
            finally:
                if process:
                    process.close()

        threads = [threading.Thread(target=drain, daemon=True) for _ in range(jobs)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return len(work) - len(queue)


def _default_jobs(device: Device) -> int:
    if not device.is_gpu:
        return 1
    room = min(psutil.virtual_memory().available // _HOST_BYTES, device.memory_bytes // _DEVICE_BYTES)
    return max(1, min(len(os.sched_getaffinity(0)), room))
