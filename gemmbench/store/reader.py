"""Open a run folder, finished or not."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gemmbench.errors import InputError
from gemmbench.store.table import COLUMNS, Row, RowKey, parse_csv, row_key

if TYPE_CHECKING:
    import pandas as pd

RUN_FORMAT = 1
MANIFEST, RESULTS, SAMPLES = "run.json", "results.csv", "samples.jsonl"


@dataclass(frozen=True)
class Run:
    path: Path
    manifest: dict[str, Any]
    """The contents of run.json."""
    rows: list[Row]

    @cached_property
    def frame(self) -> "pd.DataFrame":
        """The rows as a DataFrame, with the folder in `attrs["path"]`."""
        frame = to_frame(self.rows)
        frame.attrs["path"] = str(self.path)
        return frame

    @cached_property
    def samples(self) -> dict[RowKey, list[float]]:
        """Each ok row's raw samples in microseconds, by (case, provider, pins)."""
        found = {}
        for number, line in enumerate(_lines(self.path / SAMPLES, torn=True), 1):
            try:
                record = json.loads(line)
                found[row_key(record)] = [float(sample) for sample in record["us"]]
            except (ValueError, KeyError, TypeError):
                raise InputError(f"{self.path / SAMPLES}:{number}: not a record of samples") from None
        keys = (row_key(row) for row in self.rows if row["status"] == "ok")
        return {key: found[key] for key in keys if key in found}


def to_frame(rows: Iterable[Row]) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(list(rows), columns=list(COLUMNS))
    floats = {name: "float64" for name, kind in COLUMNS.items() if kind is float}
    return frame.astype({**floats, "samples": "Int64", "copies": "Int64"})


def is_run(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(Path(path) / MANIFEST)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Load a run folder. The half-written last row of an interrupted run is left out."""
    folder = Path(path)
    if folder.name in (MANIFEST, RESULTS):
        folder = folder.parent
    if not is_run(folder):
        raise InputError(f"{folder} is not a run folder: it has no {MANIFEST}")
    manifest = _load_manifest(folder / MANIFEST)
    lines = _lines(folder / RESULTS, torn=not manifest.get("finished"))
    try:
        return Run(folder, manifest, parse_csv(lines))
    except ValueError as error:
        raise InputError(f"{folder / RESULTS}:{error}") from None


def _load_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads("\n".join(_lines(path, torn=False)))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path}: no format_version, so gemmbench did not write it")
    if version > RUN_FORMAT:
        raise InputError(
            f"{path}: run format {version} needs a newer gemmbench; this one reads up to {RUN_FORMAT}"
        )
    for key in ("suite", "settings", "device", "environment", "providers"):
        if not isinstance(manifest.get(key), list if key == "providers" else dict):
            raise InputError(f"{path}: {key} is missing")
    return manifest


def _lines(path: Path, torn: bool) -> list[str]:
    try:
        data = path.read_bytes()
        text = (data[: data.rfind(b"\n") + 1] if torn else data).decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text") from None
    return text.removesuffix("\n").split("\n") if text else []
