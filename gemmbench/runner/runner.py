"""A whole run: open the devices, tune, compile, measure, and record rows as they arrive."""

import contextlib
import importlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gemmbench.core.errors import GemmbenchError, InputError
from gemmbench.core.observer import Observer
from gemmbench.core.provider import format_config
from gemmbench.core.settings import Settings
from gemmbench.plugins.specs import Entry
from gemmbench.runner.build_ahead import building_ahead
from gemmbench.runner.compiling import precompile
from gemmbench.runner.records import make_manifest, make_row, now, record
from gemmbench.runner.selection import Selection
from gemmbench.runner.tuner import TuningPlan, tune, tuning_key
from gemmbench.store.destination import Destination
from gemmbench.store.reader import Run, load_run
from gemmbench.store.table import RowKey
from gemmbench.store.tuning import TuningFile
from gemmbench.store.writer import RunWriter
from gemmbench.suite.model import Suite
from gemmbench.suite.shards import Shard
from gemmbench.workers.cluster import ray_workers
from gemmbench.workers.pool import WorkerPool, local_workers
from gemmbench.workers.retrying import measure
from gemmbench.workers.worker import DeviceWorker

_WARNINGS = {"shared": "another process is using {}", "busy": "other work is delaying the host of {}"}


@dataclass(frozen=True, kw_only=True)
class Job:
    """What the user asked for."""

    suite: Suite
    selection: Selection
    settings: Settings
    tuning: TuningPlan
    jobs: int | None
    command: str
    shard: Shard | None = None
    began: float = field(default_factory=time.monotonic)


def run_job(
    job: Job, destination: Destination, device: str, ray: str | None, each_model: bool, observer: Observer
) -> list[Run]:
    if not each_model:
        destination.check()
    observer.phase("starting", None)
    timeout = job.settings.timeout
    opened = ray_workers(ray, device, timeout, observer.warn) if ray else local_workers(device, timeout)
    modules = [] if ray else [plugin.module for plugin in job.selection.plugins]
    with building_ahead(modules, device), opened as workers:
        importlib.import_module("pandas")  # now, while other processes start up, and not after the run
        models: dict[str, list[DeviceWorker]] = {}
        slugs = {}
        for worker, found in WorkerPool(workers, observer.warn).each(lambda worker: worker.device()).items():
            models.setdefault(found.name, []).append(worker)
            slugs[found.name] = found.slug
        if len(models) > 1 and not each_model:
            raise InputError(
                f"the workers have different devices ({', '.join(models)}), whose times must not be mixed; "
                "choose like ones with --device, or give --each-model to run the whole suite on each"
            )
        homes = {}
        for number, name in enumerate(sorted(models), 1):
            folder = slugs[name] + (f"-{number}" if list(slugs.values()).count(slugs[name]) > 1 else "")
            homes[name] = (
                replace(destination, out=destination.out / folder)
                if each_model and destination.out
                else destination
            )
            homes[name].check()
        return [
            Runner(job, WorkerPool(models[name], observer.warn), observer).run(homes[name]) for name in homes
        ]


class Runner:
    """A job on one model of device."""

    def __init__(self, job: Job, pool: WorkerPool, observer: Observer) -> None:
        self._job, self._pool, self._observer = job, pool, observer
        self._seconds: dict[str, float] = {}

    def run(self, destination: Destination) -> Run:
        manifest = self._introduce()
        self._seconds["starting"] = round(time.monotonic() - self._job.began, 1)
        with destination.open(manifest) as (writer, done):
            self._observer.folder(writer.folder)
            try:
                due = self._with_winners(self._due(done))
                work = _runnable(due)
                if self._job.tuning.search != "none":  # the search has just compiled every winner
                    work = [entry for entry in work if entry.tuned is None]
                with self._timed("compiling"):
                    self._compile(work)
                with self._timed("measuring"):
                    self._measure(due, writer)
            finally:
                for worker in self._pool.workers:
                    with contextlib.suppress(OSError, GemmbenchError):  # this must not hide the real error
                        writer.add_log(worker.log())
            writer.write_manifest(manifest | {"finished": now(), "seconds": self._seconds})
        return load_run(writer.folder)

    def _introduce(self) -> dict[str, Any]:
        """Learn the workers' devices, providers and environments, and return the manifest."""
        job, pool = self._job, self._pool
        devices = pool.each(lambda worker: worker.device())
        self._device = next(iter(devices.values()))
        self._places = pool.each(lambda worker: worker.place())
        job.selection.identify(
            pool.each(lambda worker: {p: worker.probe(p) for p in job.selection.distinct}).values()
        )
        environments = pool.each(lambda worker: worker.environment())
        first = next(iter(environments.values()))
        for worker, environment in environments.items():
            for name in ("gemmbench", "torch", "driver", "power_limit_w"):
                if environment[name] != first[name]:
                    self._observer.warn(
                        f"{self._places[worker]} has {name} {environment[name]}, not {first[name]}"
                    )
        workers = [
            {"device_id": self._places[worker], "uuid": devices[worker].uuid} for worker in environments
        ]
        return make_manifest(
            job.suite,
            job.settings,
            self._device,
            first,
            job.selection,
            command=job.command,
            shard=job.shard,
            workers=workers,
        )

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

    def _with_winners(self, due: dict[int, list[Entry]]) -> dict[int, list[Entry]]:
        job, name = self._job, self._device.name
        if job.tuning.file is None:
            return due
        store = TuningFile(job.tuning.file, self._observer.warn)
        if job.tuning.search != "none":
            with self._timed("tuning"):
                tune(
                    _runnable(due),
                    name,
                    self._pool,
                    store,
                    job.tuning,
                    job.settings,
                    self._compile,
                    self._observer,
                )

        def with_winner(entry: Entry) -> Entry:
            if not (key := tuning_key(name, entry)):
                return entry
            earlier = store.of_any_source.get(key._replace(source="")) if entry.plugin.installed else None
            return replace(entry, tuned=store.winners.get(key), once_tuned=earlier)

        return {index: list(map(with_winner, entries)) for index, entries in due.items()}

    def _compile(self, work: Sequence[Entry], seconds: float = math.inf) -> int:
        """Each host compiles its own part, on one of its workers. Returns about how far they all got."""
        self._observer.phase("compiling", len(work))
        leads = {worker.host: worker for worker in reversed(self._pool.workers)}
        parts: dict[str, list[Entry]] = {host: [] for host in leads}
        for entry in work:
            parts[self._pool.home(entry.problem)].append(entry)

        def share_done(worker: DeviceWorker) -> float:
            part = parts[worker.host]
            progress = [self._observer.advance] * (worker.host == DeviceWorker.host)  # Ray cannot call back
            return worker.do(precompile, part, self._job.jobs, seconds, *progress) / len(part) if part else 1

        return round(len(work) * min(self._pool.each(share_done, list(leads.values())).values(), default=1))

    def _measure(self, due: dict[int, list[Entry]], writer: RunWriter) -> None:
        """All the providers of a problem stay on one card, so that their ratios hold."""
        cases, settings = self._job.suite.cases, self._job.settings
        self._observer.phase("measuring", len(due))
        warned = set()
        finished = self._pool.share(
            due,
            lambda worker, index: worker.do(measure, due[index], settings),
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
