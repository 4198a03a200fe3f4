"""A static site over a history of runs: a front page, one page for each history, and status.json."""

import itertools
import json
import math
import os
import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

from gemmbench.analysis.conditions import differences
from gemmbench.analysis.naming import problem_text, provider_text, row_id
from gemmbench.core.files import head, is_page, not_ours, remove, write_atomically
from gemmbench.history.open_problems import STATES, Judgement, by_urgency, newest_accepted, overall
from gemmbench.history.review import Review
from gemmbench.history.runs import History, Series
from gemmbench.history.stretch import Step
from gemmbench.render import status
from gemmbench.render.status import Site, accepted_entry, open_entry
from gemmbench.render.templating import check_replaceable, filter_columns, write_page
from gemmbench.render.wording import date_text


def check_site(out: Path) -> None:
    check_replaceable(out / "index.html")
    path = out / "status.json"
    if os.path.lexists(path) and not re.match(r'\s*\{\s*"generator":\s*"gemmbench"', head(path)):
        raise not_ours(path, "status file")


def write_site(review: Review, out: Path) -> Site:
    check_site(out)
    cards = [_write_history(review, history, judgements, out) for history, judgements in review.judged]
    cards.sort(key=lambda card: (STATES.index(card["state"]), card["device"], card["title"]))
    opened, accepted = ([found for card in cards for found in card[key]] for key in ("open", "accepted"))
    # A site gets published, so it names runs from the history's folder on.
    named = [reason.replace(f"{review.root}/", "") for reason in review.damaged]
    # The earlier front page is the record of which pages are ours; a copy under another name is not in it.
    earlier = set(re.findall(r'href="([\w.+-]+\.html)', head(out / "index.html", -1)))
    index = write_page(
        out / "index.html", "index.html", title="gemmbench", cards=cards, damaged=named, review=review
    )
    facts = {"state": review.state, "open": opened, "accepted": accepted, "skipped": named}
    write_atomically({out / "status.json": json.dumps({"generator": "gemmbench", **facts}, indent=1) + "\n"})
    for name in earlier - {index.name, *(card["page"] for card in cards)}:
        if is_page(out / name):
            remove(out / name)
    runs = {run.path for history in review.histories for run in history.runs if run.readable}
    return Site(index, len(runs), review.damaged, opened, review.state, review.headline, accepted)


def _write_history(
    review: Review, history: History, judgements: Mapping[Hashable, Judgement], out: Path
) -> dict[str, Any]:
    """Write its page, and return what the front page shows of it."""
    state, headline = overall([(history, judgements)])
    problems = by_urgency(judgements.values())
    opened = [open_entry(review, problem) for problem in problems]
    accepted = [accepted_entry(review, found) for found in newest_accepted(judgements.values())]
    card = {
        "page": status.page_name(history),
        "title": status.history_title(history, review.histories),
        "device": history.method["device"],
        "runs": history.runs,
        "baseline": None if history.baseline is None else history.runs[history.baseline],
        "threshold": review.threshold,
        "state": state,
        "headline": headline,
        "open": opened,
        "accepted": accepted,
        "lines": status.lines(opened),
        "accepted_lines": status.lines(accepted),
        "new_methods": [
            (new.started, "; ".join(map(str, differences(old.timing, new.timing))))
            for old, new in itertools.pairwise(history.runs)
            if old.timing != new.timing
        ],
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
        "rows": [_describe(review, history, series, judgements[key]) for key, series in ordered],
    }
    write_page(out / status.page_name(history), "history.html", title=card["title"], card=card, data=data)
    return card


def _describe(review: Review, history: History, series: Series, judgement: Judgement) -> dict[str, Any]:
    readings = [series.readings.get(run) for run in range(len(history.runs))]
    problem, latest, level = judgement.problem, readings[-1], judgement.level_us
    opened = [open_entry(review, problem)] if problem else []
    accepted = [accepted_entry(review, found) for found in newest_accepted([judgement])]
    standing = {found["id"]: found["command"] for found in accepted}
    columns = {"line": list(map(status.line_id, opened + accepted)), "accepted": bool(accepted)}
    return {
        "id": row_id(series.row),
        "columns": filter_columns(series.row) | columns,
        "problem": problem_text(series.row),
        "provider": provider_text(series.row),
        "status": latest.status if latest else "absent",
        "verdict": judgement.verdict,
        "since": problem and problem.start,
        "reason": problem.reason if problem else latest.reason if latest else "",
        "changed": "; ".join(problem.changed) if problem and not problem.steps else "",
        "command": opened[0]["command"] if opened else "",
        "config": latest.config if latest else "",
        "kernels": latest.kernels if latest else "",
        "level": level,
        "latest": (latest and latest.us) or None,
        "change": latest.us / level - 1 if latest and latest.us and level else None,
        "times": [_rounded(reading.us) if reading and reading.us else None for reading in readings],
        "disturbed": [run for run, reading in series.readings.items() if reading.disturbance and reading.us],
        "fit": [
            [(run, _rounded(math.exp(y))) for run, y in piece]
            for fit in judgement.fits
            for piece in fit.pieces
        ],
        "steps": [_mark(history, series, step) for step in judgement.steps],
        "accepted": [
            {"at": run, "kind": record.kind, "note": record.note, "undo": standing.get(record.id, "")}
            for run, records in series.accepted.items()
            for record in records
        ],
    }


def _mark(history: History, series: Series, step: Step) -> dict[str, Any]:
    found = status.step_entry(history, series, step)
    shown = {key: found[key] for key in ("kind", "change", "confirmed")}
    return shown | {"at": step.first, "text": status.step_text(found)}


def _rounded(time: float) -> float:
    return float(f"{time:.4g}")
