"""The commands for someone who is writing a kernel: check and profile."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gemmbench.cli import options as o
from gemmbench.cli.measuring import exit_for, given_options
from gemmbench.core.errors import InputError

OneDevice = Annotated[
    str | None,
    typer.Option("--device", metavar="NAME", help="cpu or cuda:N. Default: the first GPU, else the CPU."),
]


@o.with_problem_flags
def check(
    context: typer.Context,
    provider: Annotated[
        str, typer.Argument(help="A name, file.py:FUNCTION, file.py:CLASS or file.cu.", show_default=False)
    ],
    suites: Annotated[
        list[str] | None, typer.Argument(help=f"{o.SUITES} Default: conformance.", show_default=False)
    ] = None,
    shape: o.Shapes = None,
    filter: o.Filters = None,
    config: o.Configs = None,
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw where the output is wrong.")
    ] = None,
    sanitizer: Annotated[
        str | None,
        typer.Option(
            metavar="TOOL", help="Also run compute-sanitizer: memcheck, racecheck, initcheck or synccheck."
        ),
    ] = None,
    device: OneDevice = None,
    jobs: o.Jobs = None,
    timeout: o.Timeout = None,
    seed: o.Seed = None,
    **problem_flags: Any,
) -> None:
    """Check one provider without timing it, and say where and how a result is wrong."""
    from gemmbench.api import checking
    from gemmbench.cli.progress import progress_bar
    from gemmbench.render.text.check import print_check
    from gemmbench.render.text.terminal import plain_console, say

    sources = o.sources(suites, shape, problem_flags) or "conformance"
    options = given_options(context.params)
    with progress_bar() as observer:
        verdicts = checking.check(provider, sources, **options, observer=observer)
    print_check(console := plain_console(), verdicts)
    if picture:
        say(console, f"Picture: {picture}" if verdicts.attrs["picture"] else "No wrong element to draw.")
    if (sanitized := verdicts.attrs["sanitizer"]) and not sanitized.clean:
        raise typer.Exit(1)
    exit_for(verdicts["status"])


@o.with_problem_flags
def profile(
    context: typer.Context,
    suites: Annotated[
        list[str] | None,
        typer.Argument(help="A suite that --filter narrows to one problem.", show_default=False),
    ] = None,
    providers: o.Providers = None,
    shape: o.Shapes = None,
    filter: o.Filters = None,
    config: o.Configs = None,
    device: OneDevice = None,
    out: o.Out = None,
    timeout: o.Timeout = None,
    seed: o.Seed = None,
    tuning: o.Tuning = None,
    untuned: o.Untuned = False,
    **problem_flags: Any,
) -> None:
    """Check and time one problem, then show each provider's kernels by Nsight Compute's counters."""
    from gemmbench import load_run
    from gemmbench.api import profiling
    from gemmbench.cli.progress import progress_bar
    from gemmbench.render.text.profile import print_profile
    from gemmbench.render.text.terminal import plain_console

    if not (sources := o.sources(suites, shape, problem_flags)):
        raise InputError("give --shape MxNxK, or a suite and a --filter that leaves one problem")
    options = given_options(context.params)
    with progress_bar() as observer:
        kernels = profiling.profile(sources, providers, **options, observer=observer, command=o.command())
    print_profile(plain_console(), run := load_run(kernels.attrs["path"]), kernels)
    exit_for(row["status"] for row in run.rows)
