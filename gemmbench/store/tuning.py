"""The tuning file: one JSON line for each winner, fit, or problem that was timed for a fit.

It only grows, and a key's last line holds."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gemmbench.core.device import Device
from gemmbench.core.errors import GemmbenchError
from gemmbench.core.files import append, cache_folder, head, not_ours
from gemmbench.core.problem import Problem
from gemmbench.core.provider import Coefficients, Config, Timing, parse_config

TUNING_FORMAT = 1
_OF_A_FIT = ("device", "provider", "version", "source")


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
        self.timings: dict[TuningKey, list[Timing]] = {}
        self.cards: dict[str, Device] = {}
        """By name, those that the timings are from."""
        self._fits: dict[tuple[str, ...], Coefficients] = {}
        try:
            lines = path.read_bytes().splitlines() if os.path.lexists(path) else []
        except OSError as error:
            warn(f"{path}: {error.strerror}; no tuned configs are used")
            return
        faults = []
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    self._take(json.loads(line))
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
                faults.append(f"{path}:{number}: {'lacks ' * isinstance(error, KeyError)}{error}")
        if faults:
            warn(f"{faults[0]}; {len(faults)} unreadable of {len(lines)} tuning entries are ignored")

    def _take(self, record: dict[str, Any]) -> None:
        if record["format_version"] != TUNING_FORMAT:
            raise ValueError(f"tuning format {record['format_version']} needs a newer gemmbench")
        names = tuple(str(record[name]) for name in _OF_A_FIT)
        if "coefficients" in record:
            self._fits[names] = {kernel: _positive(terms) for kernel, terms in record["coefficients"].items()}
            return
        key = TuningKey._make([*names, Problem.from_dict(record["problem"])])
        if "timings" in record:
            times, self.cards[key.device] = _positive(record["timings"]), Device(**record["card"])
            self.timings[key] = [Timing(key.problem, parse_config(text), us) for text, us in times.items()]
            return
        values = [*record["config"].values(), *record.get("table_entry", {}).values()]
        if not all(isinstance(value, bool | int | float | str) for value in values):
            raise ValueError("a config holds more than plain values")
        self.winners[key], self.records[key] = record["config"], record

    def timings_of(self, provider: str) -> list[Timing]:
        """From every card and revision."""
        return [timing for key, found in self.timings.items() if key.provider == provider for timing in found]

    def fit_for(self, key: TuningKey) -> Coefficients | None:
        return self._fits.get(tuple(getattr(key, name) for name in _OF_A_FIT))

    @cached_property
    def of_any_source(self) -> dict[TuningKey, Config]:
        """By keys with an empty source: the winner of the revision that was tuned last."""
        return {key._replace(source=""): config for key, config in self.winners.items()}

    def add(self, key: TuningKey, config: Config, **evidence: Any) -> None:
        self._append(key, problem=key.problem.to_dict(), config=dict(config), **evidence)

    def add_timings(self, key: TuningKey, times: Mapping[str, float], card: Device) -> None:
        """`times` are by the text of each config."""
        rounded = {config: round(us, 3) for config, us in times.items()}
        self._append(key, problem=key.problem.to_dict(), timings=rounded, card=asdict(card) | {"uuid": ""})

    def add_fit(self, key: TuningKey, coefficients: Coefficients) -> None:
        self._append(key, coefficients=coefficients)

    def _append(self, key: TuningKey, **contents: Any) -> None:
        check_tuning_file(self.path)
        record = {
            "format_version": TUNING_FORMAT,
            **{name: getattr(key, name) for name in _OF_A_FIT},
            **contents,
            "date": datetime.now(UTC).date().isoformat(),
        }
        self._take(record)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            append(self.path, json.dumps(record).encode() + b"\n")
        except OSError as error:
            raise GemmbenchError(
                f"cannot write {self.path}: {error.strerror}; choose another with --tuning"
            ) from None


def _positive(numbers: Mapping[str, float]) -> Mapping[str, float]:
    if not all(isinstance(number, int | float) and 0 < number < math.inf for number in numbers.values()):
        raise ValueError("a time or a coefficient is not a positive number")
    return numbers
