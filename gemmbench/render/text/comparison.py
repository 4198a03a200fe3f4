"""A comparison for a terminal: the answer first, and then as much detail as fits a screen or two."""

from collections.abc import Sequence

from rich.console import Console

from gemmbench.analysis.comparison import Comparison
from gemmbench.analysis.dtype_choice import dtype_choices
from gemmbench.analysis.naming import count_text
from gemmbench.analysis.totals import StepTotal, step_totals
from gemmbench.render.comparison_text import MEAN_HEADERS, side_by_side
from gemmbench.render.text.terminal import (
    paragraph,
    print_compiler_output,
    print_dtypes,
    print_flags,
    print_reasons,
    print_table,
    print_totals,
    say,
)
from gemmbench.render.wording import milliseconds_text

_MOST_PROBLEMS, _MOST_REASONS = 12, 4


def print_comparison(console: Console, comparison: Comparison, everything: bool = False) -> None:
    view, run, hidden = side_by_side(comparison), comparison.run, []
    paragraph(console, view.title)
    for line in view.lines:
        paragraph(console, text=line)
    if view.means:
        say(console, "\nGeometric means, on the problems that both ran", "bold")
        print_table(console, MEAN_HEADERS, view.means, left=2, keys=2)
    if len(view.rows) > _MOST_PROBLEMS and not everything:
        hidden.append(f"the times of {len(view.rows)} problems")
    elif view.rows:
        say(console)
        times, note = range(2, len(view.headers), 2), "The other times are in results.csv."
        print_table(console, view.headers, view.rows, optional=[times], note=note)
    print_flags(console, view.flags)
    if len(view.left_out) > _MOST_REASONS and not everything:
        hidden.append(f"{count_text(len(view.left_out), 'reason')} for what was left out")
        print_reasons(console, comparison.failures)
    else:
        for line in view.left_out:
            paragraph(console, text=line)
    print_compiler_output(console, (p for p in run.manifest["providers"] if p["name"] in comparison.names))
    print_dtypes(console, dtype_choices(comparison.results), everything)
    if len(steps := step_totals(run, comparison.names)) > 1 and not everything:
        hidden.append("each step's layers")
        _print_steps(console, steps, comparison.names)
    else:
        print_totals(console, steps)
    say(console)
    if hidden:
        paragraph(console, text=f"--all adds {'; '.join(hidden)}.")
    say(console, f"Results: {run.path}")


def _print_steps(console: Console, steps: Sequence[StepTotal], providers: Sequence[str]) -> None:
    names = [name for name in providers if any(name in step.totals_us for step in steps)]
    rows = (
        [step.title, *map(milliseconds_text, [*map(step.totals_us.get, names), step.best_us])]
        for step in steps
    )
    say(console, "\nGEMM time for a model step, in ms", "bold")
    print_table(console, ["step", *names, "best"], rows)
