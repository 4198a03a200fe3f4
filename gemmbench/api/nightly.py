"""The nightly job: run, judge the history, and rebuild the site."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gemmbench.analysis.conditions import differences, on_cpu
from gemmbench.analysis.diff import Diff, check_percentage, diff_runs
from gemmbench.api import measuring, reading
from gemmbench.core.errors import InputError, NothingMeasuredError
from gemmbench.core.files import head, not_ours, write_atomically
from gemmbench.history.runs import find_runs, timing_of
from gemmbench.render.html.dashboard_site import check_site
from gemmbench.render.status import Entry
from gemmbench.render.text.markdown import changes_markdown, run_markdown, status_markdown
from gemmbench.store.manifest import load_manifest
from gemmbench.store.reader import Run, RunLike, load_run

if TYPE_CHECKING:
    import pandas as pd

CHANGES_HEADING = "This run against one other"


@dataclass(frozen=True)
class Nightly:
    run: Run
    diff: Diff | None
    """Against the baseline, or else the last like run. None if there is neither."""
    index: Path
    damaged: list[str]
    open: list[Entry] = field(default_factory=list)
    """The open problems, as in status.json."""
    state: str = "new"
    headline: str = ""

    @property
    def changes(self) -> "pd.DataFrame | None":
        return self.diff.frame() if self.diff else None


def nightly(
    suites: measuring.Suites,
    providers: measuring.Providers | None = None,
    *,
    out: str | os.PathLike[str] = "results/nightly",
    threshold: float = 3.0,
    baseline: "RunLike | None" = None,
    **options: Any,
) -> Nightly:
    """Add a run to `out`/runs, write `out`/summary.md, and rebuild `out`/site. `options` go to `run`."""
    home, runs = Path(out), Path(out, "runs")
    check_percentage("threshold", threshold)
    for name in ("resume", "overwrite", "shard", "each_model"):
        if options.get(name):
            raise InputError(
                f"nightly makes one whole, new run on one model, so --{name.replace('_', '-')} does not apply"
            )
    _check_summary(home / "summary.md")
    check_site(home / "site")
    fixed = reading.whole_baseline(baseline)
    needs_gpu = options.get("device") != "cpu" and _watches_a_gpu(runs)
    if needs_gpu and options.get("device", "auto") == "auto":
        options["device"] = "cuda"  # or a lost GPU would start a CPU's history, with nothing wrong in it
    (run,) = measuring.measure_runs(suites, providers, under=runs, **{"plots": False, **options})
    if needs_gpu and on_cpu(run.manifest):  # by --device all
        raise NothingMeasuredError(
            f"{runs} has a GPU's runs, but no GPU was found; for the CPU, give --device cpu"
        )
    changes = _against_baseline(run, fixed, threshold) if fixed else _against_previous(run, runs, threshold)
    site = reading.dashboard(runs, home / "site", threshold=threshold, baseline=fixed)
    tonight = run_markdown(run) if changes is None else changes_markdown(changes, heading=CHANGES_HEADING)
    write_atomically({home / "summary.md": f"{status_markdown(site)}\n{tonight}"})
    return Nightly(run, changes, site.index, site.damaged, site.open, site.state, site.headline)


def _check_summary(path: Path) -> None:
    """The second form is that of release 0.1."""
    ours = r"## gemmbench: (\d+ r|No)|### .+ on .+\s+(Compared|Median latency in) "
    if os.path.lexists(path) and not re.match(ours, head(path)):
        raise not_ours(path, "summary")


def _watches_a_gpu(root: Path) -> bool:
    earlier = find_runs(root, damaged=[]) if root.is_dir() else []
    return any(not on_cpu(load_manifest(summary.path)) for summary in earlier)


def _against_baseline(run: Run, baseline: Run, threshold: float) -> Diff | None:
    if unlike := list(map(str, differences(timing_of(baseline.manifest), timing_of(run.manifest)))):
        raise InputError(
            f"the baseline {baseline.path} is unlike the new run {run.path} ({'; '.join(unlike)})"
        )
    try:
        return diff_runs(baseline, run, threshold)
    except (InputError, NothingMeasuredError):  # such as lost samples, which the open problems do without
        return None


def _against_previous(run: Run, root: Path, threshold: float) -> Diff | None:
    """The dashboard names damaged runs, so here they are just passed over."""
    for summary in reversed(find_runs(root, damaged=[])):
        if summary.finished and summary.path != run.path and summary.timing == timing_of(run.manifest):
            try:
                earlier = load_run(summary.path)
                if earlier.manifest["suite"]["name"] == run.manifest["suite"]["name"]:
                    return diff_runs(earlier, run, threshold)
            except (InputError, NothingMeasuredError):
                continue
    return None
