"""Write a run folder so that, whenever the process dies, the finished rows are readable."""

import contextlib
import fcntl
import itertools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gemmbench.core.errors import GemmbenchError, InputError
from gemmbench.core.files import append, remove, write_atomically
from gemmbench.store.manifest import MANIFEST, RUN_FORMAT, load_manifest
from gemmbench.store.ownership import PLOTS, WORKER_LOG, derived_files, digest, own_plots, plot_stem
from gemmbench.store.reader import RESULTS, SAMPLES, Run
from gemmbench.store.table import COLUMNS, Row, RowKey, format_csv, row_key

_GO_ON = "The finished rows are kept; go on with --resume"

Samples = Mapping[RowKey, Sequence[float]]
Launches = Mapping[RowKey, Sequence[Mapping[str, Any]]]


class RunWriter:
    """The one writer of a folder: a lock, which dies with the process, keeps out a second."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._added: list[str] = []
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(folder, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"cannot make the run folder {folder}: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise InputError(f"another gemmbench is writing to {folder}") from None
        except OSError:
            pass  # a network file system without locks

    def close(self) -> None:
        os.close(self._lock)

    def start(self, manifest: dict[str, Any], runs: Sequence[Run] = ()) -> None:
        """Begin a run, with the rows of `runs`, in place of any that is here. The user's files stay."""
        outdated = derived_files(self.folder)
        self._write_all({key: value for key, value in manifest.items() if key != "plots"}, runs)
        for path in outdated:
            remove(path)
            if path.parent == self.folder / PLOTS:
                with contextlib.suppress(OSError):  # unless it holds more
                    path.parent.rmdir()

    def resume(self, manifest: dict[str, Any], stored: Run) -> None:
        """The stored rows are written again, so that new ones fit them however the file was last saved."""
        self._write_all(manifest, [stored])

    def _write_all(self, manifest: dict[str, Any], runs: Sequence[Run]) -> None:
        rows = sorted((row for run in runs for row in run.rows), key=lambda row: row["case"])
        samples = {key: times for run in runs for key, times in run.samples.items()}
        launches = {key: found for run in runs for key, found in run.launches.items()}
        self._added = list(dict.fromkeys(name for row in rows for name in row if name not in COLUMNS))
        files = {
            RESULTS: format_csv(rows, COLUMNS, added=self._added),
            SAMPLES: _samples_text(rows, samples, launches),
            MANIFEST: _manifest_text(manifest),
        }
        write_atomically({self.folder / name: text for name, text in files.items()}, "Nothing was changed")

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        write_atomically({self.folder / MANIFEST: _manifest_text(manifest)}, _GO_ON)

    def replace_plots(self, pictures: Sequence[tuple[str, bytes]]) -> list[Path]:
        """Write PNGs, named by their titles, in place of the run's earlier ones and beside the user's."""
        earlier, pngs = own_plots(self.folder), dict[Path, bytes]()
        for title, png in pictures:
            stem = plot_stem(title)
            names = (f"{stem}-{number}.png" if number > 1 else f"{stem}.png" for number in itertools.count(1))
            paths = (self.folder / PLOTS / name for name in names)
            pngs[next(p for p in paths if p not in pngs and (p in earlier or not os.path.lexists(p)))] = png
        record = {"plots": {path.name: digest(png) for path, png in pngs.items()}}
        manifest = _manifest_text(load_manifest(self.folder) | record)
        write_atomically({**pngs, self.folder / MANIFEST: manifest}, "The rows are all saved")
        for path in set(earlier).difference(pngs):
            remove(path)
        return list(pngs)

    def add(self, rows: Sequence[Row], samples: Samples, launches: Launches) -> None:
        """Samples go first, so that no row is ever without its own."""
        self._append(SAMPLES, _samples_text(rows, samples, launches).encode())
        text = format_csv(rows, COLUMNS, header=False, added=self._added)
        self._append(RESULTS, text.encode(errors="replace"))

    def add_log(self, text: bytes) -> None:
        if text:
            self._append(WORKER_LOG, text)

    def _append(self, name: str, data: bytes) -> None:
        try:
            append(self.folder / name, data)
        except OSError as error:
            raise GemmbenchError(f"cannot write {self.folder / name}: {error.strerror}. {_GO_ON}") from None


def _manifest_text(manifest: dict[str, Any]) -> str:
    return json.dumps({"format_version": RUN_FORMAT, **manifest}, indent=1) + "\n"


def _samples_text(rows: Sequence[Row], samples: Samples, launches: Launches) -> str:
    records = (
        {name: row[name] for name in ("case", "provider", "pins")}
        | {"us": [float(f"{us:.6g}") for us in samples[key]]}
        | ({"launches": launches[key]} if launches.get(key) else {})
        for row in rows
        if samples.get(key := row_key(row))
    )
    return "".join(json.dumps(record) + "\n" for record in records)
