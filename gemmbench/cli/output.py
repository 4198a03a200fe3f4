"""Where a command's result goes, and the exit status that it gives."""

import os
from collections.abc import Iterable
from pathlib import Path

import typer

from gemmbench.core.errors import InputError, NothingMeasuredError
from gemmbench.core.files import write_atomically
from gemmbench.store.table import FAILURES, Row

_STATUSES = {"regressed": 1, "inconclusive": 3, "uncompared": 3}


def exit_for_state(state: str) -> None:
    """That of a diff, a gate or a history."""
    if state in _STATUSES:
        raise typer.Exit(_STATUSES[state])


def exit_for_rows(rows: Iterable[Row], failing: Iterable[str] = FAILURES) -> None:
    statuses = {row["status"] for row in rows}
    if statuses.intersection(failing):
        raise typer.Exit(1)
    if "ok" not in statuses:
        raise NothingMeasuredError("no provider could run any of the problems")


def deliver(text: str, out: Path | None, overwrite: bool) -> None:
    """Print `text`, or write it to a file that is new or may be replaced."""
    if out is None:
        print(text, end="")
        return
    if os.path.lexists(out) and not overwrite:
        raise InputError(f"{out} exists; give --overwrite to replace it")
    write_atomically({out: text})
