"""Open a run folder, finished or not."""

import json
import math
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
_MANIFEST_SHAPE = {
    "started": str,
    "git": dict | None,
    "shard": list | None,
    "suite": {"name": str, "cases": list},
    "settings": {"timer": str, "cache": str, "regime": str, "rotation_mib": int},
    "device": {"name": str},
    "environment": dict,
    "providers": [{"name": str, "spec": str}],
}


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
                found[row_key(record)] = times = [float(sample) for sample in record["us"]]
                if not all(0 < time < math.inf for time in times):
                    raise ValueError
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
    manifest = load_manifest(folder)
    lines = _lines(folder / RESULTS, torn=not manifest.get("finished"))
    try:
        return Run(
            folder, manifest, parse_csv(lines, [provider["name"] for provider in manifest["providers"]])
        )
    except ValueError as error:
        raise InputError(f"{folder / RESULTS}:{error}") from None


def load_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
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
    if fault := _misshapen(manifest, _MANIFEST_SHAPE):
        raise InputError(f"{path}: {fault.lstrip('.')} is missing or has the wrong type")
    if fault := _misshapen(
        manifest["suite"].get("steps", []), [{"title": str, "layers": int, "calls": [[int]]}]
    ):
        raise InputError(f"{path}: suite.steps{fault} is missing or has the wrong type")
    return manifest


def _misshapen(value: Any, shape: Any) -> str | None:
    """The path to the first part of `value` that is not as `shape` describes it."""
    if not isinstance(shape, dict | list):
        return None if isinstance(value, shape) else "."
    if isinstance(shape, list) and isinstance(value, list):
        parts = [(str(index), item, shape[0]) for index, item in enumerate(value)]
    elif isinstance(shape, dict) and isinstance(value, dict):
        parts = [(key, value.get(key), inner) for key, inner in shape.items()]
    else:
        return "."
    faults = (
        f".{key}{fault}".rstrip(".") for key, item, inner in parts if (fault := _misshapen(item, inner))
    )
    return next(faults, None)


def _lines(path: Path, torn: bool) -> list[str]:
    try:
        data = path.read_bytes()
        text = (data[: data.rfind(b"\n") + 1] if torn else data).decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text") from None
    return text.removesuffix("\n").split("\n") if text else []
