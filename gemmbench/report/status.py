"""Open problems as plain data, for status.json and for everything that words them."""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from gemmbench.files import head, not_ours
from gemmbench.report.history import History
from gemmbench.report.open_problems import OpenProblem
from gemmbench.report.wording import date_text, problem_text, provider_text, row_id

Entry = dict[str, Any]
_MARK = {"generator": "gemmbench"}


def page_name(history: History) -> str:
    title = f"{history.suite} on {history.method['device']}"
    mark = hashlib.sha256(repr((history.suite, history.method)).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^a-z0-9]+', '-', title.lower()).strip('-')[:80]}-{mark}.html"


def history_title(history: History, histories: Sequence[History]) -> str:
    """With the settings that tell it from the other histories of its suite and device."""
    method = history.method
    twins = [
        h.method for h in histories if (h.suite, h.method["device"]) == (history.suite, method["device"])
    ]
    apart = [f"{name} {value}" for name, value in method.items() if any(t[name] != value for t in twins)]
    return f"{history.suite} on {method['device']}" + (f" ({', '.join(apart)})" if apart else "")


def entry(problem: OpenProblem, title: str) -> Entry:
    history, row = problem.history, problem.series.row
    return {
        "problem": problem_text(row),
        "provider": provider_text(row),
        "kind": problem.kind,
        "since": history.runs[problem.start].started,
        "change": None if problem.change is None else round(problem.change, 4),
        "reason": problem.reason,
        "changed": problem.changed,
        "suite": history.suite,
        "device": history.method["device"],
        "history": title,
        "link": f"{page_name(history)}?row={row_id(row)}",
    }


class Line(NamedTuple):
    """An open problem in words, or several that differ only in their row."""

    kind: str
    problem: str
    provider: str
    change: str
    since: str
    reason: str
    changed: str
    history: str
    link: str


def lines(entries: Sequence[Entry]) -> list[Line]:
    alike: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
    for found in entries:
        alone = found["link"] if found["change"] is not None else ""
        provider = "" if found["kind"] == "uncompared" else found["provider"]
        alike[found["history"], found["kind"], found["since"], found["reason"], provider, alone].append(found)
    return list(map(_line, alike.values()))


def _line(group: Sequence[Entry]) -> Line:
    first, providers = group[0], list(dict.fromkeys(found["provider"] for found in group))
    problem, link = first["problem"], first["link"]
    if len(group) > 1:
        names = ",".join(dict.fromkeys(provider.partition(" ")[0] for provider in providers))
        problem = f"{len(group)} rows"
        link = (
            link.partition("?")[0] + "?" + urlencode({"filter": f"verdict={first['kind']} provider={names}"})
        )
    return Line(
        first["kind"],
        problem,
        ", ".join(providers),
        "" if first["change"] is None else f"{first['change']:+.1%}",
        date_text(first["since"]),
        first["reason"],
        "; ".join(first["changed"]),
        first["history"],
        link,
    )


def check_status_file(path: Path) -> None:
    if os.path.lexists(path) and not re.match(r'\s*\{\s*"generator":\s*"gemmbench"', head(path)):
        raise not_ours(path, "status file")


def status_text(status: Mapping[str, Any]) -> str:
    return json.dumps({**_MARK, **status}, indent=1) + "\n"
