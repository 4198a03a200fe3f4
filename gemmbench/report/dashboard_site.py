"""A static site over a history of runs: a front page, and one page for each history."""

import hashlib
import math
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from gemmbench.errors import GemmbenchError, NothingMeasuredError
from gemmbench.files import head, is_page, remove
from gemmbench.report.change_points import find_change_points
from gemmbench.report.changes import REGRESSIONS, diff_runs, tally
from gemmbench.report.conditions import differences
from gemmbench.report.history import History, Series, gather, only_suite
from gemmbench.report.pages import check_replaceable, write_page
from gemmbench.report.wording import CHANGE_HEADERS, change_cells
from gemmbench.store.reader import load_run


@dataclass(frozen=True)
class Site:
    index: Path
    runs: int
    damaged: list[str]
    """Why each skipped run could not be read."""


def write_site(root: Path, out: Path, threshold: float) -> Site:
    check_replaceable(out / "index.html")
    damaged: list[str] = []
    histories = gather(root, damaged)
    if not histories:
        raise NothingMeasuredError("\n".join([f"no readable run with rows under {root}", *damaged]))
    summaries = [_write_history(history, out, threshold, damaged) for history in histories]
    summaries.sort(
        key=lambda summary: (not summary["regressions"], summary["method"]["device"], summary["suite"])
    )
    # A site gets published, so it names runs from the history's folder on.
    named = [reason.replace(f"{root}/", "") for reason in damaged]
    index = write_page(
        out / "index.html",
        "index.html",
        title="gemmbench",
        histories=summaries,
        damaged=named,
        headers=CHANGE_HEADERS,
    )
    current = {summary["page"] for summary in summaries}
    for page in out.glob("*.html"):
        if page.name not in current and _is_history_page(page):
            remove(page)
    return Site(index, len({run.path for history in histories for run in history.runs}), damaged)


def _is_history_page(path: Path) -> bool:
    """Not a run's report, nor a copy that the user has given a name."""
    return (
        bool(re.search(r"-[0-9a-f]{8}$", path.stem))
        and is_page(path)
        and '<a href="index.html">All GPUs and suites</a>' in head(path, 2**16)
    )


def _write_history(history: History, out: Path, threshold: float, damaged: list[str]) -> dict[str, Any]:
    @cache
    def causes(before: int, after: int, provider: str) -> str:
        changed = differences(history.runs[before].conditions, history.runs[after].conditions)
        return "; ".join(str(change) for change in changed if change.can_affect(provider))

    def describe(series: Series) -> dict[str, Any]:
        known = [index for index, time in enumerate(series.times) if not math.isnan(time)]
        change_points = [
            {
                "at": known[at],
                "change": round(change, 4),
                "confirmed": confirmed,
                "cause": causes(known[at - 1], known[at], series.provider),
            }
            for at, change, confirmed in find_change_points(
                [series.times[index] for index in known], threshold / 100
            )
        ]
        return {
            "problem": series.problem,
            "provider": series.title,
            "status": series.status if series.last_seen == len(history.runs) - 1 else "absent",
            "times": [None if math.isnan(time) else float(f"{time:.4g}") for time in series.times],
            "change_points": change_points,
        }

    title = f"{history.suite} on {history.method['device']}"
    mark = hashlib.sha256(repr((history.suite, history.method)).encode()).hexdigest()[:8]
    rows = [describe(series) for series in history.series.values()]
    rows = [
        row
        for row in rows
        if any(row["times"]) or row["status"] not in ("unsupported", "unavailable", "absent")
    ]
    summary = {
        "page": f"{re.sub(r'[^a-z0-9]+', '-', title.lower()).strip('-')[:80]}-{mark}.html",
        "title": title,
        "suite": history.suite,
        "method": history.method,
        "latest": history.runs[-1],
        "runs": len(history.runs),
        "failing": sum(row["status"] not in ("ok", "unsupported", "unavailable", "absent") for row in rows),
        "slower": sum(
            math.prod(1 + point["change"] for point in row["change_points"]) > 1 + threshold / 100
            for row in rows
        ),
        **_latest_change(history, threshold, damaged),
    }
    runs = [
        {"date": run.started[:16].replace("T", " "), "commit": run.conditions.get("commit", "")}
        for run in history.runs
    ]
    write_page(
        out / summary["page"],
        "history.html",
        title=title,
        history=summary,
        headers=CHANGE_HEADERS,
        data={"runs": runs, "rows": rows},
    )
    return summary


def _latest_change(history: History, threshold: float, damaged: list[str]) -> dict[str, Any]:
    """The latest run against the last one before it that finished."""
    nothing: dict[str, Any] = {"regressions": [], "differences": []}
    earlier = [run for run in history.runs[:-1] if run.finished]
    if not earlier:
        return {**nothing, "verdicts": "no earlier run to compare with"}
    try:
        old, new = (only_suite(load_run(run.path), history.suite) for run in (earlier[-1], history.runs[-1]))
        changes = diff_runs(old, new, threshold)
    except NothingMeasuredError:
        return {**nothing, "verdicts": "no row in common with the run before"}
    except GemmbenchError as error:
        damaged.append(str(error))
        return {**nothing, "verdicts": "the last two runs could not be compared"}
    return {
        "regressions": change_cells(changes[changes["verdict"].isin(REGRESSIONS)]),
        "differences": changes.attrs["differences"],
        "verdicts": tally(changes["verdict"]),
    }
