"""Open problems as plain data, for status.json and for everything that words them."""

import hashlib
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from gemmbench.analysis.conditions import differences
from gemmbench.analysis.naming import problem_text, provider_text, row_id
from gemmbench.history.open_problems import Accepted, OpenProblem, causes, is_confirmed
from gemmbench.history.review import Review
from gemmbench.history.runs import History, Series
from gemmbench.history.stretch import Step
from gemmbench.render.wording import date_text
from gemmbench.store.acceptances import short_id

Entry = dict[str, Any]


@dataclass(frozen=True)
class Site:
    index: Path
    runs: int
    damaged: list[str]
    """Why each skipped run could not be read."""
    open: list[Entry]
    """The open problems, as in status.json."""
    state: str
    headline: str
    accepted: list[Entry]


def page_name(history: History) -> str:
    title = f"{history.suite} on {history.method['device']}"
    mark = hashlib.sha256(repr((history.suite, history.method)).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^a-z0-9]+', '-', title.lower()).strip('-')[:80]}-{mark}.html"


def history_title(history: History, histories: Sequence[History]) -> str:
    """With the settings that tell it from the other histories of its suite and device."""
    ours, device = history.runs[-1].timing, history.method["device"]
    twins = [h.runs[-1].timing for h in histories if (h.suite, h.method["device"]) == (history.suite, device)]
    names = dict.fromkeys(change.name for twin in twins for change in differences(ours, twin))
    apart = [f"{name} {ours.get(name, 'none')}" for name in names]
    return f"{history.suite} on {device}" + (f" ({', '.join(apart)})" if apart else "")


def _public_path(path: Path, placeholder: str) -> str:
    """A site gets published, so it names a folder only from the working directory on."""
    if path.is_absolute() and not path.is_relative_to(Path.cwd()):
        return placeholder
    text = os.path.relpath(path) if path.is_absolute() else str(path)
    return f"./{text}" if text.startswith("-") else text


def step_entry(history: History, series: Series, step: Step) -> Entry:
    return {
        "kind": step.kind,
        "since": history.runs[step.first].started,
        "until": history.runs[step.last].started,
        "change": round(step.change, 4),
        "confirmed": is_confirmed(series, step),
        "changed": causes(history, series, step),
    }


def step_text(step: Entry) -> str:
    since, until, cause = date_text(step["since"]), date_text(step["until"]), "; ".join(step["changed"])
    if step["kind"] == "drift":
        return f"{step['change']:+.1%} drift from {since} to {until}" + f": {cause}" * bool(cause)
    remark = " (a new level)" if step["kind"] == "method" else "" if step["confirmed"] else " (unconfirmed)"
    return f"{step['change']:+.1%} on {since}{remark}: {cause or 'no recorded change'}"


def open_entry(review: Review, problem: OpenProblem) -> Entry:
    command = _accept_command(review, "--id", problem.id) if problem.acceptable else ""
    return _entry(review, problem) | {"id": problem.id, "command": command}


def accepted_entry(review: Review, accepted: Accepted) -> Entry:
    fields = accepted.record.model_dump(include={"id", "kind", "accepted", "note"})
    command = _accept_command(review, "--undo", "--id", accepted.record.id)
    return _entry(review, accepted.problem) | fields | {"command": command}


def _accept_command(review: Review, *flags: str) -> str:
    """It judges the runs as the site does."""
    words = ["gemmbench", "accept", _public_path(review.root, "DIR")]
    words += ["--threshold", str(review.threshold)] * (review.threshold != 3)
    words += ["--baseline", _public_path(review.baseline.path, "BASELINE")] if review.baseline else []
    return shlex.join([*words, *flags])


def _entry(review: Review, problem: OpenProblem) -> Entry:
    history, row = problem.history, problem.series.row
    return {
        "problem": problem_text(row),
        "provider": provider_text(row),
        "kind": problem.kind,
        "since": history.runs[problem.start].started,
        "change": None if problem.change is None else round(problem.change, 4),
        "reason": problem.reason,
        "changed": problem.changed,
        "steps": [step_entry(history, problem.series, step) for step in problem.steps],
        "suite": history.suite,
        "device": history.method["device"],
        "history": history_title(history, review.histories),
        "link": f"{page_name(history)}?row={row_id(row)}",
    }


def line_id(found: Entry) -> str:
    """The same for the entries that share a line."""
    alone = found["link"] if found["change"] is not None else ""
    provider = "" if found["kind"] == "uncompared" else found["provider"]
    shared = (found.get(key) for key in ("history", "kind", "since", "reason", "accepted", "note"))
    return short_id(*shared, provider, alone)


def lines(entries: Sequence[Entry]) -> list[Entry]:
    """The entries in words. Those that differ only in their row share a line."""
    alike: dict[str, list[Entry]] = defaultdict(list)
    for found in entries:
        alike[line_id(found)].append(found)
    return list(map(_line, alike.values()))


def _line(group: Sequence[Entry]) -> Entry:
    first = group[0]
    line = first | {
        "what": first["kind"] + ("" if first["change"] is None else f" {first['change']:+.1%}"),
        "provider": ", ".join(dict.fromkeys(found["provider"] for found in group)),
        "since": date_text(first["since"]),
        "changed": "; ".join(first["changed"]),
        "steps": list(map(step_text, first["steps"])) if len(first["steps"]) > 1 else [],
        "note": first.get("note", ""),
    }
    if len(group) > 1:  # each row has its own command
        link = first["link"].partition("?")[0] + "?" + urlencode({"filter": f"line={line_id(first)}"})
        line |= {"problem": f"{len(group)} rows", "command": "", "link": link}
    return line
