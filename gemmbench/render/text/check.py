"""The verdicts of `check` for a terminal."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from gemmbench.analysis.naming import count_text, problem_text
from gemmbench.core.problem import Problem
from gemmbench.render.text.terminal import print_compiler_output, say
from gemmbench.store.table import FAILURES

if TYPE_CHECKING:
    import pandas as pd

_MOST_KINDS, _MOST_NAMED, _MOST_LOG_LINES = 6, 4, 20
_FEWEST_OF_EACH = 2
_BAD_ACCESS = re.compile(r"illegal (memory|address)|misaligned address|Segmentation fault|Bus error")
_HARNESS = "|".join(map(re.escape, [f"{Path(__file__).parents[2]}/", contextlib.__file__, "<frozen "]))
_NOT_THE_USERS = re.compile(rf'^  File "(?:{_HARNESS}).*\n(?:    .*\n)*|^Extension modules: .*', re.M)


def print_check(console: Console, verdicts: "pd.DataFrame") -> None:
    rows, facts = verdicts.to_dict("records"), verdicts.attrs
    provider, failed = facts["provider"], [row for row in rows if row["status"] in FAILURES]
    if provider["status"] != "ok":
        say(console, f"{provider['name']} {provider['status']}: {provider['reason']}", "red")
        print_compiler_output(console, [provider])
        return
    tally = ", ".join(
        f"{count} {status}" for status, count in Counter(r["status"] for r in rows).most_common()
    )
    say(console, f"{provider['name']} on {facts['device']}: {tally}", f"bold {'red' if failed else 'green'}")
    _print_failures(console, failed)
    right = [row for row in rows if row["status"] == "ok"]
    if trait := _separating_trait(*([Problem.from_dict(row) for row in part] for part in (failed, right))):
        say(console, f"\nEvery failed problem has {trait}, and no right one has.", "bold")
    remarks = Counter(f"Declined: {row['reason']}" for row in rows if row["status"] == "unsupported")
    remarks += Counter(f"Note: {row['note']}" for row in right if row["note"])
    remarks += Counter("Right, but less accurate than one rounding" for row in right if row["flags"])
    if failed and remarks:
        say(console)
    for remark, count in remarks.most_common(_MOST_KINDS):
        say(console, f"{remark} ({count_text(count, 'problem')})", "dim")
    if len(remarks) > _MOST_KINDS:
        say(console, f"... and {len(remarks) - _MOST_KINDS} more remarks", "dim")
    if any(row["status"] in ("error", "crashed") for row in failed) and facts["log"].strip():
        say(console, "\nThe end of the worker's log", "bold")
        last_error = "".join(facts["log"].rpartition("Traceback (most recent call last):")[1:])
        say(console, "\n".join(_NOT_THE_USERS.sub("", last_error).strip().splitlines()[-_MOST_LOG_LINES:]))
    if sanitized := facts["sanitizer"]:
        verdict, colour = ("found nothing", "green") if sanitized.clean else ("failed", "red")
        say(console, f"\ncompute-sanitizer's {sanitized.tool} {verdict}", f"bold {colour}")
        say(console, sanitized.output)


def _print_failures(console: Console, failed: Sequence[dict[Any, Any]]) -> None:
    """Rows whose words differ only in their figures are one kind, of which the first is shown in full."""
    kinds: dict[str, list[dict[Any, Any]]] = {}
    for row in failed:
        words = " ".join([row["status"], *(row["findings"][:1] or [row["reason"]])])
        kinds.setdefault(re.sub(r"-?\d[\d,.e+-]*((,| or)? \d+,?)*", "", words), []).append(row)
    for first, *others in list(kinds.values())[:_MOST_KINDS]:
        say(console, f"\n{first['status']}: {_name(first)}", "bold")
        lines = [
            first["reason"],
            *([f"Where: {first['where']}."] if first["where"] else []),
            *first["findings"],
        ]
        if first["status"] == "crashed" and _BAD_ACCESS.search(first["reason"]):
            lines.append("A load or store may lack its mask. On a GPU, --sanitizer memcheck names the line.")
        if others:
            more = f", and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
            lines.append(f"Likewise: {', '.join(map(_name, others[:_MOST_NAMED]))}{more}.")
        for line in lines:
            say(console, f"  {line}")
    if hidden := sum(map(len, list(kinds.values())[_MOST_KINDS:])):
        say(console, f"\n... and {hidden} more; narrow the suite with --filter")


def _name(row: dict[Any, Any]) -> str:
    return problem_text(row) + (f" [{row['config']}]" if row["config"] else "")


def _separating_trait(failed: Sequence[Problem], right: Sequence[Problem]) -> str | None:
    if min(len(failed), len(right)) < _FEWEST_OF_EACH:
        return None

    def separates(has: Callable[..., object], *values: object) -> bool:
        return all(has(p, *values) for p in failed) and not any(has(p, *values) for p in right)

    if separates(lambda problem: problem.dtype == failed[0].dtype):
        return f"the dtype {failed[0].dtype}"
    for side, (name, layout) in enumerate(zip("AB", failed[0].layout, strict=True)):
        if separates(lambda problem, side, layout: problem.layout[side] == layout, side, layout):
            return f"a {'row' if layout == 'n' else 'column'}-major {name}"
    for sides, named in {"k": "a K", "m": "an M", "n": "an N", "mn": "an M or N"}.items():
        if tiles := [2**power for power in range(1, 9) if separates(_has_partial_tile, sides, 2**power)]:
            size = f"the tile (any from {tiles[0]} to {tiles[-1]})" if tiles[1:] else tiles[0]
            return f"{named} that is not a multiple of {size}"
    return None


def _has_partial_tile(problem: Problem, sides: str, tile: int) -> bool:
    return any(getattr(problem, side) % tile for side in sides)
