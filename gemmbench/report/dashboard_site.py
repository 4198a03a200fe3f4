"""A static site over a history of runs: a front page, and one page for each track."""

import hashlib
import math
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from gemmbench.errors import GemmbenchError, NothingMeasuredError
from gemmbench.report.changes import REGRESSIONS, diff_runs, tally
from gemmbench.report.conditions import differences
from gemmbench.report.history import Series, Track, gather, only_suite
from gemmbench.report.pages import write_page
from gemmbench.report.steps import find_steps
from gemmbench.report.wording import CHANGE_HEADERS, change_cells
from gemmbench.store.reader import load_run


@dataclass(frozen=True)
class Site:
    index: Path
    runs: int
    damaged: list[str]
    """Why each skipped run could not be read."""


def write_site(root: Path, out: Path, threshold: float) -> Site:
    damaged: list[str] = []
    tracks = gather(root, damaged)
    if not tracks:
        raise NothingMeasuredError("\n".join([f"no readable run with rows under {root}", *damaged]))
    summaries = [_write_track(track, out, threshold, damaged) for track in tracks]
    summaries.sort(
        key=lambda summary: (not summary["regressions"], summary["method"]["device"], summary["suite"])
    )
    # A site gets published, so it names runs from the history's folder on.
    named = [reason.replace(f"{root}/", "") for reason in damaged]
    index = write_page(
        out / "index.html",
        "index.html",
        title="gemmbench",
        tracks=summaries,
        damaged=named,
        headers=CHANGE_HEADERS,
    )
    return Site(index, len({night.path for track in tracks for night in track.nights}), damaged)


def _write_track(track: Track, out: Path, threshold: float, damaged: list[str]) -> dict[str, Any]:
    @cache
    def causes(before: int, after: int, provider: str) -> str:
        changed = differences(track.nights[before].conditions, track.nights[after].conditions)
        return "; ".join(str(change) for change in changed if change.can_affect(provider))

    def describe(series: Series) -> dict[str, Any]:
        known = [index for index, time in enumerate(series.times) if not math.isnan(time)]
        steps = [
            {
                "at": known[at],
                "change": round(change, 4),
                "confirmed": confirmed,
                "cause": causes(known[at - 1], known[at], series.provider),
            }
            for at, change, confirmed in find_steps([series.times[index] for index in known], threshold / 100)
        ]
        return {
            "problem": series.problem,
            "provider": series.title,
            "status": series.status if series.last_seen == len(track.nights) - 1 else "absent",
            "times": [None if math.isnan(time) else float(f"{time:.4g}") for time in series.times],
            "steps": steps,
        }

    title = f"{track.suite} on {track.method['device']}"
    mark = hashlib.sha256(repr((track.suite, track.method)).encode()).hexdigest()[:8]
    rows = [describe(series) for series in track.series.values()]
    rows = [
        row
        for row in rows
        if any(row["times"]) or row["status"] not in ("unsupported", "unavailable", "absent")
    ]
    summary = {
        "page": f"{re.sub(r'[^a-z0-9]+', '-', title.lower()).strip('-')[:80]}-{mark}.html",
        "title": title,
        "suite": track.suite,
        "method": track.method,
        "latest": track.nights[-1],
        "runs": len(track.nights),
        "failing": sum(row["status"] not in ("ok", "unsupported", "unavailable", "absent") for row in rows),
        "slower": sum(
            math.prod(1 + step["change"] for step in row["steps"]) > 1 + threshold / 100 for row in rows
        ),
        **_latest_change(track, threshold, damaged),
    }
    nights = [
        {"date": night.started[:16].replace("T", " "), "commit": night.conditions.get("commit", "")}
        for night in track.nights
    ]
    write_page(
        out / summary["page"],
        "track.html",
        title=title,
        track=summary,
        headers=CHANGE_HEADERS,
        data={"nights": nights, "rows": rows},
    )
    return summary


def _latest_change(track: Track, threshold: float, damaged: list[str]) -> dict[str, Any]:
    """The latest run against the last one before it that finished."""
    nothing: dict[str, Any] = {"regressions": [], "differences": []}
    earlier = [night for night in track.nights[:-1] if night.finished]
    if not earlier:
        return {**nothing, "verdicts": "no earlier run to compare with"}
    try:
        old, new = (
            only_suite(load_run(night.path), track.suite) for night in (earlier[-1], track.nights[-1])
        )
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
