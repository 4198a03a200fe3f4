"""Tables for a terminal. Every cell is a `Text`, so that a user's label is never read as markup."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gemmbench.analysis.dtype_choice import DtypeChoice, dtype_choices
from gemmbench.analysis.naming import count_text, time_text
from gemmbench.analysis.totals import StepTotal, step_totals
from gemmbench.analysis.winners import CaseResult, case_results, sparse_beside_dense
from gemmbench.core.problem import Problem
from gemmbench.render.dtype_text import SPEED_ONLY, dtype_lines, dtype_table
from gemmbench.render.text.fitting import panels, span
from gemmbench.render.wording import (
    CHANGE_HEADERS,
    SPARSE_HEADERS,
    change_cells,
    change_summary,
    flag_lines,
    rate_text,
    share_text,
    sparse_cells,
    step_table,
    winners_text,
)
from gemmbench.store.reader import Run
from gemmbench.store.table import FAILURES, Row

if TYPE_CHECKING:
    from gemmbench.analysis.diff import Diff

_MOST_REASONS, _MOST_SHAPES = 25, 8
_MOST_COMPILER_LINES = 40
_COLOURS = {"regressed": "red", "inconclusive": "yellow", "fine": "green"}


def plain_console() -> Console:
    return Console(highlight=False)


def _room(console: Console) -> float:
    """A file or a pipe has any width, unless $COLUMNS is set."""
    return console.width if console.file.isatty() or os.environ.get("COLUMNS") else math.inf


def print_table(
    console: Console,
    headers: Sequence[str],
    rows: Iterable[Sequence[str | Text]],
    left: int = 1,
    keys: int = 1,
    optional: Sequence[Sequence[int]] = (),
    note: str = "",
) -> None:
    """The first `left` columns are flush left, and can wrap. `panels` explains `keys` and `optional`.

    `note` is printed if a column was left out.
    """
    head, *body = (
        [Text(cell) if isinstance(cell, str) else cell for cell in row] for row in [headers, *rows]
    )
    widths = [max(cell.cell_len for cell in column) for column in zip(head, *body, strict=True)]
    room = _room(console)
    tables = panels(widths, room, keys, optional)
    for number, columns in enumerate(tables):
        table = Table(
            box=None, pad_edge=False, header_style="bold", width=int(min(span(widths, columns), room))
        )
        for index in columns:
            is_text = index < left
            table.add_column(
                head[index], justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold"
            )
        for row in body:
            table.add_row(*(row[index] for index in columns))
        if number:
            say(console)
        console.print(table, crop=False)
    if len({index for columns in tables for index in columns}) < len(headers):
        say(console, f"Too narrow for every column. {note}", "dim")


def say(console: Console, message: str = "", style: str = "") -> None:
    console.print(Text(message, style), soft_wrap=True)


def _cell(row: Row | None, winners: Sequence[Row] = ()) -> Text:
    if row is None or row["status"] in ("unsupported", "unavailable"):
        return Text("-", "dim")
    if row["status"] != "ok":
        return Text(row["status"], "bold red")
    return Text(
        ("*" if row["flags"] else "") + time_text(row["latency_us"]), "bold green" if row in winners else ""
    )


def _verdict(result: CaseResult, flops_scale: float) -> list[str]:
    ranking = result.ranking
    if not ranking:
        return ["-"] * 5
    best, flops = ranking[0], ranking[0]["tflops"] * flops_scale
    lead = f"{ranking[1]['latency_us'] / best['latency_us']:.2f}x" if len(ranking) > 1 else ""
    flags = " ".join(dict.fromkeys(flag for row in result.winners for flag in row["flags"].split()))
    name = winners_text(result.winners) if len(result.winners) < 3 else f"{len(result.winners)} providers"
    winner = [name + f" ({flags})" * bool(flags), "tie" if result.verdict == "tie" else lead]
    return [
        *(["undecided", "-"] if result.verdict == "undecided" else winner),
        rate_text(flops, 4 if flops >= 1 else 3),
        rate_text(best["gbps"], 2),
        share_text(best["roofline"]) if best["roofline"] else "-",
    ]


def print_run(console: Console, run: Run) -> None:
    results = case_results(run.rows)
    names = list(dict.fromkeys(row["provider"] for row in run.rows if row["status"] != "unavailable"))
    say(
        console,
        f"{run.manifest['suite']['name']} on {run.manifest['device']['name']}: median latency in us",
        "bold",
    )
    fastest = max((result.ranking[0]["tflops"] for result in results if result.ranking), default=1)
    unit, scale = ("TFLOPS", 1) if fastest >= 1 else ("GFLOPS", 1000)
    rates = len(names) + 3
    print_table(
        console,
        ["problem", *names, "winner", "lead", unit, "GB/s", "roofline"],
        (
            [
                str(r.case),
                *(_cell(r.rows.get(name), [] if r.verdict == "undecided" else r.winners) for name in names),
                *_verdict(r, scale),
            ]
            for r in results
        ),
        optional=[[rates, rates + 1], [rates + 2]],
        note="The rates are in results.csv.",
    )
    if pinned := [row for row in run.rows if row["pins"]]:
        say(console, "\nPinned configs (the table above has each provider's fastest)", "bold")
        listed = ([str(Problem.from_dict(row)), row["provider"], row["pins"], _cell(row)] for row in pinned)
        print_table(console, ["problem", "provider", "pins", "us"], listed, left=3, keys=3)
    if twins := sparse_beside_dense(results):
        say(console, "\n2:4 sparse beside dense", "bold")
        print_table(console, SPARSE_HEADERS, (sparse_cells(*twin) for twin in twins))
    print_dtypes(console, dtype_choices(results))
    print_totals(console, step_totals(run))
    say(console)
    if count := sum(result.verdict == "undecided" for result in results):
        say(
            console,
            f"undecided: {count} of the problems have too few samples to name a winner; raise --budget",
        )
    print_flags(console, [row["flags"] for row in run.rows])
    print_reasons(console, run.rows)
    print_compiler_output(console, run.manifest["providers"])
    if any(row["status"] == "wrong" for row in run.rows):
        say(console, "To see where a result is wrong, use gemmbench check.")
    say(console, f"Results: {run.path}")


def print_flags(console: Console, flags_of_rows: Sequence[str]) -> None:
    for line in flag_lines(flags_of_rows):
        paragraph(console, text=f"* {line}")


def print_compiler_output(console: Console, providers: Iterable[Mapping[str, Any]]) -> None:
    for provider in providers:
        if lines := str(provider.get("compiler_output") or "").splitlines():
            say(console, f"{provider['name']} did not compile:", "bold red")
            say(console, "\n".join(lines[:_MOST_COMPILER_LINES]))
            if len(lines) > _MOST_COMPILER_LINES:
                say(console, f"... and {len(lines) - _MOST_COMPILER_LINES} more lines")


def print_dtypes(console: Console, choices: Sequence[DtypeChoice], everything: bool = False) -> None:
    """A few lines for each shape, and its table if it is the only one or `everything` is asked for."""
    if not choices:
        return
    say(console, "\nWhich dtype at which M", "bold")
    shown = choices if everything else choices[:_MOST_SHAPES]
    several_suites, alike = len({choice.suite for choice in shown}) > 1, dict[str, list[str]]()
    for choice in shown:
        title, lines = f"{choice.suite}: " * several_suites + choice.title, dtype_lines(choice)
        if everything or len(choices) == 1:
            paragraph(console, title, f": the fastest provider, and the gain over {choice.baseline}")
            print_table(console, *dtype_table(choice))
            paragraph(console, text=" ".join(lines))
        else:
            alike.setdefault(" ".join(lines), []).append(title)
    for text, titles in alike.items():
        paragraph(console, f"{', '.join(titles)}: ", text)
    if left_out := len(choices) - len(shown):
        paragraph(console, text=f"... and {count_text(left_out, 'more shape')}; see compare --all or report.")
    paragraph(console, text=SPEED_ONLY)


def paragraph(console: Console, heading: str = "", text: str = "", style: str = "") -> None:
    """Broken between words, with the later lines indented."""
    whole, room = Text.assemble((heading, "bold"), text, style=style), _room(console)
    lines = [whole] if whole.cell_len <= room else whole.wrap(console, max(1, int(room) - 2))
    for number, line in enumerate(lines):
        line.rstrip()
        console.print(Text("  " * bool(number)) + line, soft_wrap=True)


def print_totals(console: Console, steps: Sequence[StepTotal]) -> None:
    for step in steps:
        headers, rows, lines = step_table(step)
        say(console)
        paragraph(console, f"{step.title}: GEMM time for a model step, in ms")
        print_table(console, headers, rows)
        for line in lines:
            paragraph(console, text=line)


def print_reasons(console: Console, rows: Sequence[Row]) -> None:
    same: dict[tuple[str, str, str], list[Row]] = {}
    for row in sorted(rows, key=lambda row: row["status"] not in FAILURES):
        if row["status"] != "ok":
            same.setdefault((row["provider"], row["status"], row["reason"]), []).append(row)
    for (provider, status, reason), found in list(same.items())[:_MOST_REASONS]:
        where = Problem.from_dict(found[0]) if len(found) == 1 else f"{len(found)} rows"
        style = "red" if status in FAILURES else "dim"
        paragraph(console, text=f"{provider} {status} ({where}): {reason}", style=style)
    if len(same) > _MOST_REASONS:
        say(console, f"... and {len(same) - _MOST_REASONS} more reasons, in results.csv")


def print_changes(console: Console, diff: "Diff", everything: bool = False, heading: str = "") -> None:
    headline, lines = change_summary(diff)
    colour = "" if heading else _COLOURS[diff.state]
    say(console, heading or headline, f"bold {colour}")
    for line in lines:
        say(console, line)
    if rows := change_cells(diff, everything):
        say(console)
        print_table(console, CHANGE_HEADERS[:-1], (cells[:-1] for cells in rows), left=3, keys=3)
        for _, problem, provider, *_, note in rows:
            if note:
                say(console, f"{problem}, {provider}: {note}", "dim")
    if diff.differences:
        say(console, "\nWhat differs between the runs", "bold")
        for difference in diff.differences:
            say(console, str(difference))
