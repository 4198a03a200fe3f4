"""A static site over a history of runs: a front page, one page for each history, and status.json."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gemmbench.errors import NothingMeasuredError
from gemmbench.files import head, is_page, remove, write_atomically
from gemmbench.report.change_points import find_change_points
from gemmbench.report.history import History, Series, gather
from gemmbench.report.open_problems import Judgement, by_urgency, judge_history, overall
from gemmbench.report.pages import check_replaceable, filter_columns, write_page
from gemmbench.report.status import (
    Entry,
    check_status_file,
    entry,
    history_title,
    lines,
    page_name,
    status_text,
)
from gemmbench.report.wording import date_text, problem_text, provider_text, row_id
from gemmbench.store.reader import Run

_STATES = ("regressed", "uncompared", "new", "fine")


@dataclass(frozen=True)
class Site:
    index: Path
    runs: int
    damaged: list[str]
    """Why each skipped run could not be read."""
    open: list[Entry] = field(default_factory=list)
    """The open problems, as in status.json."""
    state: str = "new"
    headline: str = ""


def check_site(out: Path) -> None:
    check_replaceable(out / "index.html")
    check_status_file(out / "status.json")


def read_histories(root: Path, damaged: list[str], baseline: Run | None) -> list[History]:
    if histories := gather(root, damaged, baseline):
        return histories
    raise NothingMeasuredError("\n".join([f"no readable run with rows under {root}", *damaged]))


def write_site(root: Path, out: Path, threshold: float, baseline: Run | None) -> Site:
    check_site(out)
    damaged: list[str] = []
    histories = read_histories(root, damaged, baseline)
    judged = [judge_history(history, threshold / 100) for history in histories]
    cards = [
        _write_history(history, judgements, history_title(history, histories), out, threshold)
        for history, judgements in zip(histories, judged, strict=True)
    ]
    cards.sort(key=lambda card: (_STATES.index(card["state"]), card["device"], card["title"]))
    state, headline = overall([judgement for judgements in judged for judgement in judgements.values()])
    newest = max(cards, key=lambda card: card["runs"][-1].started)
    if state == "fine":  # an older history does not vouch for a run that began a new one
        state, headline = newest["state"], newest["headline"]
    entries = [found for card in cards for found in card["open"]]
    # A site gets published, so it names runs from the history's folder on.
    named = [reason.replace(f"{root}/", "") for reason in damaged]
    # The earlier front page is the record of which pages are ours; a copy under another name is not in it.
    earlier = set(re.findall(r'href="([\w.+-]+\.html)', head(out / "index.html", -1)))
    index = write_page(
        out / "index.html",
        "index.html",
        title="gemmbench",
        cards=cards,
        damaged=named,
        state=state,
        headline=headline,
    )
    write_atomically({out / "status.json": status_text({"state": state, "open": entries, "skipped": named})})
    for name in earlier - {index.name, *(card["page"] for card in cards)}:
        if is_page(out / name):
            remove(out / name)
    runs = {run.path for history in histories for run in history.runs if run.readable}
    return Site(index, len(runs), damaged, entries, state, headline)


def _write_history(
    history: History, judgements: Mapping[Hashable, Judgement], title: str, out: Path, threshold: float
) -> dict[str, Any]:
    """Write its page, and return what the front page shows of it."""
    state, headline = overall(list(judgements.values()))
    problems = by_urgency(judgements.values())
    entries = [entry(problem, title) for problem in problems]
    card = {
        "page": page_name(history),
        "title": title,
        "device": history.method["device"],
        "runs": history.runs,
        "baseline": None if history.baseline is None else history.runs[history.baseline],
        "threshold": threshold,
        "state": state,
        "headline": headline,
        "open": entries,
        "lines": lines(entries),
        "waived": sum(judgement.waived for judgement in judgements.values()),
    }
    urgency = {id(problem.series): place for place, problem in enumerate(problems)}
    ordered = sorted(
        history.series.items(),
        key=lambda item: (urgency.get(id(item[1]), len(urgency)), not item[1].undisturbed),
    )
    data = {
        "runs": [
            {"date": date_text(run.started), "commit": run.conditions.get("commit", "")}
            for run in history.runs
        ],
        "rows": [_describe(history, series, judgements[key], threshold) for key, series in ordered],
    }
    write_page(out / page_name(history), "history.html", title=title, card=card, data=data)
    return card


def _describe(history: History, series: Series, judgement: Judgement, threshold: float) -> dict[str, Any]:
    timed, problem = series.undisturbed, judgement.problem
    readings = [series.readings.get(run) for run in range(len(history.runs))]
    steps = [
        {
            "at": timed[at].run,
            "change": round(change, 4),
            "confirmed": confirmed,
            "cause": "; ".join(history.changed(series, timed[at - 1].run, timed[at].run)),
        }
        for at, change, confirmed in find_change_points([reading.us for reading in timed], threshold / 100)
    ]
    latest = readings[-1]
    if problem:
        verdict = problem.kind
    elif judgement.waived:
        verdict = "accepted"
    else:
        verdict = "fine" if judgement.compared else "new" if judgement.level_us else ""
    return {
        "id": row_id(series.row),
        "columns": filter_columns(series.row),
        "problem": problem_text(series.row),
        "provider": provider_text(series.row),
        "status": latest.status if latest else "absent",
        "verdict": verdict,
        "since": problem and problem.start,
        "reason": problem.reason if problem else latest.reason if latest else "",
        "changed": "; ".join(problem.changed) if problem else "",
        "config": latest.config if latest else "",
        "kernels": latest.kernels if latest else "",
        "level": judgement.level_us,
        "latest": (latest and latest.us) or None,
        "times": [float(f"{reading.us:.4g}") if reading and reading.us else None for reading in readings],
        "disturbed": [reading.run for reading in series.readings.values() if reading.disturbance],
        "steps": steps,
        "accepted": [{"at": run, "note": accepted.note} for run, accepted in series.accepted.items()],
    }
