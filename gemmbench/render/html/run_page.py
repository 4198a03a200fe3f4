"""One run as one self-contained page."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gemmbench.analysis.conditions import conditions, method_text
from gemmbench.analysis.dtype_choice import dtype_choices
from gemmbench.analysis.naming import problem_text, provider_text, row_id
from gemmbench.analysis.standings import standings
from gemmbench.analysis.step_choice import step_choices
from gemmbench.analysis.totals import step_totals
from gemmbench.analysis.winners import CaseResult, case_results, kernel_switches
from gemmbench.render.blocks import Table
from gemmbench.render.dtype_text import SPEED_ONLY, dtype_lines, dtype_table
from gemmbench.render.nearby_text import nearby_blocks
from gemmbench.render.plots.charts import dtype_curves
from gemmbench.render.plots.figures import (
    dtype_colours,
    page_sections,
    provider_colours,
    step_picture,
    sweep_sections,
)
from gemmbench.render.repeat import repeat_command
from gemmbench.render.step_text import choice_notes, choice_table
from gemmbench.render.tables import failure_table, sparse_table, step_table
from gemmbench.render.templating import filter_columns, write_page
from gemmbench.render.wording import flag_lines
from gemmbench.store.reader import Run
from gemmbench.store.table import row_key

_AS_THEY_ARE = ("case", "status", "flags", "config", "config_source", "kernels")
_FIGURES = ("latency_us", "tflops", "gbps", "roofline", "rel_error")
_MOST_CHOICES = 40


def write_report(run: Run, path: Path) -> Path:
    results = case_results(run.rows)
    measured = [result for result in results if result.ranking]
    colours = provider_colours(run)
    choices = dtype_choices(measured)
    return write_page(
        path,
        "report.html",
        title=run.title,
        run=run,
        colours=colours,
        flags=flag_lines(row["flags"] for row in run.rows),
        models=[(c, choice_table(c), choice_notes(c), step_picture(c)) for c in step_choices(run)],
        nearby=list(nearby_blocks(run, results, next(iter(run.specs), ""))),
        headlines=standings(measured, list(colours)),
        steps=[(step.title, *step_table(step)) for step in step_totals(run)],
        choices=[(c, dtype_table(c), dtype_lines(c), dtype_curves(c)) for c in choices[:_MOST_CHOICES]],
        more_choices=len(choices[_MOST_CHOICES:]),
        dtype_colours=dtype_colours(choices),
        speed_only=SPEED_ONLY,
        maps=_winner_maps(measured),
        twins=sparse_table(results),
        switches=kernel_switches(results),
        sections=[*sweep_sections(run), *page_sections(measured, colours)],
        failures=failure_table(run.rows),
        declined=_declined(run),
        conditions=conditions(run.manifest),
        method=method_text(run.manifest),
        data=_table(run, measured),
    )


def _declined(run: Run) -> Table:
    rows = (row for row in run.rows if row["status"] in ("unsupported", "unavailable"))
    counts = Counter((row["provider"], row["status"], row["reason"]) for row in rows)
    listed = [[*reason, str(count)] for reason, count in counts.items()]
    return Table(["provider", "status", "reason", "rows"], listed, left=3)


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


def _winner_maps(results: Sequence[CaseResult]) -> dict[str, dict[tuple[str, str], list[CaseResult]]]:
    """By dtype, and then by suite and weight shape."""
    maps: dict[str, dict[tuple[str, str], list[CaseResult]]] = defaultdict(dict)
    for result in results:
        case, problem = result.case, result.case.problem
        title = f"{case.label} N={problem.n} K={problem.k} {problem.traits}".strip()
        maps[problem.dtype].setdefault((case.suite, title), []).append(result)
    return maps
