"""The tables that a page shares with the terminal or with Markdown."""

from collections.abc import Sequence

from gemmbench.analysis.naming import problem_text, provider_text
from gemmbench.analysis.totals import StepTotal
from gemmbench.analysis.winners import CaseResult, sparse_beside_dense
from gemmbench.render.blocks import Table
from gemmbench.render.wording import milliseconds_text, ratio_text, starred_time, winners_text
from gemmbench.store.table import FAILURES, Row


def failure_table(rows: Sequence[Row]) -> Table:
    failed = (row for row in rows if row["status"] in FAILURES)
    listed = [[problem_text(row), provider_text(row), row["status"], row["reason"]] for row in failed]
    return Table(["problem", "provider", "status", "reason"], listed, left=4)


def sparse_table(results: Sequence[CaseResult]) -> Table:
    def fastest(result: CaseResult) -> list[str]:
        return [winners_text(result.winners), starred_time(result.ranking[0])]

    rows = [
        [str(sparse.case), *fastest(sparse), *fastest(dense), ratio_text(gain)]
        for sparse, dense, gain in sparse_beside_dense(results)
    ]
    return Table(["problem", "fastest sparse", "us", "fastest dense", "us", "gain"], rows)


def step_table(step: StepTotal) -> tuple[Table, list[str]]:
    """A model step's table, and the lines under it. A cell has a time and its share."""
    names = list(dict.fromkeys([*step.totals_us, *(n for layer in step.layers for n in layer.times_us)]))

    def cell(time: float | None, total: float | None) -> str:
        return milliseconds_text(time) + (f" ({time / total:.0%})" if time and total else "")

    rows = [
        [
            layer.name,
            str(layer.count),
            *(cell(layer.times_us.get(name), step.totals_us.get(name)) for name in names),
            f"{winners_text(layer.winners)} {cell(layer.times_us[layer.best], step.best_us)}"
            if layer.best
            else "-",
        ]
        for layer in step.layers
    ]
    rows.append(
        ["total", "", *(cell(step.totals_us.get(name), None) for name in names), cell(step.best_us, None)]
    )
    if any(launches := [*map(step.launch_us, names), step.launch_us()]):
        rows.append(["host's launches", "", *(cell(time, None) for time in launches)])
    lines = [f"No total for {name}: {reason}" for name, reason in step.missing.items()]
    if (saving := step.saving_us) is not None:
        share = saving / step.totals_us[step.baseline]
        lines.insert(
            0,
            f"The best for each layer saves {saving / 1000:.3f} ms ({share:.1%}) over {step.baseline}.",
        )
    if step.best_us and (launches[-1] or 0) > step.best_us:
        lines.append("Without a CUDA graph, the host's launches would take longer than the best GEMMs.")
    if flagged := [f"{name} ({', '.join(flags)})" for name in names if (flags := step.flags(name))]:
        lines.append(f"Flagged rows: {'; '.join(flagged)}.")
    return Table(["layer", "calls", *names, "best"], rows), lines
