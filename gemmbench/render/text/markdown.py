"""Markdown for a pull request or a job summary."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from gemmbench.analysis.comparison import Comparison
from gemmbench.analysis.conditions import method_text
from gemmbench.analysis.naming import problem_text, provider_text, time_text
from gemmbench.analysis.winners import case_results
from gemmbench.render.comparison_text import MEAN_HEADERS, side_by_side
from gemmbench.render.status import lines
from gemmbench.render.wording import CHANGE_HEADERS, change_cells, change_summary, flag_lines, winners_text
from gemmbench.store.reader import Run
from gemmbench.store.table import FAILURES

if TYPE_CHECKING:
    from gemmbench.analysis.diff import Diff
    from gemmbench.render.html.dashboard_site import Site

_MOST_ROWS = 150  # keeps a diff within the size of a GitHub comment
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def escape(text: str) -> str:
    """An underscore inside a word, as in fp8_block, is no markup and stays as it is."""
    text = re.sub(
        r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", " ".join(text.split())
    )
    return re.sub("[&<>]", lambda found: _ENTITIES[found[0]], text)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], right: range = range(0)) -> str:
    rule = "| " + " | ".join("--:" if index in right else "---" for index in range(len(headers))) + " |"
    head, *body = ("| " + " | ".join(map(escape, row)) + " |" for row in [headers, *rows])
    return "\n".join([head, rule, *body])


def status_markdown(site: "Site") -> str:
    blocks = [f"## gemmbench: {site.headline}"]
    listed, accepted = lines(site.open), lines(site.accepted)
    headers = ["kind", "problem", "provider", "change", "since", "reason"]
    for title, group in itertools.groupby(listed[:_MOST_ROWS], key=lambda line: line.history):
        rows = ([*line[:6], ". ".join(line.steps) or line.changed, line.command] for line in group)
        blocks += [
            f"### {escape(title)}",
            table([*headers, "what changed then", "to accept"], rows, range(3, 4)),
        ]
    if accepted:
        rows = ([*line[:6], line.note] for line in accepted[:_MOST_ROWS])
        blocks += ["### Accepted", table([*headers, "note"], rows, range(3, 4))]
    more = sum(len(shown[_MOST_ROWS:]) for shown in (listed, accepted))
    blocks += [f"And {more} more, in status.json."] * bool(more)
    return "\n\n".join(blocks) + "\n"


def changes_markdown(diff: "Diff", everything: bool = False, heading: str = "") -> str:
    headline, facts = change_summary(diff)
    blocks = [f"### {escape(heading or headline)}", "Compared " + escape(" ".join(facts))]
    if rows := change_cells(diff, everything):
        blocks.append(table(CHANGE_HEADERS, rows if everything else rows[:_MOST_ROWS], right=range(3, 6)))
        blocks += [f"And {len(rows) - _MOST_ROWS} more rows."] * (len(rows) > _MOST_ROWS and not everything)
    if diff.differences:
        blocks.append(table(["what differs", "old", "new"], diff.differences))
    return "\n\n".join(blocks) + "\n"


def comparison_markdown(comparison: Comparison, verdict: str = "") -> str:
    view = side_by_side(comparison)
    blocks = [f"### {escape(view.title)}", *([f"**{escape(verdict)}**"] if verdict else [])]
    blocks += [*map(escape, view.lines), "Geometric means, on the problems that both ran:"]
    blocks.append(table(MEAN_HEADERS, view.means, right=range(2, len(MEAN_HEADERS))))
    if view.rows:
        blocks.append(table(view.headers, view.rows[:_MOST_ROWS], right=range(1, len(view.headers))))
        blocks += [f"And {len(view.rows) - _MOST_ROWS} more rows."] * (len(view.rows) > _MOST_ROWS)
    blocks += [escape(f"* {line}") for line in flag_lines(view.flags)]
    return "\n\n".join([*blocks, *map(escape, view.left_out[:_MOST_ROWS])]) + "\n"


def run_markdown(run: Run) -> str:
    names = list(dict.fromkeys(row["provider"] for row in run.rows))
    rows = (
        [
            str(result.case),
            *(_cell(result.rows.get(name)) for name in names),
            "too few samples" if result.verdict == "undecided" else winners_text(result.winners),
        ]
        for result in case_results(run.rows)
    )
    blocks = [
        "### " + escape(f"{run.manifest['suite']['name']} on {run.manifest['device']['name']}"),
        escape(f"Median latency in \u00b5s ({method_text(run.manifest)}), with any flags."),
        table(["problem", *names, "winner"], rows, right=range(1, len(names) + 1)),
        *map(escape, flag_lines(row["flags"] for row in run.rows)),
    ]
    if failed := [row for row in run.rows if row["status"] in FAILURES]:
        listed = ([problem_text(row), provider_text(row), row["status"], row["reason"]] for row in failed)
        blocks.append(table(["problem", "provider", "status", "reason"], listed))
    return "\n\n".join(blocks) + "\n"


def _cell(row: dict | None) -> str:
    if row is None or row["status"] != "ok":
        return row["status"] if row else "-"
    return time_text(row["latency_us"]) + (f" ({row['flags']})" if row["flags"] else "")
