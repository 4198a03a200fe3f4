"""The commands for someone who is writing a kernel: check and profile."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gemmbench.cli import flags as f
from gemmbench.cli.measuring import measure
from gemmbench.cli.options import Flag, takes
from gemmbench.cli.output import exit_for_rows
from gemmbench.cli.progress import progress_bar
from gemmbench.core.errors import InputError
from gemmbench.render.text.check import check_blocks
from gemmbench.render.text.terminal import show

_ONE_DEVICE = f.SHARED["device"]._replace(help="cpu or cuda:N. Default: the first GPU, else the CPU.")
_FLAGS = [*f.shared("filter", "configs"), *f.SHAPE, _ONE_DEVICE, *f.shared("timeout", "seed")]


@takes(
    Flag("--picture FILE.png", "Draw where the output is wrong.", Path),
    Flag("--sanitizer TOOL", "Also run compute-sanitizer: memcheck, racecheck, initcheck or synccheck."),
    *_FLAGS,
    *f.shared("jobs"),
)
def check(
    provider: Annotated[str, typer.Argument(help="A name, file.py:FUNCTION, file.py:CLASS or file.cu.")],
    suites: Annotated[list[str] | None, typer.Argument(help=f"{f.SUITES} Default: conformance.")] = None,
    **options: Any,
) -> None:
    """Check one provider without timing it, and say where and how a result is wrong."""
    from gemmbench.api import checking

    sources = f.sources(suites, options) or "conformance"
    with progress_bar() as observer:
        verdicts = checking.check_provider(provider, sources, **options, observer=observer)
    show(check_blocks(verdicts))
    if "picture" in options:
        print(f"Picture: {verdicts.picture}" if verdicts.picture else "No wrong element to draw.")
    if verdicts.sanitized and not verdicts.sanitized.clean:
        raise typer.Exit(1)
    exit_for_rows(verdicts.rows)


@takes(*f.shared("providers"), *_FLAGS, *f.shared("out", "tuning", "untuned"))
def profile(
    suites: Annotated[
        list[str] | None, typer.Argument(help="A suite that --filter narrows to one problem.")
    ] = None,
    **options: Any,
) -> None:
    """Check and time one problem, then show each provider's kernels by Nsight Compute's counters."""
    from gemmbench.api import profiling
    from gemmbench.render.text.profile import profile_blocks

    if not (sources := f.sources(suites, options)):
        raise InputError("give --shape MxNxK, or a suite and a --filter that leaves one problem")
    profiled = measure(profiling.profile_problem, sources, options)
    show(profile_blocks(profiled))
    exit_for_rows(profiled.run.rows)
