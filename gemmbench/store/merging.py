"""Join the shards of a run."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gemmbench.core.errors import InputError
from gemmbench.store.manifest import incompatibility
from gemmbench.store.ownership import holds_run
from gemmbench.store.reader import Run, load_run, missing_rows
from gemmbench.store.table import RowKey, row_key
from gemmbench.store.writer import RunWriter
from gemmbench.suite.model import Case

_NAMED = 5


def merge_runs(runs: Sequence[Run], out: Path, allow_missing: bool, overwrite: bool) -> Run:
    if not runs:
        raise InputError("name the runs to merge")
    for run in runs:
        if run.partial:
            raise InputError(f"merge takes whole runs, not some of the rows of {run.path}")
        if change := incompatibility(runs[0].manifest, run.manifest):
            raise InputError(f"cannot merge {runs[0].path} and {run.path}: they have {change}")
        if run.path.resolve() == out.resolve():
            raise InputError(f"--out {out} is one of the runs to merge")
    if holds_run(out) and not overwrite:
        raise InputError(f"{out} already holds a run; give --overwrite or another --out")
    cases = runs[0].manifest["suite"]["cases"]
    homes: dict[RowKey, list[Run]] = {}
    for run in runs:
        for row in run.rows:
            homes.setdefault(row_key(row), []).append(run)
    doubled = [
        f"{key[1]} on {Case.from_dict(cases[key[0]])} (in {' and '.join(str(run.path) for run in found)})"
        for key, found in homes.items()
        if len(found) > 1
    ]
    gaps = _gaps(
        runs,
        [str(Case.from_dict(cases[i])) for i in sorted(set(range(len(cases))) - {key[0] for key in homes})],
    )
    if doubled:
        raise InputError("; ".join([f"doubled rows: {_some(doubled)}", *gaps]))
    if gaps and not allow_missing:
        raise InputError(
            "; ".join(gaps) + ". Give --allow-missing to merge what there is, and --resume the result"
        )

    manifests = [run.manifest for run in runs]
    manifest = manifests[0] | {
        "started": min(m["started"] for m in manifests),
        "finished": None if gaps else max(m["finished"] for m in manifests),
        "shard": None,
        "seconds": dict(sum((Counter(m.get("seconds", {})) for m in manifests), Counter())),
        "workers": [worker for m in manifests for worker in m.get("workers", [])],
        "merged": [{key: m.get(key) for key in ("shard", "command", "started", "git")} for m in manifests],
    }
    with contextlib.closing(RunWriter(out)) as writer:
        writer.start(manifest, runs)
    return load_run(out)


def _gaps(runs: Sequence[Run], problems: Sequence[str]) -> list[str]:
    shards = {tuple(run.manifest["shard"]) for run in runs if run.manifest.get("shard")}
    absent = [f"{i}/{n}" for n in {n for _, n in shards} for i in range(1, n + 1) if (i, n) not in shards]
    found = {
        "missing shards": absent if problems else [],
        "missing problems": problems,
        "unfinished runs": [str(run.path) for run in runs if not run.finished],
        "runs that lack rows": [str(run.path) for run in runs if run.finished and missing_rows(run)],
    }
    return [f"{title}: {_some(names)}" for title, names in found.items() if names]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
