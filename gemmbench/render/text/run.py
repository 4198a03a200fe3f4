"""A run's times and winners, and the parts that other commands show of a run too."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.text import Text

from gemmbench.analysis.conditions import method_text
from gemmbench.analysis.dtype_choice import dtype_choices
from gemmbench.analysis.naming import count_text, time_text
from gemmbench.analysis.nearby import nearby_sizes
from gemmbench.analysis.step_choice import step_choices
from gemmbench.analysis.totals import StepTotal, step_totals
from gemmbench.analysis.winners import CaseResult, case_results
from gemmbench.core.problem import Problem
from gemmbench.render.blocks import Blocks, Heading, Line, Paragraph, Table
from gemmbench.render.dtype_text import dtype_blocks
from gemmbench.render.nearby_text import nearby_blocks
from gemmbench.render.step_text import step_blocks
from gemmbench.render.tables import failure_table, sparse_table, step_table
from gemmbench.render.wording import (
    flag_lines,
    milliseconds_text,
    rate_text,
    share_text,
    starred_time,
    winners_text,
)
from gemmbench.store.reader import Run
from gemmbench.store.table import FAILURES, Row

_MOST_REASONS, _MOST_COMPILER_LINES = 25, 40


def run_blocks(run: Run) -> Blocks:
    """The answers come last, where a terminal leaves them in view."""
    every, baseline, choices = case_results(run.rows), next(iter(run.specs), ""), step_choices(run)
    results = nearby_sizes(every, baseline).asked if run.has_nearby else every
    yield Heading(f"{run.title}: median latency in us")
    yield _times(run, results)
    if pinned := [row for row in run.rows if row["pins"]]:
        yield Heading("Pinned configs (the table above has each provider's fastest)")
        listed = [[str(Problem.from_dict(row)), row["provider"], row["pins"], _cell(row)] for row in pinned]
        yield Table(["problem", "provider", "pins", "us"], listed, left=3, keys=3)
    if (twins := sparse_table(results)).rows:
        yield Heading("2:4 sparse beside dense")
        yield twins
    if any(choice.dtypes[1:] for choice in choices):
        yield from short_totals(step_totals(run), list(run.specs))
        yield Paragraph("gemmbench report has each step's layers, and each shape's dtypes.")
    else:
        yield from dtype_blocks(dtype_choices(results))
        yield from totals(step_totals(run))
    yield Line()
    if count := sum(result.verdict == "undecided" for result in results):
        yield Line(
            f"undecided: {count} of the problems have too few samples to name a winner; raise --budget"
        )
    yield from legend(row["flags"] for row in run.rows)
    yield from kernel_timer_note(run)
    yield from reasons(run.rows)
    yield from compiler_output(run.manifest["providers"])
    if any(row["status"] == "wrong" for row in run.rows):
        yield Line("To see where a result is wrong, use gemmbench check.")
    yield from nearby_blocks(run, every, baseline)
    yield from step_blocks(choices, run.device)
    yield Line(f"Results: {run.path}")


def _times(run: Run, results: Sequence[CaseResult]) -> Table:
    names = list(dict.fromkeys(row["provider"] for row in run.rows if row["status"] != "unavailable"))
    fastest = max((result.ranking[0]["tflops"] for result in results if result.ranking), default=1)
    unit, scale = ("TFLOPS", 1) if fastest >= 1 else ("GFLOPS", 1000)
    rows: list[list[str | Text]] = []
    for result in results:
        winners = [] if result.verdict == "undecided" else result.winners
        times = (_cell(result.rows.get(name), winners) for name in names)
        rows.append([str(result.case), *times, *_verdict(result, scale)])
    headers = ["problem", *names, "winner", "lead", unit, "GB/s", "roofline"]
    last = len(headers) - 1
    return Table(
        headers, rows, optional=[[last - 2, last - 1], [last]], elsewhere="The rates are in results.csv."
    )


def _cell(row: Row | None, winners: Sequence[Row] = ()) -> Text:
    if row is None or row["status"] in ("unsupported", "unavailable"):
        return Text("-", "dim")
    if row["status"] != "ok":
        return Text(row["status"], "bold red")
    return Text(starred_time(row), "bold green" if row in winners else "")


def _verdict(result: CaseResult, flops_scale: float) -> list[str]:
    if not result.ranking:
        return ["-"] * 5
    best = result.ranking[0]
    flops, lead = best["tflops"] * flops_scale, f"{result.lead:.2f}x" if result.lead else ""
    flags = " ".join(dict.fromkeys(flag for row in result.winners for flag in row["flags"].split()))
    name = winners_text(result.winners) if len(result.winners) < 3 else f"{len(result.winners)} providers"
    winner = [name + f" ({flags})" * bool(flags), "tie" if result.verdict == "tie" else lead]
    return [
        *(["undecided", "-"] if result.verdict == "undecided" else winner),
        rate_text(flops, 4 if flops >= 1 else 3),
        rate_text(best["gbps"], 2),
        share_text(best["roofline"]) if best["roofline"] else "-",
    ]


def summary_blocks(run: Run) -> Blocks:
    """For Markdown, which has no colours, but room to spell out each flag and failure."""

    def cell(row: Row | None) -> str:
        if row is None or row["status"] != "ok":
            return row["status"] if row else "-"
        return time_text(row["latency_us"]) + (f" ({row['flags']})" if row["flags"] else "")

    names = list(dict.fromkeys(row["provider"] for row in run.rows))
    rows = [
        [
            str(result.case),
            *(cell(result.rows.get(name)) for name in names),
            "too few samples" if result.verdict == "undecided" else winners_text(result.winners),
        ]
        for result in case_results(run.rows)
    ]
    yield from step_blocks(step_choices(run), run.device)
    yield Heading(run.title)
    yield Paragraph(f"Median latency in \u00b5s ({method_text(run.manifest)}), with any flags.")
    yield Table(["problem", *names, "winner"], rows)
    yield from map(Paragraph, flag_lines(row["flags"] for row in run.rows))
    if (failures := failure_table(run.rows)).rows:
        yield failures


def totals(steps: Sequence[StepTotal]) -> Blocks:
    if steps[1:] and all(step.absent and not step.layers[1:] for step in steps):
        yield Paragraph("No totals for a model step: this run has only one layer of each.")
        return
    for step in steps:
        table, lines = step_table(step)
        yield Heading(f"{step.title}: GEMM time for a model step, in ms")
        yield table
        yield from map(Paragraph, lines)


def short_totals(steps: Sequence[StepTotal], providers: Sequence[str]) -> Blocks:
    names = [name for name in providers if any(name in step.totals_us for step in steps)]
    rows = [[s.title, *map(milliseconds_text, [*map(s.totals_us.get, names), s.best_us])] for s in steps]
    yield Heading("GEMM time for a model step, in ms")
    yield Table(["step", *names, "best"], rows)


def legend(flags_of_rows: Iterable[str]) -> Blocks:
    return (Paragraph(f"* {line}") for line in flag_lines(flags_of_rows))


def kernel_timer_note(run: Run) -> Blocks:
    cases = {row["case"] for row in run.rows if row["timer"] == "kernel"}
    if cases and run.manifest["settings"]["timer"] != "kernel":
        yield Paragraph(
            f"On {count_text(len(cases), 'problem')}, a provider's framework cannot be captured in a CUDA "
            "graph, so all have the kernel timer: the sum of their kernels, without the gaps between them."
        )


def reasons(rows: Sequence[Row]) -> Blocks:
    same = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["status"] not in FAILURES):
        if row["status"] != "ok":
            same[row["provider"], row["status"], row["reason"]].append(row)
    for (provider, status, reason), found in list(same.items())[:_MOST_REASONS]:
        where = Problem.from_dict(found[0]) if len(found) == 1 else f"{len(found)} rows"
        yield Paragraph(f"{provider} {status} ({where}): {reason}", "red" if status in FAILURES else "dim")
    if len(same) > _MOST_REASONS:
        yield Line(f"... and {len(same) - _MOST_REASONS} more reasons, in results.csv")


def compiler_output(providers: Iterable[Mapping[str, Any]]) -> Blocks:
    for provider in providers:
        if lines := str(provider.get("compiler_output") or "").splitlines():
            yield Line(f"{provider['name']} did not compile:", "bold red")
            yield Line("\n".join(lines[:_MOST_COMPILER_LINES]))
            if len(lines) > _MOST_COMPILER_LINES:
                yield Line(f"... and {len(lines) - _MOST_COMPILER_LINES} more lines")
