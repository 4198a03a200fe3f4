"""Open and accepted problems."""

import itertools
from collections.abc import Iterable, Sequence

from gemmbench.analysis.diff import Diff
from gemmbench.render.blocks import Block, Blocks, Heading, Line, Table
from gemmbench.render.status import Entry, Site, lines
from gemmbench.render.text.diff import diff_blocks
from gemmbench.render.text.markdown import markdown
from gemmbench.render.text.run import run_blocks
from gemmbench.render.wording import COLOURS
from gemmbench.store.reader import Run

_MOST_LINES = 40


def status_blocks(state: str, headline: str, entries: Sequence[Entry], commands: bool = True) -> Blocks:
    yield Heading(headline, COLOURS.get(state, ""))
    listed = lines(entries)
    for title, group in itertools.groupby(listed[:_MOST_LINES], key=lambda line: line["history"]):
        yield Line(title, "bold")
        for line in group:
            yield Line("  {problem}, {provider}: {what} since {since}; {reason}".format_map(line))
            causes = line["steps"] or [line["changed"] and f"changed then: {line['changed']}"]
            details = [*causes, commands and line["command"]]
            yield from (Line(f"    {detail}", "dim") for detail in details if detail)
    if len(listed) > _MOST_LINES:
        yield Line(f"... and {len(listed) - _MOST_LINES} more")


def nightly_blocks(run: Run, diff: Diff | None, site: Site) -> Blocks:
    yield from run_blocks(run)
    if diff:
        yield from diff_blocks(diff, is_verdict=False)
    elif site.state == "new":
        yield Line("\nThere is no earlier run like this one to compare with.")
    yield from (Line(f"warning: skipped {reason}", "yellow") for reason in site.damaged)
    yield from status_blocks(site.state, site.headline, site.open)
    yield Line(f"Dashboard: {site.index}")


def status_markdown(site: Site) -> str:
    def table(listed: Iterable[Entry], **more: str) -> Table:
        columns = {key: key for key in ("what", "problem", "provider", "since", "reason")} | more
        return Table(
            list(columns.values()), [[line[key] for key in columns] for line in listed], len(columns)
        )

    blocks: list[Block] = []
    for title, group in itertools.groupby(lines(site.open), key=lambda line: line["history"]):
        told = (line | {"changed": ". ".join(line["steps"]) or line["changed"]} for line in group)
        blocks += [Heading(title), table(told, changed="what changed then", command="to accept")]
    if site.accepted:
        blocks += [Heading("Accepted"), table(lines(site.accepted), note="note")]
    return f"## gemmbench: {site.headline}\n\n{markdown(blocks)}"
