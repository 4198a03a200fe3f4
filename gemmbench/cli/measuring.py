"""The commands that measure: run, tune, compare and nightly."""

import math
import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import typer

import gemmbench
from gemmbench.analysis.across_runs import RunComparison
from gemmbench.cli import flags as f
from gemmbench.cli.options import Flag, choice, panel, refusal, takes
from gemmbench.cli.output import exit_for_rows, exit_for_state
from gemmbench.cli.progress import progress_bar
from gemmbench.core.errors import InputError, NothingMeasuredError
from gemmbench.render.blocks import Line
from gemmbench.render.text.across_runs import runs_blocks
from gemmbench.render.text.comparison import comparison_blocks
from gemmbench.render.text.fit import fit_blocks
from gemmbench.render.text.markdown import markdown
from gemmbench.render.text.run import run_blocks
from gemmbench.render.text.terminal import show

Result = TypeVar("Result")

_THRESHOLD = f.SHARED["threshold"]._replace(read=refusal("--threshold goes with nightly, diff and dashboard"))


def measure(function: Callable[..., Result], sources: list[Any], options: dict[str, Any]) -> Result:
    """Call it under a progress bar, and have it record this command."""
    if not sources:
        raise InputError("name a suite, such as smoke, or give --shape MxNxK")
    source, command = sources[0] if len(sources) == 1 else sources, shlex.join(["gemmbench", *sys.argv[1:]])
    with progress_bar() as observer:
        return function(source, **options, observer=observer, command=command)


@takes(*f.OF_A_RUN, _THRESHOLD, hidden=["threshold"])
def run(suites: f.Suites = None, **options: Any) -> None:
    """Check and time each provider on each problem, and write a run folder."""
    _run(suites, options)


@takes(
    *f.OF_A_RUN,
    _THRESHOLD,
    *panel(
        "Fit the cost models to this card, in place of a search",
        Flag("--fit", "Time a draw of configs on the suite, by default `fit`, and store the coefficients."),
        Flag("--fit-share PERCENT", "How many of the configs are drawn. Default: 25.", float),
    ),
    hidden=["threshold", "tune", "untuned"],
)
def tune(suites: f.Suites = None, *, fit: bool = False, **options: Any) -> None:
    """Search each provider's configs, store the winners, and then run with them."""
    from gemmbench.api import measuring

    if fit:
        show(fit_blocks(measure(measuring.fit_models, f.sources(suites, options) or ["fit"], options)))
    elif "fit_share" in options:
        raise InputError("--fit-share goes with --fit")
    else:
        _run(suites, options | {"tune": "again"})


def _run(suites: list[str] | None, options: dict[str, Any]) -> None:
    from gemmbench.api import measuring

    runs = measure(measuring.measure_runs, f.sources(suites, options), options)
    for stored in runs:
        show(run_blocks(stored))
    # With more shards than problems, some have nothing to do.
    if rows := [row for stored in runs for row in stored.rows]:
        exit_for_rows(rows)


@takes(
    *f.OF_A_RUN,
    _THRESHOLD,
    *panel(
        "Show or gate the comparison",
        Flag(
            "--min-speedup X",
            "Exit 1 if a geometric mean is under this, or 3 if times were disturbed.",
            float,
        ),
        Flag(
            "--format F", "text (default) or markdown.", read=partial(choice, "format", ("text", "markdown"))
        ),
        Flag("--all", "Print every problem and table."),
        Flag("--picture FILE.png", "For several runs: draw the speed-ups against M.", Path),
    ),
    hidden=["threshold", "each_model"],
)
def compare(
    suites: f.Suites = None,
    *,
    min_speedup: float | None = None,
    format: str = "text",
    all: bool = False,
    **options: Any,
) -> None:
    """Set providers side by side, from a run or a suite (by default decode); or several runs.

    The first is the baseline.
    """
    from gemmbench.api import measuring

    if min_speedup is not None and not 0 < min_speedup < math.inf:
        raise InputError(f"--min-speedup must be a positive ratio such as 0.975, not {min_speedup}")
    sources = f.sources(suites, options) or ["decode"]
    if min_speedup and measuring.of_runs(sources):
        raise InputError("--min-speedup gates providers within one run; to judge two runs, use diff")
    comparison = measure(measuring.comparison, sources, options)
    if isinstance(comparison, RunComparison):
        blocks = [*runs_blocks(comparison, all)]
        blocks += [Line(), Line(f"Picture: {options['picture']}")] if "picture" in options else []
        print(markdown(blocks, whole=all), end="") if format == "markdown" else show(blocks)
        return
    gate = comparison.gate(min_speedup) if min_speedup else None
    if format == "markdown":
        print(markdown(comparison_blocks(comparison, gate, all, every_problem=True), whole=all), end="")
    else:
        show(comparison_blocks(comparison, gate, all))
    if gate:
        exit_for_state(gate.state)
    if comparison.failures:
        raise typer.Exit(1)
    if not any(pair["speedup"] for pair in comparison.pairs):
        raise NothingMeasuredError("the providers have no measured problem in common")


@takes(
    *f.OF_A_RUN,
    *f.shared("threshold", "baseline"),
    hidden=["resume", "overwrite", "shard", "each_model", "plots"],
)
def nightly(suites: f.Suites = None, **options: Any) -> None:
    """Run, list the open problems, and rebuild the dashboard, all under --out."""
    from gemmbench.render.text.status import nightly_blocks

    night = measure(gemmbench.nightly, f.sources(suites, options) or ["decode"], options)
    show(nightly_blocks(night.run, night.diff, night))
    exit_for_state(night.state)
    exit_for_rows(night.run.rows, failing=())  # a failure that is not open has been accepted
