"""Open a run folder, finished or not."""

import contextlib
import io
import json
import math
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from gemmbench.core.errors import InputError
from gemmbench.core.files import decode, read_bytes
from gemmbench.core.provider import format_config
from gemmbench.store.frames import Frame, to_frame
from gemmbench.store.manifest import MANIFEST, load_manifest
from gemmbench.store.table import COLUMNS, Row, RowKey, case_of, parse_csv, row_key
from gemmbench.suite.model import Case, Suite
from gemmbench.suite.shards import Shard

RESULTS, SAMPLES = "results.csv", "samples.jsonl"


@dataclass(frozen=True, repr=False)
class Run:
    path: Path
    manifest: dict[str, Any]
    """The contents of run.json."""
    rows: list[Row]
    partial: bool = False
    """Whether the caller has chosen only some of the folder's rows."""

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.title}, {len(self.rows)} {'chosen ' * self.partial}rows>"

    @property
    def device(self) -> str:
        return self.manifest["device"]["name"]

    @property
    def title(self) -> str:
        return f"{self.manifest['suite']['name']} on {self.device}"

    @property
    def finished(self) -> bool:
        return bool(self.manifest.get("finished"))

    @property
    def has_nearby(self) -> bool:
        return bool(self.manifest["suite"].get("nearby"))

    @property
    def specs(self) -> dict[str, str]:
        """Where each provider came from, by its name."""
        return {provider["name"]: provider["spec"] for provider in self.manifest["providers"]}

    def filtered(self, terms: str | Sequence[str]) -> "Run":
        """With only the rows whose problem matches every filter term."""
        if not terms:
            return self
        cases = {row["case"]: case_of(row) for row in self.rows}
        wanted = set(map(id, Suite(str(self.path), tuple(cases.values())).filtered(terms).cases))
        return replace(self, rows=[row for row in self.rows if id(cases[row["case"]]) in wanted])

    @cached_property
    def frame(self) -> Frame:
        """The rows as a DataFrame, with the folder in `attrs["path"]`."""
        return rows_frame(self.rows, path=str(self.path))

    @cached_property
    def samples(self) -> dict[RowKey, list[float]]:
        """Each ok row's raw samples in microseconds, by (case, provider, pins)."""
        return {key: record["us"] for key, record in self._records.items()}

    @cached_property
    def launches(self) -> dict[RowKey, list[dict[str, Any]]]:
        """Likewise, what one call launches: each one's name, grid, block, registers and shared memory."""
        return {key: record["launches"] for key, record in self._records.items()}

    @cached_property
    def _records(self) -> dict[RowKey, dict[str, Any]]:
        found, path = {}, self.path / SAMPLES
        for number, line in enumerate(io.StringIO(decode(read_bytes(path), path), newline=None), 1):
            try:
                record = json.loads(line)
                times = [float(sample) for sample in record["us"]]
                if not all(0 < time < math.inf for time in times):
                    raise ValueError
                found[row_key(record)] = {
                    "us": times,
                    "launches": list(map(dict, record.get("launches", ()))),
                }
            except (ValueError, KeyError, TypeError):
                if line.strip() and line.endswith("\n"):  # an interrupted run may end in half a line
                    raise InputError(f"{path}:{number}: not a record of samples") from None
        keys = (row_key(row) for row in self.rows if row["status"] == "ok")
        return {key: found[key] for key in keys if key in found}


RunLike: TypeAlias = "Run | str | os.PathLike[str] | Frame"
"""A run, its folder, or any of the rows that `run` returned."""


def rows_frame(rows: Iterable[Row], **attrs: Any) -> Frame:
    floats = {name: "float64" for name, kind in COLUMNS.items() if kind is float}
    return to_frame(rows, COLUMNS, **attrs).astype({**floats, "samples": "Int64", "copies": "Int64"})


