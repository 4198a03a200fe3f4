"""The commands that work on stored runs, as Python functions. None of them imports torch."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gemmbench.analysis.diff import Diff, diff_runs
from gemmbench.analysis.totals import StepTotal, step_totals
from gemmbench.core.dtypes import canonical_dtype
from gemmbench.core.errors import InputError, unknown
from gemmbench.core.settings import Settings
from gemmbench.history.accepting import Wanted, accept_problems, undo_acceptances
from gemmbench.history.finding import two_runs
from gemmbench.history.review import Review
from gemmbench.render.exports import FORMATS
from gemmbench.render.html.dashboard_site import write_site
from gemmbench.render.status import Site, accepted_entry
from gemmbench.render.text.terminal import plain_text
from gemmbench.render.vllm_files import write_vllm_files
from gemmbench.store.frames import returning_frame
from gemmbench.store.merging import merge_runs
from gemmbench.store.ownership import REPORT
from gemmbench.store.reader import Run, RunLike, load_run
from gemmbench.suite.model import filter_terms

PathLike = str | os.PathLike[str]


def changes(
    old: RunLike,
    new: "RunLike | None" = None,
    *,
    threshold: float = 3.0,
    noise: float | None = None,
    allow_unlike: bool = False,
    filter: str | Sequence[str] = (),
) -> Diff:
    """A `verdict` for each row; `attrs["regressions"]` counts the slower, broken and gone ones.

    `attrs["state"]` is regressed, inconclusive or fine.
    A folder of runs stands for its latest that is like the other run; without `new`, for its last two.
    `threshold` and `noise` are percentages. By default the noise between runs is estimated from the rows.
    """
    terms = filter_terms(filter)
    return diff_runs(*two_runs(old, new, terms), threshold, noise, allow_unlike, terms)


diff = returning_frame("diff", changes, Diff.frame)


def write_report(run: RunLike, out: PathLike | None = None) -> Path:
    """Write one self-contained HTML page, by default report.html in the run's folder, and return its path."""
    from gemmbench.render.html import run_page

    run = load_run(run)
    path = run.path if out is None else Path(out)
    return run_page.write_report(run, path if path.suffix in (".html", ".htm") else path / REPORT)


def dashboard(
    root: PathLike, out: PathLike, *, threshold: float = 3.0, baseline: "RunLike | None" = None
) -> Site:
    """Write a static site over all the runs under `root`.

    The result has `index`, `runs`, `damaged`, the `open` and `accepted` problems, and the `state`.
    """
    return write_site(Review(Path(root), threshold, baseline), Path(out))


def accept(
    root: PathLike = "results/nightly",
    *,
    filter: str | Sequence[str] = (),
    provider: str | None = None,
    kind: str | None = None,
    id: str | Sequence[str] = (),
    note: str = "",
    undo: bool = False,
    threshold: float = 3.0,
    baseline: "RunLike | None" = None,
) -> list[dict[str, Any]]:
    """Accept the matching open problems of the runs under `root`, and return them as status.json has them.

    A failure is accepted only by its `id` or by `kind="failed"`. `undo` takes back the latest matching
    acceptance instead.
    """
    if undo and note:
        raise InputError("--undo removes the record, so it takes no --note")
    review = Review(Path(root), threshold, baseline)
    wanted = Wanted(filter_terms(filter), provider, kind, [id] if isinstance(id, str) else id)
    done = undo_acceptances(review, wanted) if undo else accept_problems(review, wanted, note)
    return [accepted_entry(review, accepted) for accepted in done]


def export(
    run: RunLike,
    format: str,
    *,
    provider: str | None = None,
    dtype: str | None = None,
    filter: str | Sequence[str] = (),
    peak_tflops: float | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> str:
    """The run as markdown, json, github-benchmark, infersim, best or steps.

    The format vllm is files, which go into the folder `out`. The text then says what they gain.
    """
    if format not in (formats := [*FORMATS, "vllm"]):
        raise InputError(unknown("format", format, formats))
    if (format == "vllm") != (out is not None):
        raise InputError("the format vllm, and only it, is written into a folder: give that with --out")
    run = load_run(run).filtered(filter)
    rows = run.rows
    for column, wanted in (("provider", provider), ("dtype", dtype and canonical_dtype(dtype))):
        found = dict.fromkeys(row[column] for row in rows)
        if wanted and wanted not in found:
            raise InputError(f"{run.path}: {unknown(column, wanted, found)}")
        rows = [row for row in rows if not wanted or row[column] == wanted]
    if peak := Settings(peak_tflops=peak_tflops).peak_tflops:
        rows = [{**row, "mfu": row["tflops"] and row["tflops"] / peak} for row in rows]
    run = replace(run, rows=rows)
    return FORMATS[format](run) if out is None else plain_text(write_vllm_files(run, Path(out), overwrite))


def totals(run: RunLike, providers: Sequence[str] | None = None) -> list[StepTotal]:
    """For a suite with counts, each provider's GEMM time for each model step. The first is the baseline."""
    return step_totals(load_run(run), providers)


def merge(
    runs: Sequence[RunLike],
    out: PathLike,
    *,
    allow_missing: bool = False,
    overwrite: bool = False,
    plots: bool = True,
) -> Run:
    """Join shards into one run. Unlike runs are refused, and missing or doubled rows are named."""
    merged = merge_runs([load_run(run) for run in runs], Path(out), allow_missing, overwrite)
    if plots:
        from gemmbench.render.plots.figures import write_plots

        write_plots(merged)
    return merged
