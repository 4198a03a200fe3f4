"""Tables for a terminal. Every cell is a `Text`, so that a user's label is never read as markup."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gemmbench.problem import Problem
from gemmbench.report.case_results import CaseResult, case_results, sparse_beside_dense
from gemmbench.report.totals import StepTotal, step_totals
from gemmbench.report.wording import (
    CHANGE_HEADERS,
    change_cells,
    change_summary,
    problem_text,
    ratio_text,
    step_table,
    time_text,
)
from gemmbench.store.reader import Run
from gemmbench.store.table import FAILURES, Row

if TYPE_CHECKING:
    import pandas as pd

_MOST_REASONS = 25
_FLAGS = {
    "above_roofline": "are over 10% faster than the measured floor, although the cache was cold",
    "busy": "were delayed by other work on the host's CPUs",
    "fallback": "could not be captured, so their time includes the launch cost",
    "inexact": "are less accurate than one rounding of the exact result",
    "noisy": "have a wide confidence interval",
    "overlap": "have calls that overlap, by programmatic dependent launch",
    "shared": "were measured while another process used the GPU",
    "throttled": "ran at a reduced clock",
}


def plain_console() -> Console:
    return Console(highlight=False)


def print_table(
    console: Console, headers: Sequence[str], rows: Iterable[Sequence[str | Text]], left: int = 1
) -> None:
    """The first `left` columns are flush left. Lines run past the edge before a figure is cut short."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for index, header in enumerate(headers):
        table.add_column(Text(header), justify="left" if index < left else "right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    table.width = console.measure(table, options=console.options.update(max_width=10_000)).maximum
    console.print(table, crop=False)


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


def _verdict(result: CaseResult) -> list[str]:
    ranking, winners = result.ranking, result.winners
    if not ranking:
        return ["-"] * 5
    best = ranking[0]
    lead = f"{ranking[1]['latency_us'] / best['latency_us']:.2f}x" if len(ranking) > 1 else ""
    roofline = f"{best['roofline']:.0%}" if best["roofline"] else "-"
    return [
        best["provider"],
        "tie" if len(winners) > 1 else lead,
        f"{best['tflops']:.4g}",
        f"{best['gbps']:.0f}",
        roofline,
    ]


def print_run(console: Console, run: Run) -> None:
    results = case_results(run.rows)
    names = list(dict.fromkeys(row["provider"] for row in run.rows if row["status"] != "unavailable"))
    say(
        console,
        f"{run.manifest['suite']['name']} on {run.manifest['device']['name']}: median latency in us",
        "bold",
    )
    print_table(
        console,
        ["problem", *names, "winner", "lead", "TFLOPS", "GB/s", "roofline"],
        (
            [str(r.case), *(_cell(r.rows.get(name), r.winners) for name in names), *_verdict(r)]
            for r in results
        ),
    )
    if pinned := [row for row in run.rows if row["pins"]]:
        say(console, "\nPinned configs (the table above has each provider's fastest)", "bold")
        listed = ([str(Problem.from_dict(row)), row["provider"], row["pins"], _cell(row)] for row in pinned)
        print_table(console, ["problem", "provider", "pins", "us"], listed, left=3)
    if twins := sparse_beside_dense(results):
        say(console, "\n2:4 sparse beside dense, the fastest provider of each", "bold")
        print_table(
            console,
            ["problem", "sparse", "us", "dense", "us", "gain"],
            (
                [
                    str(r.case),
                    s["provider"],
                    _cell(s),
                    d["provider"],
                    _cell(d),
                    ratio_text(d["latency_us"] / s["latency_us"]),
                ]
                for r, s, d in twins
            ),
        )
    _print_totals(console, step_totals(run))
    say(console)
    for flag, meaning in _FLAGS.items():
        if count := sum(flag in row["flags"].split() for row in run.rows):
            say(console, f"* {flag}: {count} of the rows {meaning}")
    _print_reasons(console, run.rows)
    say(console, f"Results: {run.path}")


def _print_totals(console: Console, steps: Sequence[StepTotal]) -> None:
    for step in steps:
        headers, rows, lines = step_table(step)
        say(console, f"\n{step.title}: GEMM time for a model step, in ms", "bold")
        print_table(console, headers, rows)
        for line in lines:
            say(console, line)


def _print_reasons(console: Console, rows: Sequence[Row]) -> None:
    same: dict[tuple[str, str, str], list[Row]] = {}
    for row in sorted(rows, key=lambda row: row["status"] not in FAILURES):
        if row["status"] != "ok":
            same.setdefault((row["provider"], row["status"], row["reason"]), []).append(row)
    for (provider, status, reason), found in list(same.items())[:_MOST_REASONS]:
        where = Problem.from_dict(found[0]) if len(found) == 1 else f"{len(found)} rows"
        say(console, f"{provider} {status} ({where}): {reason}", "red" if status in FAILURES else "dim")
    if len(same) > _MOST_REASONS:
        say(console, f"... and {len(same) - _MOST_REASONS} more reasons, in results.csv")


def print_comparison(console: Console, comparison: "pd.DataFrame", means: "pd.DataFrame") -> None:
    baseline = comparison["baseline"].iloc[0]
    for rival, frame in comparison.groupby("provider", sort=False):
        say(
            console,
            f"{rival} against {baseline} on {comparison.attrs['device']}: above 1, {rival} is faster",
            "bold",
        )
        rows = frame.to_dict("records")
        listed = [
            [
                problem_text(r),
                time_text(r["baseline_us"]),
                time_text(r["latency_us"]),
                ratio_text(r["speedup"]),
                r["flags"],
            ]
            for r in rows
            if not r["left_out"]
        ]
        if listed:
            print_table(console, ["problem", f"{baseline} us", f"{rival} us", "speed-up", ""], listed)
        for (dtype, why), count in Counter(
            (r["dtype"], r["left_out"]) for r in rows if r["left_out"]
        ).items():
            say(console, f"Left out, {count} in {dtype}: {why}")
        say(console)
    say(console, f"Geometric-mean speed-up over {baseline}, on the problems that both ran", "bold")
    print_table(
        console,
        ["dtype", "provider", "speed-up", "worst", "best", "problems", "left out"],
        (
            [
                m["dtype"],
                m["provider"],
                *(ratio_text(m[key]) for key in ("speedup", "worst", "best")),
                str(m["problems"]),
                str(m["left_out"]),
            ]
            for m in means.to_dict("records")
        ),
        left=2,
    )
    _print_totals(console, comparison.attrs["totals"])
    say(console, f"Results: {comparison.attrs['path']}")


def print_changes(
    console: Console, changes: "pd.DataFrame", everything: bool = False, heading: str = ""
) -> None:
    headline, lines = change_summary(changes)
    colour = "" if heading else "red" if changes.attrs["regressions"] else "green"
    say(console, heading or headline, f"bold {colour}")
    for line in lines:
        say(console, line)
    if rows := change_cells(changes, everything):
        say(console)
        print_table(console, CHANGE_HEADERS[:-1], (cells[:-1] for cells in rows), left=3)
        for _, problem, provider, *_, note in rows:
            if note:
                say(console, f"{problem}, {provider}: {note}", "dim")
    if changes.attrs["differences"]:
        say(console, "\nWhat differs between the runs", "bold")
        for difference in changes.attrs["differences"]:
            say(console, str(difference))
