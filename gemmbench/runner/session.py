"""A whole run: compile, measure each problem, and record rows as they arrive."""

import contextlib
import itertools
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from gemmbench.errors import InputError
from gemmbench.provider import format_config
from gemmbench.runner.lineup import Lineup
from gemmbench.runner.manifest import check_resumable, make_manifest, now
from gemmbench.runner.precompile import default_jobs, precompile
from gemmbench.runner.rows import make_row
from gemmbench.runner.station import Entry, Station
from gemmbench.settings import Settings
from gemmbench.store.reader import Run, is_run, load_run
from gemmbench.store.table import row_key
from gemmbench.store.writer import WORKER_LOG, RunWriter, holds_results
from gemmbench.suite.model import Suite


class Observer:
    """Hears how a run is going. This one stays silent."""

    def folder(self, path: Path) -> None:
        """Rows will be written here."""

    def phase(self, name: str, steps: int | None) -> None:
        """A phase begins: starting, compiling or measuring."""

    def advance(self, what: str = "") -> None:
        """One step of the phase is done. May be called from any thread."""

    def warn(self, message: str) -> None:
        """Something may spoil the numbers."""


@dataclass(frozen=True, kw_only=True)
class Destination:
    out: Path | None = None
    resume: bool = False
    overwrite: bool = False

    def check(self) -> None:
        if self.resume and self.overwrite:
            raise InputError("give --resume or --overwrite, not both")
        if self.resume and self.out is None:
            raise InputError("--resume needs --out, the folder of the run to go on with")
        if self.out and holds_results(self.out) and not self.overwrite:
            if not self.resume:
                raise InputError(
                    f"{self.out} already holds a run; give --resume, --overwrite or another --out"
                )
            load_run(self.out)


@contextlib.contextmanager
def open_station(device: str, settings: Settings) -> Iterator[tuple[Station, IO[bytes]]]:
    """A station, and the file that takes its workers' output."""
    with tempfile.TemporaryFile("a+b") as log, contextlib.closing(Station(device, settings, log)) as station:
        yield station, log


def run_suite(
    suite: Suite,
    lineup: Lineup,
    settings: Settings,
    destination: Destination,
    *,
    device: str,
    jobs: int | None,
    command: str,
    observer: Observer,
) -> Run:
    destination.check()
    observer.phase("starting", None)
    began = time.monotonic()
    with open_station(device, settings) as (station, log):
        lineup.probe(station.probe)
        manifest = make_manifest(suite, settings, station, lineup, command)
        folder = destination.out or _new_folder(station.device.slug, suite.name)
        with contextlib.closing(RunWriter(folder)) as writer:
            destination.check()  # again, under the lock
            done = set()
            if destination.resume and is_run(folder):
                stored = load_run(folder)
                check_resumable(stored, manifest)
                done = set(map(row_key, stored.rows))
                manifest = stored.manifest | {
                    "finished": None,
                    "resumed": [*stored.manifest.get("resumed", []), now()],
                }
                writer.resume(manifest)
            else:
                writer.start(manifest)
            observer.folder(folder)
            entries = (
                (
                    index,
                    [
                        e
                        for e in lineup.entries(case)
                        if (index, e.info.name, format_config(e.pins)) not in done
                    ],
                )
                for index, case in enumerate(suite.cases)
            )
            due = {index: missing for index, missing in entries if missing}
            try:
                start = time.monotonic()
                work = [(suite.cases[i].problem, e) for i in due for e in due[i] if e.info.status == "ok"]
                observer.phase("compiling", len(work))
                precompile(
                    work,
                    station.device,
                    settings,
                    jobs or default_jobs(station.device),
                    log,
                    observer.advance,
                )
                compiled = time.monotonic()
                _measure(suite, due, station, settings, writer, observer)
            finally:
                _keep_log(log, folder)
            seconds = {
                "starting": round(start - began, 1),
                "compiling": round(compiled - start, 1),
                "measuring": round(time.monotonic() - compiled, 1),
            }
            writer.write_manifest(manifest | {"finished": now(), "seconds": seconds})
    return load_run(folder)


def _measure(
    suite: Suite,
    due: dict[int, list[Entry]],
    station: Station,
    settings: Settings,
    writer: RunWriter,
    observer: Observer,
) -> None:
    observer.phase("measuring", len(due))
    warned = False
    for index, entries in due.items():
        case = suite.cases[index]
        outcomes = station.measure(case.problem, entries)
        rows = [
            make_row(index, case, *pair, station.device, settings)
            for pair in zip(entries, outcomes, strict=True)
        ]
        writer.add(rows, [outcome.samples_us for outcome in outcomes])
        if not warned and any("shared" in outcome.flags for outcome in outcomes):
            observer.warn(
                f"another process is using {station.device.id}; rows measured meanwhile are flagged 'shared'"
            )
            warned = True
        observer.advance(str(case))


def _new_folder(device: str, suite: str) -> Path:
    parent = Path("results", device, re.sub(r"[^\w+-]+", "-", suite).strip("-")[:80] or "suite")
    stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
    for attempt in itertools.count(1):
        folder = parent / (stamp if attempt == 1 else f"{stamp}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            if not folder.exists():
                raise InputError(
                    f"cannot make the run folder {folder}: {error.strerror}; give --out"
                ) from None
        else:
            break
    return folder


def _keep_log(log: IO[bytes], folder: Path) -> None:
    """Providers' prints and full tracebacks; losing them to a full disk must not hide the real error."""
    with contextlib.suppress(OSError):
        if log.seek(0, 2):
            log.seek(0)
            with (folder / WORKER_LOG).open("ab") as kept:
                shutil.copyfileobj(log, kept)
