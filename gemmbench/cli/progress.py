"""Show a run's progress on standard error."""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from gemmbench.core.observer import Observer
from gemmbench.render.blocks import Line
from gemmbench.render.text.terminal import show


class _Bar(Observer):
    def __init__(self, progress: Progress) -> None:
        self.path: Path | None = None
        self._progress = progress
        self._task = progress.add_task("", what="", total=None)

    def folder(self, path: Path) -> None:
        self.path = path

    def phase(self, name: str, steps: int | None) -> None:
        self._progress.reset(self._task, description=name, total=steps, what="")

    def advance(self, what: str = "") -> None:
        self._progress.update(self._task, advance=1, what=what)
        if what and self._progress.disable:  # a log file gets plain lines
            task = self._progress.tasks[0]
            print(f"[{task.completed:.0f}/{task.total:.0f}] {what}", file=sys.stderr)

    def warn(self, message: str) -> None:
        show([Line(f"warning: {message}", "yellow")], self._progress.console)


@contextlib.contextmanager
def progress_bar() -> Iterator[Observer]:
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    what = TextColumn("{task.fields[what]}", markup=False)
    bar = _Bar(
        progress := Progress(*columns, what, console=console, transient=True, disable=not console.is_terminal)
    )
    try:
        with progress:
            yield bar
    except KeyboardInterrupt:
        if bar.path:
            flags = f"--out {shlex.quote(str(bar.path))} --resume"
            show([Line(f"The finished rows are kept; go on with {flags}")], console)
        raise
