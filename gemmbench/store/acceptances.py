"""accepted.jsonl: the problems that someone accepted as they stood in a run, kept in that run's folder."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from gemmbench.errors import GemmbenchError, InputError
from gemmbench.files import append, decode, head, not_ours, read_bytes
from gemmbench.problem import Problem

ACCEPTED = "accepted.jsonl"


class Acceptance(BaseModel):
    format_version: Literal[1] = 1
    run_started: str
    """Tells the run from one that later replaces it in the same folder."""
    accepted: str
    kind: str
    note: str
    suite: str
    label: str
    problem: dict[str, Any]
    provider: str
    pins: str

    def row(self) -> dict[str, Any]:
        """The columns that name the row. A field that is newer than the record has its default."""
        names = self.model_dump(include={"suite", "label", "provider", "pins"})
        return names | Problem.from_dict(self.problem).to_dict()


def load_acceptances(folder: Path, run_started: str) -> list[Acceptance]:
    path, found = folder / ACCEPTED, []
    lines = decode(read_bytes(path), path).splitlines() if os.path.lexists(path) else []
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                found.append(Acceptance.model_validate_json(line))
                found[-1].row()
            except (ValueError, KeyError, TypeError):
                raise InputError(f"{path}:{number}: not a record of an accepted problem") from None
    return [acceptance for acceptance in found if acceptance.run_started == run_started]


def check_acceptances(folder: Path) -> None:
    path = folder / ACCEPTED
    if os.path.lexists(path) and (start := head(path)).strip() and '"run_started"' not in start:
        raise not_ours(path, "list of accepted problems", "folder")


def add_acceptances(folder: Path, acceptances: Iterable[Acceptance]) -> None:
    text = "".join(json.dumps(acceptance.model_dump()) + "\n" for acceptance in acceptances)
    try:
        append(folder / ACCEPTED, text.encode())
    except OSError as error:
        raise GemmbenchError(f"cannot write {folder / ACCEPTED}: {error.strerror}") from None
