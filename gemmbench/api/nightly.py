"""The nightly job: run, judge the history, and rebuild the site."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemmbench.analysis.conditions import on_cpu
from gemmbench.analysis.diff import Diff, check_percentage, diff_runs, unlikeness
from gemmbench.api import measuring, reading
from gemmbench.core.errors import InputError, NothingMeasuredError
from gemmbench.core.files import head, not_ours, write_atomically
from gemmbench.history.finding import like_runs
from gemmbench.history.review import whole_baseline
from gemmbench.history.runs import find_runs
from gemmbench.render.html.dashboard_site import check_site
from gemmbench.render.status import Site
from gemmbench.render.text.diff import diff_blocks
from gemmbench.render.text.markdown import markdown
from gemmbench.render.text.status import status_markdown
from gemmbench.store.frames import Frame
from gemmbench.store.manifest import load_manifest
from gemmbench.store.reader import Run, RunLike


@dataclass(frozen=True)
class Nightly(Site):
    run: Run
    diff: Diff | None
    """Against the baseline, or else the last like run. None if there is neither."""

    @property
    def changes(self) -> "Frame | None":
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
    fixed = whole_baseline(baseline)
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
    tonight = markdown(diff_blocks(changes, is_verdict=False)) if changes else reading.export(run, "markdown")
    write_atomically({home / "summary.md": f"{status_markdown(site)}\n{tonight}"})
    return Nightly(**vars(site), run=run, diff=changes)


def _check_summary(path: Path) -> None:
    """The second form is that of release 0.1."""
    ours = r"## gemmbench: (\d+ r|No)|### .+ on .+\s+(Compared|Median latency in) "
    if os.path.lexists(path) and not re.match(ours, head(path)):
        raise not_ours(path, "summary")


def _watches_a_gpu(root: Path) -> bool:
    earlier = find_runs(root, damaged=[]) if root.is_dir() else []
    return any(not on_cpu(load_manifest(summary.path)) for summary in earlier)


def _against_baseline(run: Run, baseline: Run, threshold: float) -> Diff | None:
    if unlike := unlikeness(baseline, run):
        raise InputError(f"the baseline {baseline.path} is unlike the new run {run.path} ({unlike})")
    try:
        return diff_runs(baseline, run, threshold)
    except (InputError, NothingMeasuredError):  # such as lost samples, which the open problems do without
        return None


def _against_previous(run: Run, root: Path, threshold: float) -> Diff | None:
    for earlier in like_runs(run, root, earlier=False):
        if earlier.title == run.title:
            with contextlib.suppress(InputError, NothingMeasuredError):
                return diff_runs(earlier, run, threshold)
    return None
