"""One device, measured through a worker that is replaced when it dies or hangs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

from gemmbench.device import Device
from gemmbench.errors import NothingMeasuredError
from gemmbench.measure.outcome import Outcome
from gemmbench.problem import Problem
from gemmbench.provider import Config, format_config
from gemmbench.runner.plugins import Plugin, ProviderInfo
from gemmbench.runner.process import HARNESS_TIMEOUT, Worker, WorkerLost
from gemmbench.settings import Settings

_LEAST_IMPORT_TIMEOUT = 90.0


@dataclass(frozen=True)
class Entry:
    """One row to be: a provider, under the name it has in this run, and the values pinned for it."""

    plugin: Plugin
    info: ProviderInfo
    pins: Config


class Station:
    def __init__(self, device: str, settings: Settings, log: IO[bytes]) -> None:
        self._name, self._settings, self._log = device, settings, log
        self._worker: Worker | None = None
        self._device: Device | None = None

    def close(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None

    def _ready(self) -> Worker:
        if self._worker is None:
            self._worker = Worker(self._log)
            try:
                self._device = self._worker.call("open", self._name, self._settings)
            except WorkerLost as lost:
                self._log.seek(0)
                last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise NothingMeasuredError(
                    f"cannot start a worker on {self._name}: {lost}. {last_words}"
                ) from None
        return self._worker

    @property
    def device(self) -> Device:
        if self._device is None:
            self._ready()
        assert self._device
        return self._device

    def environment(self) -> dict[str, Any]:
        return self._ready().call("environment")

    def probe(self, plugin: Plugin) -> ProviderInfo:
        try:
            return self._ready().call(
                "probe", plugin, patience=max(self._settings.timeout, _LEAST_IMPORT_TIMEOUT)
            )
        except WorkerLost as lost:
            self.close()
            status = "unavailable" if plugin.installed else lost.status
            return ProviderInfo(plugin.name, status=status, reason=f"while loading: {lost}")

    def measure(self, problem: Problem, entries: Sequence[Entry]) -> list[Outcome]:
        """One outcome an entry. After a crash the others start afresh, so that they still take turns."""
        outcomes = {
            i: Outcome(e.info.status, e.info.reason) for i, e in enumerate(entries) if e.info.status != "ok"
        }
        timeout = self._settings.timeout
        while due := [i for i in range(len(entries)) if i not in outcomes]:
            entrants = [(entries[i].plugin, entries[i].pins) for i in due]
            try:
                found = self._ready().call(
                    "race", problem, entrants, patience=max(timeout, HARNESS_TIMEOUT), step=timeout
                )
                outcomes |= zip(due, found, strict=True)
            except WorkerLost as lost:
                self.close()
                for i in due if lost.blamed is None else [due[lost.blamed]]:
                    reason = f"outside any provider's code: {lost}" if lost.blamed is None else str(lost)
                    outcomes[i] = Outcome(lost.status, reason, format_config(entries[i].pins))
        return [outcomes[i] for i in range(len(entries))]
