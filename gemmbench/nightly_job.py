"""The nightly job: run, compare with the last like run, and rebuild the site."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gemmbench import analysis, api
from gemmbench.errors import InputError, NothingMeasuredError
from gemmbench.files import head, not_ours, write_atomically
from gemmbench.report.changes import check_percentage
from gemmbench.report.conditions import COMPARABLE, conditions
from gemmbench.report.history import find_runs
from gemmbench.report.markdown import changes_markdown, run_markdown
from gemmbench.report.pages import check_replaceable
from gemmbench.store.reader import Run, load_run

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Nightly:
    run: Run
    changes: "pd.DataFrame | None"
    """None if there is no earlier run to compare with."""
    index: Path
    damaged: list[str]


def nightly(
    suites: api.Suites,
    providers: api.Providers | None = None,
    *,
    out: str | os.PathLike[str] = "results/nightly",
    threshold: float = 3.0,
    **options: Any,
) -> Nightly:
    """Add a run to `out`/runs, write `out`/summary.md, and rebuild `out`/site. `options` go to `run`."""
    home = Path(out)
    check_percentage("threshold", threshold)
    for name in ("resume", "overwrite", "shard", "each_model"):
        if options.get(name):
            raise InputError(
                f"nightly makes one whole, new run on one model, so --{name.replace('_', '-')} does not apply"
            )
    _check_summary(home / "summary.md")
    check_replaceable(home / "site/index.html")
    run = load_run(
        api.run(suites, providers, under=home / "runs", **{"plots": False, **options}).attrs["path"]
    )
    changes = _against_previous(run, home / "runs", threshold)
    site = analysis.dashboard(home / "runs", home / "site", threshold=threshold)
    write_atomically(
        {home / "summary.md": run_markdown(run) if changes is None else changes_markdown(changes)}
    )
    return Nightly(run, changes, site.index, site.damaged)


def _check_summary(path: Path) -> None:
    if os.path.lexists(path) and not re.match(r"### .+ on .+\s+(Compared|Median latency in) ", head(path)):
        raise not_ours(path, "summary")


def _against_previous(run: Run, root: Path, threshold: float) -> "pd.DataFrame | None":
    """The dashboard names damaged runs, so here they are just passed over."""
    ours = conditions(run.manifest)
    for summary in reversed(find_runs(root, damaged=[])):
        if (
            summary.finished
            and summary.path != run.path
            and all(summary.conditions.get(c) == ours[c] for c in COMPARABLE)
        ):
            try:
                earlier = load_run(summary.path)
                if earlier.manifest["suite"]["name"] == run.manifest["suite"]["name"]:
                    return analysis.diff(earlier, run, threshold=threshold)
            except (InputError, NothingMeasuredError):
                continue
    return None
