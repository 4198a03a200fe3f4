"""One run as one self-contained page."""

import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gemmbench.report.case_results import CaseResult, case_results, kernel_switches, sparse_beside_dense
from gemmbench.report.conditions import conditions, method_text
from gemmbench.report.pages import write_page
from gemmbench.report.plots import inline_figures, provider_colours
from gemmbench.report.repeat import repeat_command
from gemmbench.report.totals import step_totals
from gemmbench.report.wording import problem_text, provider_text, step_table, time_text
from gemmbench.store.reader import Run
from gemmbench.store.table import FAILURES

_MOST_MAP_COLUMNS = 24
_FIGURES = ("latency_us", "tflops", "gbps", "roofline", "rel_error")


def write_report(run: Run, path: Path) -> Path:
    results = case_results(run.rows)
    measured = [result for result in results if result.ranking]
    colours = provider_colours(run)
    declined = Counter(
        (r["provider"], r["status"], r["reason"])
        for r in run.rows
        if r["status"] in ("unsupported", "unavailable")
    )
    return write_page(
        path,
        "report.html",
        title=f"{run.manifest['suite']['name']} on {run.manifest['device']['name']}",
        manifest=run.manifest,
        colours=colours,
        headlines=_headlines(measured, list(colours)),
        steps=[(step.title, *step_table(step)) for step in step_totals(run)],
        maps=_winner_maps(measured),
        twins=sparse_beside_dense(results),
        switches=kernel_switches(results),
        figures=inline_figures(run),
        failures=[
            (problem_text(r), provider_text(r), r["status"], r["reason"])
            for r in run.rows
            if r["status"] in FAILURES
        ],
        declined=declined,
        conditions=conditions(run.manifest),
        method=method_text(run.manifest),
        time_text=time_text,
        rows=[
            {
                "problem": problem_text(row),
                "provider": provider_text(row),
                **{
                    name: row[name]
                    for name in ("status", "flags", "config", "config_source", "kernels", *_FIGURES)
                },
                "detail": row["reason"] or row["note"],
                "command": repeat_command(row, run.manifest),
            }
            for row in run.rows
        ],
    )


def _headlines(results: Sequence[CaseResult], providers: Sequence[str]) -> list[dict[str, Any]]:
    """For each dtype, each provider against the first that ran any of it, over the problems that both ran."""
    headlines = []
    for dtype in dict.fromkeys(result.case.problem.dtype for result in results):
        part = [result for result in results if result.case.problem.dtype == dtype]
        timed = [{row["provider"]: row for row in result.ranking} for result in part]
        present = [name for name in providers if any(name in rows for rows in timed)]
        baseline = max(present, key=lambda name: sum(name in rows for rows in timed))  # the first, on a tie
        lines = []
        for name in present:
            pairs = [(rows[baseline], rows[name]) for rows in timed if baseline in rows and name in rows]
            ratios = [
                base["latency_us"] / row["latency_us"] for base, row in pairs if base["timer"] == row["timer"]
            ]
            wins = sum([row["provider"] for row in result.winners] == [name] for result in part)
            speed = statistics.geometric_mean(ratios) if ratios else None
            lines.append({"provider": name, "speed": speed, "problems": len(ratios), "wins": wins})
        ties = sum(len(result.winners) > 1 for result in part)
        headlines.append(
            {"dtype": dtype, "baseline": baseline, "lines": lines, "problems": len(part), "ties": ties}
        )
    return headlines


def _winner_maps(results: Sequence[CaseResult]) -> list[dict[str, Any]]:
    """For each dtype, a grid of weights against M; one with very many M is cut into several."""
    maps = []
    for dtype in dict.fromkeys(result.case.problem.dtype for result in results):
        part = [result for result in results if result.case.problem.dtype == dtype]
        sizes = sorted({result.case.problem.m for result in part})
        for first in range(0, len(sizes), _MOST_MAP_COLUMNS):
            columns = sizes[first : first + _MOST_MAP_COLUMNS]
            grid: dict[tuple[str, str], dict[int, CaseResult]] = {}
            for result in part:
                case, problem = result.case, result.case.problem
                if problem.m in columns:
                    title = f"{case.label} N={problem.n} K={problem.k} {problem.traits}".strip()
                    grid.setdefault((case.suite, title), {})[problem.m] = result
            maps.append({"dtype": dtype, "columns": columns, "grid": grid})
    return maps
