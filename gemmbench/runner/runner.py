"""A whole run: open the devices, tune, compile, measure, and record rows as they arrive."""

import contextlib
import importlib
import random
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gemmbench.core.device import Device
from gemmbench.core.errors import GemmbenchError, InputError
from gemmbench.core.provider import format_config
from gemmbench.plugins.specs import Entry
from gemmbench.runner.build_ahead import building_ahead
from gemmbench.runner.compiling import compile_on_hosts
from gemmbench.runner.config_tables import ConfigTables, Subject, subject
from gemmbench.runner.job import Job
from gemmbench.runner.records import make_manifest, make_row, now, record
from gemmbench.runner.tuner import tune, tuning_key
from gemmbench.store.destination import Destination
from gemmbench.store.reader import Run, load_run
from gemmbench.store.table import RowKey
from gemmbench.store.tuning import TuningFile
from gemmbench.store.writer import RunWriter
from gemmbench.workers.cluster import ray_workers
from gemmbench.workers.pool import WorkerPool, local_workers
from gemmbench.workers.worker import DeviceWorker

_WARNINGS = {"shared": "another process is using {}", "busy": "other work is delaying the host of {}"}


def run_job(job: Job, destination: Destination, device: str, ray: str | None, each_model: bool) -> list[Run]:
    if not each_model:
        destination.check()
    job.observer.phase("starting", None)
    timeout, warn = job.settings.timeout, job.observer.warn
    opened = ray_workers(ray, device, timeout, warn) if ray else local_workers(device, timeout)
    modules = [] if ray else [plugin.module for plugin in job.selection.plugins]
    with building_ahead(modules, device), opened as workers:
        importlib.import_module("pandas")  # now, while other processes start up, and not after the run
        devices = WorkerPool(workers, warn).each(lambda worker: worker.device())
        models = {found.name: found.slug for found in devices.values()}
        if len(models) > 1 and not each_model:
            raise InputError(
                f"the workers have different devices ({', '.join(models)}), whose times must not be mixed; "
                "choose like ones with --device, or give --each-model to run the whole suite on each"
            )
        homes = dict.fromkeys(sorted(models), destination)
        for number, name in enumerate(homes, 1):
            if each_model and destination.out:
                folder = models[name] + f"-{number}" * (list(models.values()).count(models[name]) > 1)
                homes[name] = replace(destination, out=destination.out / folder)
            homes[name].check()
        return [
            Runner(job, {worker: found for worker, found in devices.items() if found.name == name}).run(home)
            for name, home in homes.items()
        ]


class Runner:
    """A job on one model of device."""

    def __init__(self, job: Job, devices: dict[DeviceWorker, Device]) -> None:
        self._job, self._observer, self._devices = job, job.observer, devices
        self._device = next(iter(devices.values()))
        self._pool = WorkerPool(list(devices), job.observer.warn)
        self._seconds: dict[str, float] = {}
        self._compiled: set[Subject] = set()

    def run(self, destination: Destination) -> Run:
        manifest = self._introduce()
        self._seconds["starting"] = round(time.monotonic() - self._job.began, 1)
        with destination.open(manifest) as (writer, done):
            self._observer.folder(writer.folder)
            try:
                due = self._with_winners(self._due(done), manifest)
                work = [entry for entry in _runnable(due) if subject(entry) not in self._compiled]
                random.Random(0).shuffle(work)  # or neighbours that share a build would each compile it
                with self._timed("compiling"):
                    compile_on_hosts(self._job, self._pool, work)
                with self._timed("measuring"):
                    self._measure(due, writer)
            finally:
                for worker in self._pool.workers:
                    with contextlib.suppress(OSError, GemmbenchError):  # this must not hide the real error
                        writer.add_log(worker.log())
            writer.write_manifest(manifest | {"finished": now(), "seconds": self._seconds})
        return load_run(writer.folder)

    def _introduce(self) -> dict[str, Any]:
        """Learn the workers' providers and environments, and return the manifest."""
        job, pool = self._job, self._pool
        self._places = pool.each(lambda worker: worker.place())
        job.selection.identify(
            pool.each(lambda worker: {p: worker.probe(p) for p in job.selection.distinct}).values()
        )
        environments = pool.each(lambda worker: worker.call("environment"))
        first = next(iter(environments.values()))
        for worker, environment in environments.items():
            for name in ("gemmbench", "torch", "driver", "power_limit_w"):
                if environment[name] != first[name]:
                    self._observer.warn(
                        f"{self._places[worker]} has {name} {environment[name]}, not {first[name]}"
                    )
        workers = [{"device_id": self._places[w], "uuid": self._devices[w].uuid} for w in environments]
        self._tables = ConfigTables(job, pool)
        tables = {"config_tables": self._tables.to_manifest()} if self._tables.tables else {}
        return make_manifest(job, self._device, first, workers) | tables

    @contextlib.contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._seconds[phase] = round(time.monotonic() - start, 1)

    def _due(self, done: set[RowKey]) -> dict[int, list[Entry]]:
        """By the index of their case, the entries that have no row yet."""
        due, cases = {}, self._job.suite.cases
        for index in sorted(self._job.shard.select(cases)) if self._job.shard else range(len(cases)):
            entries = self._job.selection.entries(cases[index])
            if missing := [e for e in entries if (index, e.info.name, format_config(e.pins)) not in done]:
                due[index] = missing
        return due

    def _with_winners(self, due: dict[int, list[Entry]], manifest: dict[str, Any]) -> dict[int, list[Entry]]:
        job, name = self._job, self._device.name
        if job.tuning is None:
            return due
        store = TuningFile(job.tuning, self._observer.warn)
        if job.search:
            with self._timed("tuning"):
                self._compiled = tune(job, self._pool, manifest, store, _runnable(due), self._tables)

        def with_winner(entry: Entry) -> Entry:
            if not (key := tuning_key(name, entry)):
                return entry
            earlier = store.of_any_source.get(key._replace(source="")) if entry.plugin.installed else None
            return replace(
                entry, tuned=store.winners.get(key), once_tuned=earlier, coefficients=store.fit_for(key)
            )

        keys = {s: tuning_key(name, self._tables.entries[s]) for s in self._tables.tables}
        listed = {
            s: store.records[key].get("table_entry", {}) for s, key in keys.items() if key in store.records
        }
        return {
            index: list(map(with_winner, self._tables.with_rivals(entries, listed)))
            for index, entries in due.items()
        }

    def _measure(self, due: dict[int, list[Entry]], writer: RunWriter) -> None:
        """All the providers of a problem stay on one card, so that their ratios hold."""
        cases, settings = self._job.suite.cases, self._job.settings
        self._observer.phase("measuring", len(due))
        warned = set()
        finished = self._pool.share(
            due,
            lambda worker, index: worker.measure(due[index], settings),
            lambda index: cases[index].problem,
        )
        for index, worker, outcomes in finished:
            place = self._places[worker]
            rows = [
                make_row(index, cases[index], *pair, self._device, settings, place)
                for pair in zip(due[index], outcomes, strict=True)
            ]
            record(writer, rows, outcomes)
            for flag in _WARNINGS.keys() & {flag for outcome in outcomes for flag in outcome.flags}:
                if (worker, flag) not in warned:
                    self._observer.warn(f"{_WARNINGS[flag].format(place)}; its rows are flagged {flag!r}")
                    warned.add((worker, flag))
            self._observer.advance(str(cases[index]))


def _runnable(due: dict[int, list[Entry]]) -> list[Entry]:
    return [entry for entries in due.values() for entry in entries if entry.info.status == "ok"]
