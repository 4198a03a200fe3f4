"""The commands that measure: run, compare, tune and nightly. They share one set of flags."""

import math
from collections.abc import Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gemmbench.cli import options as o
from gemmbench.core.errors import InputError, NothingMeasuredError, in_words
from gemmbench.core.settings import Settings
from gemmbench.store.table import FAILURES

if TYPE_CHECKING:
    from gemmbench.analysis.comparison import Comparison
    from gemmbench.store.reader import Run

HELP = {
    "run": "Check and time each provider on each problem, and write a run folder.",
    "compare": "Set providers side by side, the first as the baseline: from a run folder, "
    "or by measuring suites (by default decode).",
    "tune": "Search each provider's configs, store the winners, and then run with them.",
    "nightly": "Run, list the open problems, and rebuild the dashboard, all under --out.",
}
_ONLY_WITH = {
    "threshold": ("nightly", "diff", "dashboard"),
    "baseline": ("nightly", "dashboard"),
    "min_speedup": ("compare",),
    "format": ("compare", "diff", "export"),
    "all": ("compare", "diff"),
}
HIDDEN = {
    "run": [*_ONLY_WITH],
    "compare": ["threshold", "baseline", "each_model"],
    "tune": [*_ONLY_WITH, "tune", "untuned"],
    "nightly": ["min_speedup", "format", "all", "resume", "overwrite", "shard", "each_model", "no_plots"],
}
"""The shared flags that a command refuses, or that do nothing for it."""


@o.with_problem_flags
def measure(
    context: typer.Context,
    suites: Annotated[list[str] | None, typer.Argument(help=o.SUITES, show_default=False)] = None,
    providers: o.Providers = None,
    shape: o.Shapes = None,
    filter: o.Filters = None,
    config: o.Configs = None,
    device: o.DeviceName = None,
    shard: o.ShardText = None,
    ray: o.Ray = None,
    each_model: o.EachModel = False,
    out: o.Out = None,
    resume: o.Resume = False,
    overwrite: o.Overwrite = False,
    no_plots: o.NoPlots = False,
    jobs: o.Jobs = None,
    timer: o.Timer = None,
    cache: o.Cache = None,
    regime: o.Regime = None,
    rotation_mib: o.RotationMib = None,
    precision: o.Precision = None,
    budget: o.Budget = None,
    timeout: o.Timeout = None,
    seed: o.Seed = None,
    peak_tflops: o.PeakTflops = None,
    tune: o.Tune = False,
    tune_budget: o.TuneBudget = None,
    tuning: o.Tuning = None,
    untuned: o.Untuned = False,
    threshold: o.Threshold = None,
    baseline: o.Baseline = None,
    min_speedup: o.MinSpeedup = None,
    format: o.Format = None,
    all: o.AllRows = None,
    **problem_flags: Any,
) -> None:
    import gemmbench
    from gemmbench.api import measuring
    from gemmbench.cli.progress import progress_bar

    name, options = str(context.info_name), given_options(context.params) | o.percentages(threshold=threshold)
    sources = o.sources(suites, shape, problem_flags) or (
        ["decode"] if name in ("compare", "nightly") else []
    )
    if not sources:
        raise InputError("name a suite, such as smoke, or give --shape MxNxK")
    for flag, commands in _ONLY_WITH.items():
        if context.params[flag] is not None and name not in commands:
            raise InputError(f"--{flag.replace('_', '-')} goes with {in_words(commands, 'and')}")
    o.check_choice("format", format or "text", ("text", "markdown"))
    if min_speedup is not None and not 0 < min_speedup < math.inf:
        raise InputError(f"--min-speedup must be a positive ratio such as 0.975, not {min_speedup}")
    with progress_bar() as observer:
        source = sources[0] if len(sources) == 1 else sources
        options |= {"observer": observer, "command": o.command()}
        result: Any
        if name == "compare":
            result = measuring.comparison(source, providers, **options)
        elif name == "nightly":
            result = gemmbench.nightly(source, providers, **options)
        else:
            options |= {"tune": "again"} if name == "tune" else {}
            result = measuring.measure_runs(source, providers, **options)
    if name == "compare":
        _show_comparison(result, min_speedup, format, bool(all))
    else:
        (_show_nightly if name == "nightly" else _show_runs)(result)


def _show_runs(runs: "list[Run]") -> None:
    from gemmbench.render.text.terminal import plain_console, print_run

    for run in runs:
        print_run(plain_console(), run)
    # With more shards than problems, some have nothing to do.
    if statuses := [row["status"] for run in runs for row in run.rows]:
        exit_for(statuses)


def _show_comparison(
    comparison: "Comparison", min_speedup: float | None, format: str | None, everything: bool
) -> None:
    from gemmbench.render.comparison_text import gate_text
    from gemmbench.render.text.comparison import print_comparison
    from gemmbench.render.text.markdown import comparison_markdown
    from gemmbench.render.text.terminal import paragraph, plain_console

    failed = comparison.faults(min_speedup) if min_speedup else comparison.failures
    verdict, console = gate_text(comparison, min_speedup) if min_speedup else "", plain_console()
    if format == "markdown":
        print(comparison_markdown(comparison, verdict), end="")
    else:
        if verdict:
            paragraph(console, verdict, style="red" if failed else "green")
        print_comparison(console, comparison, everything)
    if failed:
        raise typer.Exit(1)
    if not any(pair["speedup"] for pair in comparison.pairs):
        raise NothingMeasuredError("the providers have no measured problem in common")


def _show_nightly(nightly: Any) -> None:
    from gemmbench.api.nightly import CHANGES_HEADING
    from gemmbench.render.text.status import print_status
    from gemmbench.render.text.terminal import plain_console, print_changes, print_run, say

    console = plain_console()
    print_run(console, nightly.run)
    say(console)
    if nightly.diff is not None:
        print_changes(console, nightly.diff, heading=CHANGES_HEADING)
        say(console)
    elif nightly.state == "new":
        say(console, "There is no earlier run like this one to compare with.")
    for reason in nightly.damaged:
        say(console, f"warning: skipped {reason}", "yellow")
    print_status(console, nightly.state, nightly.headline, nightly.open)
    say(console, f"Dashboard: {nightly.index}")
    if status := {"regressed": 1, "uncompared": 3}.get(nightly.state):
        raise typer.Exit(status)
    if not any(row["status"] == "ok" for row in nightly.run.rows):
        raise NothingMeasuredError("no provider could run any of the problems")


def given_options(flags: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments of a command's function that the user gave, from its `context.params`."""
    names = [
        "filter",
        "device",
        "out",
        "resume",
        "overwrite",
        "jobs",
        "shard",
        "ray",
        "each_model",
        "tune",
        "tune_budget",
        "tuning",
        "untuned",
        "baseline",
        "picture",
        "sanitizer",
        *(field.name for field in fields(Settings)),
    ]
    values = {name: flags.get(name) for name in names}
    options = {name: v for name, v in values.items() if v is not False and v not in (None, (), [])}
    if flags["config"]:
        options["configs"] = o.parse_configs(flags["config"])
    return options | ({"plots": False} if flags.get("no_plots") else {})


def exit_for(statuses: Iterable[str]) -> None:
    seen = set(statuses)
    if seen.intersection(FAILURES):
        raise typer.Exit(1)
    if "ok" not in seen:
        raise NothingMeasuredError("no provider could run any of the problems")
