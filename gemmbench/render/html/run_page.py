"""One run as one self-contained page."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gemmbench.analysis.conditions import conditions, method_text
from gemmbench.analysis.dtype_choice import dtype_choices
from gemmbench.analysis.naming import problem_text, provider_text, row_id, time_text
from gemmbench.analysis.standings import standings
from gemmbench.analysis.totals import step_totals
from gemmbench.analysis.winners import CaseResult, case_results, kernel_switches, sparse_beside_dense
from gemmbench.render.dtype_text import SPEED_ONLY, dtype_lines, dtype_table
from gemmbench.render.plots.charts import dtype_curves
from gemmbench.render.plots.figures import dtype_colours, page_sections, provider_colours
from gemmbench.render.repeat import repeat_command
from gemmbench.render.templating import filter_columns, write_page
from gemmbench.render.wording import SPARSE_HEADERS, flag_lines, sparse_cells, step_table, winners_text
from gemmbench.store.reader import Run
from gemmbench.store.table import FAILURES, row_key

_AS_THEY_ARE = ("case", "status", "flags", "config", "config_source", "kernels")
_FIGURES = ("latency_us", "tflops", "gbps", "roofline", "rel_error")
_MOST_CHOICES = 40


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
        partial=run.partial,
        flags=flag_lines(row["flags"] for row in run.rows),
        headlines=standings(measured, list(colours)),
        steps=[(step.title, *step_table(step)) for step in step_totals(run)],
        dtypes=_dtypes(measured),
        maps=_winner_maps(measured),
        twin_headers=SPARSE_HEADERS,
        twins=[sparse_cells(*twin) for twin in sparse_beside_dense(results)],
        switches=kernel_switches(results),
        sections=page_sections(measured, colours),
        failures=[
            (problem_text(r), provider_text(r), r["status"], r["reason"])
            for r in run.rows
            if r["status"] in FAILURES
        ],
        declined=[(name, status, count, reason) for (name, status, reason), count in declined.items()],
        conditions=conditions(run.manifest),
        method=method_text(run.manifest),
        data=_table(run, measured),
    )


def _dtypes(results: Sequence[CaseResult]) -> dict[str, Any]:
    choices = dtype_choices(results)
    shown = choices[:_MOST_CHOICES]
    return {
        "choices": [
            (
                choice,
                *dtype_table(choice),
                dtype_lines(choice),
                dtype_curves(choice) if len(choice.sizes) > 1 else None,
            )
            for choice in shown
        ],
        "colours": dtype_colours(shown),
        "caveat": SPEED_ONLY,
        "left_out": len(choices) - len(shown),
    }


def _table(run: Run, results: Sequence[CaseResult]) -> dict[str, Any]:
    verdicts = {row_key(row): result.verdict for result in results for row in result.winners}
    cases = {row["case"]: row for row in run.rows}
    return {
        "cases": {i: {"problem": problem_text(r), "columns": filter_columns(r)} for i, r in cases.items()},
        "rows": [
            {
                "id": row_id(row),
                "provider": provider_text(row),
                "verdict": verdicts.get(row_key(row), ""),
                **{name: row[name] for name in (*_AS_THEY_ARE, *_FIGURES)},
                "detail": row["reason"] or row["note"],
                "command": repeat_command(row, run.manifest),
            }
            for row in run.rows
        ],
    }


def _winner_maps(results: Sequence[CaseResult]) -> dict[str, dict[tuple[str, str], list[dict[str, Any]]]]:
    """For each dtype and weight shape, a cell for each M."""
    maps: dict[str, dict[tuple[str, str], list[dict[str, Any]]]] = defaultdict(dict)
    for result in results:
        case, problem = result.case, result.case.problem
        title = f"{case.label} N={problem.n} K={problem.k} {problem.traits}".strip()
        maps[problem.dtype].setdefault((case.suite, title), []).append(_cell(result))
    for cells in (cells for grid in maps.values() for cells in grid.values()):
        cells.sort(key=lambda cell: cell["m"])
    return dict(maps)


def _cell(result: CaseResult) -> dict[str, Any]:
    best, verdict = result.ranking[0], result.verdict
    name, lead = winners_text(result.winners), verdict
    if verdict == "win":
        ratio = result.ranking[1]["latency_us"] / best["latency_us"]
        lead = f"{ratio:.{3 if ratio < 1.01 else 2}f}x"
    elif verdict == "undecided":
        name, lead = "undecided", "too few samples"
    return {
        "m": result.case.problem.m,
        "row": row_id(best),
        "winner": best["provider"] if verdict in ("win", "alone") else None,
        "name": name,
        "lead": lead,
        "flags": best["flags"],
        "time": time_text(best["latency_us"]),
    }
