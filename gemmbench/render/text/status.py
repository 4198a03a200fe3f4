"""Open problems for a terminal."""

import itertools
from collections.abc import Sequence

from rich.console import Console

from gemmbench.render.status import Entry, lines
from gemmbench.render.text.terminal import say

_COLOURS = {"regressed": "red", "uncompared": "yellow", "fine": "green"}
_MOST_LINES = 40


def print_status(
    console: Console, state: str, headline: str, entries: Sequence[Entry], commands: bool = True
) -> None:
    say(console, headline, f"bold {_COLOURS.get(state, '')}")
    listed = lines(entries)
    for title, group in itertools.groupby(listed[:_MOST_LINES], key=lambda line: line.history):
        say(console, title, "bold")
        for line in group:
            what = f"{line.kind} {line.change}".strip()
            say(console, f"  {line.problem}, {line.provider}: {what} since {line.since}; {line.reason}")
            if line.changed and not line.steps:
                say(console, f"    changed then: {line.changed}", "dim")
            for step in line.steps:
                say(console, f"    {step}", "dim")
            if commands and line.command:
                say(console, f"    {line.command}", "dim")
    if len(listed) > _MOST_LINES:
        say(console, f"... and {len(listed) - _MOST_LINES} more")
