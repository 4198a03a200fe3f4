"""The commands that work on stored runs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gemmbench.cli import options as o

RunFolder = Annotated[Path, typer.Argument(help="A run folder.", show_default=False)]


def diff(
    old: Annotated[
        Path,
        typer.Argument(help="A run, or a folder of runs. Alone, a folder stands for its last two like runs."),
    ] = Path("results"),
    new: Annotated[
        Path | None, typer.Argument(help="A run, or a folder of runs, for its latest.", show_default=False)
    ] = None,
    filter: o.Filters = None,
    threshold: o.Threshold = None,
    noise: Annotated[
        str | None, typer.Option(metavar="PERCENT", help="How far like runs differ. Default: estimated.")
    ] = None,
    allow_unlike: Annotated[
        bool, typer.Option("--allow-unlike", help="Compare other devices or timing settings.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Also list the rows that stayed the same.")
    ] = False,
    format: Annotated[str, typer.Option(metavar="F", help="text, markdown or json.")] = "text",
) -> None:
    """Say for each row whether NEW is slower, faster, the same or undecided.

    Exit 1 on a regression, and 3 if too little could be decided to rule one out.
    """
    from gemmbench.analysis.diff import diff_runs
    from gemmbench.history.finding import two_runs
    from gemmbench.render.exports import diff_json
    from gemmbench.render.text.markdown import changes_markdown
    from gemmbench.render.text.terminal import plain_console, print_changes

    o.check_choice("format", format, ("text", "markdown", "json"))
    percentages = o.percentages(threshold=threshold, noise=noise)
    terms = filter or ()
    changes = diff_runs(*two_runs(old, new, terms), **percentages, allow_unlike=allow_unlike, terms=terms)
    if format == "markdown":
        print(changes_markdown(changes, everything), end="")
    elif format == "json":
        print(diff_json(changes), end="")
    else:
        print_changes(plain_console(), changes, everything)
    raise typer.Exit({"regressed": 1, "inconclusive": 3, "fine": 0}[changes.state])


def report(
    run: RunFolder,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="An .html file or a folder. Default: RUN/report.html.")
    ] = None,
) -> None:
    """Write a run as one self-contained HTML page."""
    from gemmbench.api import reading

    print(reading.write_report(run, out))


def dashboard(
    folder: Annotated[
        Path, typer.Argument(help="Every run under this folder is included.", show_default=False)
    ],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="SITE", help="The site's folder.")] = Path(
        "site"
    ),
    threshold: o.Threshold = None,
    baseline: o.Baseline = None,
) -> None:
    """Write a static site: the open problems, each row's history, and status.json."""
    from gemmbench.api import reading

    site = reading.dashboard(folder, out, **o.percentages(threshold=threshold), baseline=baseline)
    for reason in site.damaged:
        print(f"warning: skipped {reason}", file=sys.stderr)
    print(site.index)


def accept(
    folder: Annotated[Path, typer.Argument(help="The runs are under this folder.")] = Path("results/nightly"),
    filter: o.Filters = None,
    provider: Annotated[str | None, typer.Option(metavar="NAME", help="Only this provider's rows.")] = None,
    kind: Annotated[
        str | None, typer.Option(metavar="K", help="Only slower, drift, failed, lost or uncompared.")
    ] = None,
    id: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="ID", help="Only this problem, as the dashboard names it."),
    ] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="Why; the dashboard shows it.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Take back the latest matching acceptance.")] = False,
    threshold: o.Threshold = None,
    baseline: o.Baseline = None,
) -> None:
    """Accept open problems, so that their rows are judged from there. A failure needs --id or --kind."""
    from gemmbench.api import reading
    from gemmbench.render.text.status import print_status
    from gemmbench.render.text.terminal import plain_console

    entries = reading.accept(
        folder,
        filter=filter or (),
        provider=provider,
        kind=kind,
        id=id or (),
        note=note,
        undo=undo,
        baseline=baseline,
        **o.percentages(threshold=threshold),
    )
    done = "Acceptances taken back" if undo else "Rows accepted"
    headline = f"{done}: {len(entries)}. The next nightly or dashboard shows it."
    print_status(plain_console(), "accepted", headline, entries, commands=not undo)


def export(
    run: RunFolder,
    format: Annotated[
        str, typer.Option(metavar="F", help="markdown, json, github-benchmark, infersim or best.")
    ],
    provider: Annotated[str | None, typer.Option(metavar="NAME", help="Keep only this provider.")] = None,
    dtype: Annotated[str | None, typer.Option(metavar="D", help="Keep only this dtype.")] = None,
    filter: o.Filters = None,
    peak_tflops: o.PeakTflops = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write this file, in place of standard output.")
    ] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Print a run in another tool's format."""
    from gemmbench.api import reading

    text = reading.export(
        run, format, provider=provider, dtype=dtype, filter=filter or (), peak_tflops=peak_tflops
    )
    o.deliver(text, out, overwrite)


def merge(
    runs: Annotated[list[Path], typer.Argument(help="The shards' run folders.", show_default=False)],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The merged run's folder.")],
    allow_missing: Annotated[
        bool, typer.Option("--allow-missing", help="Merge what there is, as an unfinished run.")
    ] = False,
    overwrite: o.Overwrite = False,
    no_plots: o.NoPlots = False,
) -> None:
    """Join the shards of a run."""
    from gemmbench.api import reading

    merged = reading.merge(runs, out, allow_missing=allow_missing, overwrite=overwrite, plots=not no_plots)
    print(f"{len(merged.rows)} rows in {merged.path}")