def is_run(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(Path(path) / MANIFEST)


def load_run(path: RunLike) -> Run:
    """Load a run from its folder, or from rows that came out of one. A `Run` is returned as it is.

    The half-written last row of an interrupted run is left out.
    """
    if isinstance(path, Run):
        return path
    if not isinstance(path, str | os.PathLike):
        return _run_of_frame(path)
    folder = Path(path)
    if folder.name in (MANIFEST, RESULTS):
        folder = folder.parent
    if not is_run(folder):
        raise InputError(f"{folder} is not a run folder: it has no {MANIFEST}")
    manifest = load_manifest(folder)
    run = Run(folder, manifest, _load_rows(folder / RESULTS, manifest))
    if manifest.get("finished") and (missing := missing_rows(run)):
        warnings.warn(
            f"{folder / RESULTS} lacks {missing} of the rows that were measured, and no figure includes "
            "them; --resume measures them again",
            RuntimeWarning,
            stacklevel=2,
        )
    return run


def _run_of_frame(frame: Frame) -> Run:
    """The frame chooses the rows. Their figures and samples come from the folder, so it must still agree."""
    attrs = getattr(frame, "attrs", {})
    if "path" not in attrs:
        raise InputError(
            f"this {type(frame).__name__} names no run folder; give a Run, a folder, or rows of one run"
        )
    if lacking := [name for name in ("case", "provider", "pins") if name not in frame]:
        raise InputError(f"these rows lack the column {lacking[0]}, so they cannot be found in their run")
    if frame.empty:
        raise InputError(f"no row of {attrs['path']} is left in this DataFrame")
    given = frame.astype(object).where(frame.notna(), None).to_dict("records")
    folders = attrs.get("paths", [attrs["path"]])
    for run in map(load_run, folders):
        stored = {row_key(row): row for row in run.rows}
        if all(_is_stored(row, stored.get(row_key(row))) for row in given):
            return _with_only(run, set(map(row_key, given)))
    raise InputError(
        f"these rows are not all as {' or '.join(folders)} has them; "
        "rows may be left out, but not edited or taken from several runs"
    )


def _is_stored(row: dict[Any, Any], stored: Row | None) -> bool:
    compared = row.keys() & {"device", "status", "latency_us"}
    return stored is not None and all(row[name] == stored[name] for name in compared)


def _with_only(run: Run, keys: set[RowKey]) -> Run:
    if len(keys) == len(run.rows):
        return run
    names = {provider for _, provider, _ in keys}
    providers = [provider for provider in run.manifest["providers"] if provider["name"] in names]
    rows = [row for row in run.rows if row_key(row) in keys]
    return Run(run.path, run.manifest | {"providers": providers}, rows, partial=True)


def _load_rows(path: Path, manifest: dict[str, Any]) -> list[Row]:
    data = read_bytes(path)
    if not manifest.get("finished") and not data.endswith(b"\n"):
        # Either the run was killed in mid-row, or an editor dropped the last newline.
        with contextlib.suppress(InputError):
            return _parse_rows(data, path, manifest)
        data = data[: data.rfind(b"\n") + 1]
    return _parse_rows(data, path, manifest)


def _parse_rows(data: bytes, path: Path, manifest: dict[str, Any]) -> list[Row]:
    text, providers = decode(data, path), [provider["name"] for provider in manifest["providers"]]
    try:
        return parse_csv(text, providers, manifest["suite"]["cases"])
    except ValueError as error:
        raise InputError(f"{path}:{error}") from None


def missing_rows(run: Run) -> int:
    """How many of the rows that run.json calls for are not in results.csv."""
    cases, names = run.manifest["suite"]["cases"], [p["name"].lower() for p in run.manifest["providers"]]
    listed = [[name.lower() for name in case["providers"] or names] for case in cases]
    found = Counter((row["case"], row["provider"].lower()) for row in run.rows)
    if any(name not in listed[index] for index, name in found):  # --providers replaced the suite's
        listed = [names] * len(cases)
    shard, missing = run.manifest.get("shard"), 0
    for index in Shard(*shard).select(list(map(Case.from_dict, cases))) if shard else range(len(cases)):
        pins = {name.lower(): set(map(format_config, pins)) for name, pins in cases[index]["configs"].items()}
        for name in set(names).intersection(listed[index]):
            missing += max(0, len(pins.get(name, [""])) - found[index, name])
    return missing
