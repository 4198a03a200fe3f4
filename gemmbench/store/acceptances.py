"""accepted.jsonl: the problems that someone accepted as they stood in a run, kept in that run's folder."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from gemmbench.core.errors import GemmbenchError, InputError
from gemmbench.core.files import append, decode, head, not_ours, read_bytes, write_atomically
from gemmbench.core.problem import Problem

ACCEPTED = "accepted.jsonl"


def short_id(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:10]


class Acceptance(BaseModel):
    format_version: Literal[1] = 1
    run_started: str
    """Tells the run from one that later replaces it in the same folder."""
    accepted: str
    id: str = ""
    """That of the open problem. A record without one gets one from its contents."""
    kind: str
    note: str
    suite: str
    label: str
    problem: dict[str, Any]
    provider: str
    pins: str

    def model_post_init(self, context: Any) -> None:
        self.id = self.id or short_id(self.model_dump())

    def row(self) -> dict[str, Any]:
        """The columns that name the row. A field that is newer than the record has its default."""
        names = self.model_dump(include={"suite", "label", "provider", "pins"})
        return names | Problem.from_dict(self.problem).to_dict()


def _records(path: Path) -> list[tuple[str, Acceptance]]:
    """Each line, and what it says."""
    lines, found = decode(read_bytes(path), path).splitlines() if os.path.lexists(path) else [], []
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                acceptance = Acceptance.model_validate_json(line)
                acceptance.row()
            except (ValueError, KeyError, TypeError):
                raise InputError(f"{path}:{number}: not a record of an accepted problem") from None
            found.append((line, acceptance))
    return found


def load_acceptances(folder: Path, run_started: str) -> list[Acceptance]:
    return [found for _, found in _records(folder / ACCEPTED) if found.run_started == run_started]


def remove_acceptances(unwanted: Mapping[Path, Sequence[Acceptance]]) -> None:
    """By run folder. The other lines stay as they are."""
    texts = {
        folder / ACCEPTED: "".join(
            f"{line}\n" for line, found in _records(folder / ACCEPTED) if found not in ours
        )
        for folder, ours in unwanted.items()
    }
    write_atomically(texts)


def add_acceptances(new: Mapping[Path, Sequence[Acceptance]]) -> None:
    """By run folder. None is added until all the files are found sound."""
    for path in (folder / ACCEPTED for folder in new):
        if (start := head(path)).strip() and '"run_started"' not in start:
            raise not_ours(path, "list of accepted problems", "folder")
        _records(path)  # lines that are added to a damaged file would never be read
    for folder, acceptances in new.items():
        text = "".join(json.dumps(acceptance.model_dump()) + "\n" for acceptance in acceptances)
        try:
            append(folder / ACCEPTED, text.encode())
        except OSError as error:
            raise GemmbenchError(f"cannot write {folder / ACCEPTED}: {error.strerror}") from None
