"""The commands. Their imports are late, so that `--help` stays quick."""

import shlex
import sys
from collections.abc import Iterable
from dataclasses import fields
from typing import Annotated, Any

import typer

from gemmbench.cli import options as o
from gemmbench.errors import InputError, NothingMeasuredError
from gemmbench.settings import Settings
from gemmbench.store.table import FAILURES, PROBLEM_COLUMNS, format_csv

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_SUITES = "YAML files, or the names of shipped suites such as decode."


def _version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(f"gemmbench {metadata.version('gemmbench')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Checked, fair GEMM benchmarks.

    Exit status: 0 fine, 1 a wrong or failed row, 2 bad usage or input, 3 nothing could be measured.
    """


@app.command()
def run(
    context: typer.Context,
    suites: Annotated[list[str] | None, typer.Argument(help=_SUITES, show_default=False)] = None,
    providers: o.Providers = None,
    shape: o.Shapes = None,
    dtype: o.DTypes = None,
    layout: o.Layouts = None,
    out_dtype: o.OutDTypes = None,
    filter: o.Filters = None,
    config: o.Configs = None,
    device: o.DeviceName = None,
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
) -> None:
    """Check and time each provider on each problem, and write a run folder."""
    from gemmbench import api, load_run
    from gemmbench.cli.progress import progress_bar
    from gemmbench.report.terminal import print_run

    sources = _sources(suites, context.params)
    if not sources:
        raise InputError("name a suite, such as smoke, or give --shape MxNxK")
    with progress_bar() as observer:
        frame = api.run(
            sources, providers, **_run_options(context.params), observer=observer, command=_command()
        )
    print_run(_console(), load_run(frame.attrs["path"]))
    _exit_for(frame["status"])


@app.command()
def compare(
    context: typer.Context,
    sources: Annotated[
        list[str] | None,
        typer.Argument(help="A run folder, or suites to measure. Default: decode.", show_default=False),
    ] = None,
    providers: o.Providers = None,
    shape: o.Shapes = None,
    dtype: o.DTypes = None,
    layout: o.Layouts = None,
    out_dtype: o.OutDTypes = None,
    filter: o.Filters = None,
    config: o.Configs = None,
    device: o.DeviceName = None,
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
) -> None:
    """Set providers side by side, the first as the baseline."""
    from gemmbench import api, geometric_means
    from gemmbench.cli.progress import progress_bar
    from gemmbench.report.terminal import print_comparison

    chosen, options = _sources(sources, context.params) or ["decode"], _run_options(context.params)
    with progress_bar() as observer:
        source = chosen[0] if len(chosen) == 1 else chosen
        frame = api.compare(source, providers, **options, observer=observer, command=_command())
    print_comparison(_console(), frame, geometric_means(frame))
    if frame.attrs["failed_rows"]:
        raise typer.Exit(1)
    if frame["speedup"].isna().all():
        raise NothingMeasuredError("the providers have no measured problem in common")


@app.command()
def cases(
    suites: Annotated[list[str], typer.Argument(help=_SUITES, show_default=False)],
    filter: o.Filters = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print the problem columns as CSV.")] = False,
) -> None:
    """List a suite's expanded problems, measuring nothing."""
    from gemmbench import api

    listed = api.select(suites, filter or ()).cases
    if csv:
        print(format_csv((case.columns() for case in listed), PROBLEM_COLUMNS), end="")
        return
    width = max(len(case.label) + 2 if case.label else 0 for case in listed)
    for case in listed:
        print(f"{case.label:{width}}{case.problem}" + (f"  x{case.count}" if case.count > 1 else ""))
    print(f"{len(listed)} problem{'s' * (len(listed) > 1)}")


@app.command("providers")
def list_providers(providers: o.Providers = None, device: o.DeviceName = None) -> None:
    """Show what is installed, whether it really runs here, and the fix if not."""
    from gemmbench import api
    from gemmbench.report.terminal import print_table, say

    rows, console = api.providers(providers, device=device or "auto").to_dict("records"), _console()
    columns = ["provider", "status", "version", "device"]
    print_table(console, columns, ([row[column] for column in columns] for row in rows), left=len(columns))
    for row in rows:
        if row["reason"]:
            say(console, f"{row['provider']}: {row['reason']}")


def _console() -> Any:
    from rich.console import Console

    return Console(highlight=False)


def _command() -> str:
    return shlex.join(["gemmbench", *sys.argv[1:]])


def _sources(suites: list[str] | None, flags: dict[str, Any]) -> list[Any]:
    from gemmbench.suite.load import suite_from_flags

    options = {key: o.split_commas(flags[key]) for key in ("dtype", "layout", "out_dtype") if flags[key]}
    if flags["shape"]:
        return [*(suites or ()), suite_from_flags(flags["shape"], **options)]
    for key, values in options.items():
        flag, term = key.replace("_", "-"), f"{key}={','.join(values)}"
        raise InputError(f"--{flag} goes with --shape; to narrow a suite, use --filter {term}")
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
