"""The commands that work on stored runs."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import gemmbench
from gemmbench.cli import flags as f
from gemmbench.cli.options import Flag, choice, percentage, takes
from gemmbench.cli.output import deliver, exit_for_state
from gemmbench.render.exports import diff_json
from gemmbench.render.text.diff import diff_blocks
from gemmbench.render.text.markdown import markdown
from gemmbench.render.text.terminal import show

RunFolder = Annotated[Path, typer.Argument(help="A run folder.")]


@takes(
    Flag(
        "--noise PERCENT",
        "How far like runs differ. Default: estimated.",
        read=partial(percentage, "--noise"),
    ),
    Flag("--allow-unlike", "Compare other devices or timing settings."),
    Flag("--all", "Also list the rows that stayed the same."),
    Flag(
        "--format F",
        "text (default), markdown or json.",
        read=partial(choice, "format", ("text", "markdown", "json")),
    ),
    *f.shared("filter", "threshold"),
)
def diff(
    old: Annotated[
        Path,
        typer.Argument(help="A run, or a folder of runs. Alone, a folder stands for its last two like runs."),
    ] = Path("results"),
    new: Annotated[Path | None, typer.Argument(help="A run, or a folder of runs, for its latest.")] = None,
    *,
    all: bool = False,
    format: str = "text",
    **options: Any,
) -> None:
    """Say for each row whether NEW is slower, faster, the same or undecided.

    Exit 1 on a regression, and 3 if too little could be decided to rule one out.
    """
    from gemmbench.api import reading

    changes = reading.changes(old, new, **options)
    if format == "markdown":
        print(markdown(diff_blocks(changes, all), whole=all), end="")
    elif format == "json":
        print(diff_json(changes), end="")
    else:
        show(diff_blocks(changes, all))
    exit_for_state(changes.state)


@takes(Flag("--out -o PATH", "An .html file or a folder. Default: RUN/report.html.", Path))
def report(run: RunFolder, **options: Any) -> None:
    """Write a run as one self-contained HTML page."""
    print(gemmbench.write_report(run, **options))


@takes(Flag("--out -o SITE", "The site's folder. Default: site.", Path), *f.shared("threshold", "baseline"))
def dashboard(
    folder: Annotated[Path, typer.Argument(help="Every run under this folder is included.")],
    *,
    out: Path = Path("site"),
    **options: Any,
) -> None:
    """Write a static site: the open problems, each row's history, and status.json."""
    site = gemmbench.dashboard(folder, out, **options)
    for reason in site.damaged:
        print(f"warning: skipped {reason}", file=sys.stderr)
    print(site.index)


@takes(
    Flag("--provider NAME", "Only this provider's rows."),
    Flag("--kind K", "Only slower, drift, failed, lost or uncompared."),
    Flag("--id ID", "Only this problem, as the dashboard names it.", list[str]),
    Flag("--note TEXT", "Why; the dashboard shows it."),
    Flag("--undo", "Take back the latest matching acceptance."),
    *f.shared("filter", "threshold", "baseline"),
)
def accept(
    folder: Annotated[Path, typer.Argument(help="The runs are under this folder.")] = Path("results/nightly"),
    *,
    undo: bool = False,
    **options: Any,
) -> None:
    """Accept open problems, so that their rows are judged from there. A failure needs --id or --kind."""
    from gemmbench.render.text.status import status_blocks

    entries = gemmbench.accept(folder, undo=undo, **options)
    done = "Acceptances taken back" if undo else "Rows accepted"
    headline = f"{done}: {len(entries)}. The next nightly or dashboard shows it."
    show(status_blocks("accepted", headline, entries, commands=not undo))


@takes(
    Flag("--format F", "markdown, json, github-benchmark, infersim, best, steps or vllm.", required=True),
    Flag("--provider NAME", "Keep only this provider."),
    Flag("--dtype D", "Keep only this dtype."),
    Flag("--out -o FILE", "Write this file, in place of standard output; for vllm, this folder.", Path),
    *f.shared("filter", "peak_tflops", "overwrite"),
)
def export(run: RunFolder, *, out: Path | None = None, overwrite: bool = False, **options: Any) -> None:
    """Print a run in another tool's format."""
    if options["format"] == "vllm":
        print(gemmbench.export(run, out=out, overwrite=overwrite, **options), end="")
    else:
        deliver(gemmbench.export(run, **options), out, overwrite)


@takes(
    Flag("--out -o DIR", "The merged run's folder.", Path, required=True),
    Flag("--allow-missing", "Merge what there is, as an unfinished run."),
    *f.shared("overwrite", "plots"),
)
def merge(
    runs: Annotated[list[Path], typer.Argument(help="The shards' run folders.")], **options: Any
) -> None:
    """Join the shards of a run."""
    merged = gemmbench.merge(runs, **options)
    print(f"{len(merged.rows)} rows in {merged.path}")
