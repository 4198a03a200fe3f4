"""Write a run folder so that, whenever the process dies, the finished rows are readable."""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gemmbench.errors import GemmbenchError, InputError
from gemmbench.store.reader import MANIFEST, RESULTS, RUN_FORMAT, SAMPLES
from gemmbench.store.table import COLUMNS, Row, format_csv

PLOTS, WORKER_LOG = "plots", "worker.log"


def holds_results(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in (MANIFEST, RESULTS, SAMPLES, PLOTS))


class RunWriter:
    """The one writer of a folder: a lock, which dies with the process, keeps out a second."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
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

    def start(self, manifest: dict[str, Any]) -> None:
        """Begin a new run, in place of any that is here. Other files in the folder stay."""
        shutil.rmtree(self.folder / PLOTS, ignore_errors=True)
        for name in (MANIFEST, WORKER_LOG):
            (self.folder / name).unlink(missing_ok=True)
        self._replace(RESULTS, format_csv([], COLUMNS))
        self._replace(SAMPLES, "")
        self.write_manifest(manifest)

    def resume(self, manifest: dict[str, Any]) -> None:
        """Drop any half-written last line, and go on."""
        for name in (RESULTS, SAMPLES):
            with self._writing(name) as path:
                os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
        self.write_manifest(manifest)

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        self._replace(MANIFEST, json.dumps({"format_version": RUN_FORMAT, **manifest}, indent=1) + "\n")

    def add(self, rows: Sequence[Row], samples: Sequence[Sequence[float]]) -> None:
        """Samples go first, so that no row is ever without its own."""
        records = (
            {key: row[key] for key in ("case", "provider", "pins")}
            | {"us": [float(f"{us:.6g}") for us in times]}
            for row, times in zip(rows, samples, strict=True)
            if times
        )
        self._append(SAMPLES, "".join(json.dumps(record) + "\n" for record in records))
        self._append(RESULTS, format_csv(rows, COLUMNS, header=False))

    def add_log(self, text: bytes) -> None:
        if text:
            with (self.folder / WORKER_LOG).open("ab") as log:
                log.write(text)

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[Path]:
        try:
            yield self.folder / name
        except OSError as error:
            raise GemmbenchError(
                f"cannot write {self.folder / name}: {error.strerror}. The finished rows are kept; "
                "go on with --resume"
            ) from None

    def _replace(self, name: str, text: str) -> None:
        with self._writing(name) as path:
            draft = path.with_name(f".{name}.new")
            try:
                with draft.open("wb") as file:
                    file.write(text.encode(errors="replace"))
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def _append(self, name: str, text: str) -> None:
        """All of `text` or none of it."""
        with self._writing(name) as path, path.open("ab", buffering=0) as file:
            size, data = file.tell(), text.encode(errors="replace")
            try:
                while data:
                    data = data[file.write(data) :]
                os.fsync(file.fileno())
            except BaseException:
                file.truncate(size)
                raise
