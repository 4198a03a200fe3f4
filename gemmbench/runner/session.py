"""A whole run on one model of device: tune, compile, measure, and record rows as they arrive."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from gemmbench.errors import GemmbenchError
from gemmbench.problem import Problem
from gemmbench.provider import format_config
from gemmbench.runner.crew import Crew
from gemmbench.runner.entry import Entry
from gemmbench.runner.lineup import Lineup
from gemmbench.runner.manifest import make_manifest, now
from gemmbench.runner.observer import Observer
from gemmbench.runner.precompile import Work
from gemmbench.runner.rows import make_row
from gemmbench.runner.station import Station
from gemmbench.runner.tuner import TuningPlan, tune, tuning_key
from gemmbench.settings import Settings
from gemmbench.store.destination import Destination
from gemmbench.store.reader import Run, load_run
from gemmbench.store.table import RowKey
from gemmbench.store.tuning import TuningFile
from gemmbench.store.writer import RunWriter
from gemmbench.suite.model import Suite
from gemmbench.suite.shards import Shard


@dataclass(frozen=True, kw_only=True)
class Job:
    """What the user asked for."""

    suite: Suite
    lineup: Lineup
    settings: Settings
    tuning: TuningPlan
    jobs: int | None
    command: str
    shard: Shard | None = None
    began: float = field(default_factory=time.monotonic)


class Session:
    def __init__(self, job: Job, crew: Crew, observer: Observer) -> None:
        self._job, self._crew, self._observer = job, crew, observer
        self._seconds: dict[str, float] = {}

    def run(self, destination: Destination) -> Run:
        manifest = self._introduce()
        self._seconds["starting"] = round(time.monotonic() - self._job.began, 1)
        with destination.open(manifest) as (writer, done):
            self._observer.folder(writer.folder)
            try:
                due = self._with_winners(self._due(done))
                work = self._work(due)
                if self._job.tuning.search != "none":  # the search has just compiled every winner
                    work = [(problem, entry) for problem, entry in work if entry.tuned is None]
                with self._timed("compiling"):
                    self._compile(work)
                with self._timed("measuring"):
                    self._measure(due, writer)
            finally:
                for station in self._crew.stations:
                    with contextlib.suppress(OSError, GemmbenchError):  # this must not hide the real error
                        writer.add_log(station.log())
            writer.write_manifest(manifest | {"finished": now(), "seconds": self._seconds})
        return load_run(writer.folder)

    def _introduce(self) -> dict[str, Any]:
        """Learn the stations' devices, providers and environments, and return the manifest."""
        job, crew = self._job, self._crew
        devices = crew.each(lambda station: station.device())
        self._device = next(iter(devices.values()))
        self._places = crew.each(lambda station: station.place())
        job.lineup.meet(
            crew.each(lambda station: {p: station.probe(p) for p in job.lineup.distinct}).values()
        )
        environments = crew.each(lambda station: station.environment())
        first = next(iter(environments.values()))
        for station, environment in environments.items():
            for name in ("gemmbench", "torch", "driver", "power_limit_w"):
                if environment[name] != first[name]:
                    self._observer.warn(
                        f"{self._places[station]} has {name} {environment[name]}, not {first[name]}"
                    )
        workers = [
            {"device_id": self._places[station], "uuid": devices[station].uuid} for station in environments
        ]
        return make_manifest(
            job.suite,
            job.settings,
            self._device,
            first,
            job.lineup,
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
            entries = self._job.lineup.entries(cases[index])
            if missing := [e for e in entries if (index, e.info.name, format_config(e.pins)) not in done]:
                due[index] = missing
        return due

    def _work(self, due: dict[int, list[Entry]]) -> Work:
        cases = self._job.suite.cases
        return [
            (cases[index].problem, entry)
            for index in due
            for entry in due[index]
            if entry.info.status == "ok"
        ]

    def _with_winners(self, due: dict[int, list[Entry]]) -> dict[int, list[Entry]]:
        job, name = self._job, self._device.name
        if job.tuning.file is None:
            return due
        store = TuningFile(job.tuning.file, self._observer.warn)
        if job.tuning.search != "none":
            with self._timed("tuning"):
                tune(
                    self._work(due),
                    name,
                    self._crew,
                    store,
                    job.tuning,
                    job.settings,
                    self._compile,
                    self._observer,
                )

        def with_winner(index: int, entry: Entry) -> Entry:
            key = tuning_key(name, job.suite.cases[index].problem, entry)
            return replace(entry, tuned=store.winners.get(key)) if key else entry

        return {index: [with_winner(index, entry) for entry in entries] for index, entries in due.items()}

    def _compile(self, work: Work, seconds: float = math.inf) -> int:
        """Each host compiles its own part, on one of its stations. Returns about how far they all got."""
        self._observer.phase("compiling", len(work))
        leads = {station.host: station for station in reversed(self._crew.stations)}
        parts: dict[str, list[tuple[Problem, Entry]]] = {host: [] for host in leads}
        for job in work:
            parts[self._crew.home(job[0])].append(job)

        def share_done(station: Station) -> float:
            part = parts[station.host]
            return (
                station.precompile(part, self._job.jobs, seconds, self._observer.advance) / len(part)
                if part
                else 1
            )

        return round(len(work) * min(self._crew.each(share_done, list(leads.values())).values(), default=1))

    def _measure(self, due: dict[int, list[Entry]], writer: RunWriter) -> None:
        """All the providers of a problem stay on one card, so that their ratios hold."""
        cases, settings = self._job.suite.cases, self._job.settings
        self._observer.phase("measuring", len(due))
        warned = set()
        finished = self._crew.share(
            due,
            lambda station, index: station.measure(cases[index].problem, due[index], settings),
            lambda index: cases[index].problem,
        )
        for index, station, outcomes in finished:
            place = self._places[station]
            rows = [
                make_row(index, cases[index], *pair, self._device, settings, place)
                for pair in zip(due[index], outcomes, strict=True)
            ]
            writer.add(rows, [outcome.samples_us for outcome in outcomes])
            if station not in warned and any("shared" in outcome.flags for outcome in outcomes):
                self._observer.warn(f"another process is using {place}; its rows are flagged 'shared'")
                warned.add(station)
            self._observer.advance(str(cases[index]))
