"""The tuning file: one JSON line for each winner. It only grows, and a key's last line holds."""

import json
import os
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gemmbench.core.errors import GemmbenchError
from gemmbench.core.files import append, cache_folder, head, not_ours
from gemmbench.core.problem import Problem
from gemmbench.core.provider import Config

TUNING_FORMAT = 1


class TuningKey(NamedTuple):
    """All that a winner depends on."""

    device: str
    provider: str
    version: str
    source: str
    problem: Problem


def default_tuning_file() -> Path:
    return Path(os.environ.get("GEMMBENCH_TUNING") or cache_folder() / "tuning.jsonl")


def check_tuning_file(path: Path) -> None:
    """Winners are added only to a file that is new, empty, or begins with entries, whole or cut short."""
    text = head(path)
    entry = r'^\{(?=.*"format_version")(?=.*"source")(?=.*"problem")|^\{"format_version": 1, "dev'
    if text.strip() and not re.search(entry, text, re.M):
        raise not_ours(path, "tuning file", "--tuning")


class TuningFile:
    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.path = path
        self.winners: dict[TuningKey, Config] = {}
        self.records: dict[TuningKey, dict[str, Any]] = {}
        """Each winner's whole line."""
        try:
            lines = path.read_bytes().splitlines() if os.path.lexists(path) else []
        except OSError as error:
            warn(f"{path}: {error.strerror}; no tuned configs are used")
            return
        faults = []
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    key, config = _parse(record := json.loads(line))
                    self.winners[key], self.records[key] = config, record
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
                faults.append(f"{path}:{number}: {'lacks ' * isinstance(error, KeyError)}{error}")
        if faults:
            warn(f"{faults[0]}; {len(faults)} unreadable of {len(lines)} tuning entries are ignored")

    @cached_property
    def of_any_source(self) -> dict[TuningKey, Config]:
        """By keys with an empty source: the winner of the revision that was tuned last."""
        return {key._replace(source=""): config for key, config in self.winners.items()}

    def add(self, key: TuningKey, config: Config, **evidence: Any) -> None:
        check_tuning_file(self.path)
        self.winners[key] = config
        self.records[key] = record = {
            "format_version": TUNING_FORMAT,
            **key._asdict(),
            "problem": key.problem.to_dict(),
            "config": dict(config),
            **evidence,
            "date": datetime.now(UTC).date().isoformat(),
        }
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            append(self.path, json.dumps(record).encode() + b"\n")
        except OSError as error:
            raise GemmbenchError(
                f"cannot write {self.path}: {error.strerror}; choose another with --tuning"
            ) from None


def _parse(record: dict[str, Any]) -> tuple[TuningKey, Config]:
    if record["format_version"] != TUNING_FORMAT:
        raise ValueError(f"tuning format {record['format_version']} needs a newer gemmbench")
    config = record["config"]
    values = [*config.values(), *record.get("table_entry", {}).values()]
    if not all(isinstance(value, bool | int | float | str) for value in values):
        raise ValueError("a config holds more than plain values")
    names = {name: str(record[name]) for name in ("device", "provider", "version", "source")}
    return TuningKey(**names, problem=Problem.from_dict(record["problem"])), config
