"""The commands that measure: run, compare, tune and nightly. They share one set of flags."""

import shlex
import sys
from collections.abc import Iterable
from dataclasses import fields
from typing import Annotated, Any

import typer

from gemmbench.cli import options as o
from gemmbench.errors import InputError, NothingMeasuredError
from gemmbench.problem import OPTIONS
from gemmbench.settings import Settings
from gemmbench.store.table import FAILURES

HELP = {
    "run": "Check and time each provider on each problem, and write a run folder.",
    "compare": "Set providers side by side, the first as the baseline: from a run folder, "
    "or by measuring suites (by default decode).",
    "tune": "Search each provider's configs, store the winners, and then run with them.",
    "nightly": "Run, list the open problems, and rebuild the dashboard, all under --out.",
}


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
    **problem_flags: Any,
) -> None:
    import gemmbench
    from gemmbench.cli.progress import progress_bar

    name, options = str(context.info_name), _run_options(context.params) | o.percentages(threshold=threshold)
    sources = _sources(suites, shape, problem_flags) or (["decode"] if name in ("compare", "nightly") else [])
    if not sources:
        raise InputError("name a suite, such as smoke, or give --shape MxNxK")
    if threshold and name != "nightly":
        raise InputError("--threshold goes with nightly, diff and dashboard")
    if baseline and name != "nightly":
        raise InputError("--baseline goes with nightly and dashboard")
    with progress_bar() as observer:
        source = sources[0] if len(sources) == 1 else sources
        result = getattr(gemmbench, name)(source, providers, **options, observer=observer, command=_command())
    {"compare": _show_comparison, "nightly": _show_nightly}.get(name, _show_run)(result)


def _show_run(frame: Any) -> None:
    from gemmbench import load_run
    from gemmbench.report.terminal import plain_console, print_run

    for path in frame.attrs["paths"]:
        print_run(plain_console(), load_run(path))
    if len(frame):  # with more shards than problems, some have nothing to do
        _exit_for(frame["status"])


def _show_comparison(frame: Any) -> None:
    from gemmbench import geometric_means
    from gemmbench.report.terminal import plain_console, print_comparison

    print_comparison(plain_console(), frame, geometric_means(frame))
    if frame.attrs["failed_rows"]:
        raise typer.Exit(1)
    if frame["speedup"].isna().all():
        raise NothingMeasuredError("the providers have no measured problem in common")


def _show_nightly(nightly: Any) -> None:
    from gemmbench.nightly_job import CHANGES_HEADING
    from gemmbench.report.terminal import plain_console, print_changes, print_run, say
    from gemmbench.report.terminal_status import print_status

    console = plain_console()
    print_run(console, nightly.run)
    say(console)
    if nightly.changes is not None:
        print_changes(console, nightly.changes, heading=CHANGES_HEADING)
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


def _command() -> str:
    return shlex.join(["gemmbench", *sys.argv[1:]])


def _sources(suites: list[str] | None, shapes: list[str] | None, flags: dict[str, Any]) -> list[Any]:
    from gemmbench.suite.load import suite_from_flags

    options = {
        name: o.split_commas(value) if OPTIONS[name].listed else [str(value)]
        for name, value in flags.items()
        if value
    }
    if shapes:
        entry = {name: values if OPTIONS[name].listed else values[0] for name, values in options.items()}
        return [*(suites or ()), suite_from_flags(shapes, **entry)]
    for name, values in options.items():
        term = f"{name}={','.join(values)}"
        raise InputError(f"{OPTIONS[name].flag} goes with --shape; to narrow a suite, use --filter {term}")
    return list(suites or ())


def _run_options(flags: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `api.run` that the user gave."""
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
        *(field.name for field in fields(Settings)),
    ]
    options = {
        name: flags[name] for name in names if flags[name] is not False and flags[name] not in (None, (), [])
    }
    if flags["config"]:
        options["configs"] = o.parse_configs(flags["config"])
    return options | ({"plots": False} if flags["no_plots"] else {})


def _exit_for(statuses: Iterable[str]) -> None:
    seen = set(statuses)
    if seen.intersection(FAILURES):
        raise typer.Exit(1)
    if "ok" not in seen:
        raise NothingMeasuredError("no provider could run any of the problems")
