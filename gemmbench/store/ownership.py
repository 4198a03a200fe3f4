"""Which files in a run's folder gemmbench wrote. It deletes and replaces no others."""

import hashlib
import os
import re
from pathlib import Path

from gemmbench.core.errors import InputError
from gemmbench.core.files import head, is_page, not_ours, read_bytes
from gemmbench.store.manifest import MANIFEST, load_manifest
from gemmbench.store.reader import RESULTS, SAMPLES

PLOTS, REPORT, WORKER_LOG = "plots", "report.html", "worker.log"
PLOT_METADATA = {"Software": "gemmbench"}


def holds_run(folder: Path) -> bool:
    """Whether a new run would replace an earlier one. It is an error if it would replace something else."""
    manifest, results, samples = head(folder / MANIFEST, -1), head(folder / RESULTS), head(folder / SAMPLES)
    header, _, rows = results.partition("\n")
    keys = ("format_version", "started", "settings", "providers")
    is_run = all(f'"{key}"' in manifest for key in keys)
    ours = {
        MANIFEST: is_run,
        RESULTS: (is_run and not results)
        or all(name in header.lower() for name in ("config_source", "p20_us")),
        SAMPLES: not samples or all(f'"{key}"' in samples for key in ("case", "provider", "pins", "us")),
        WORKER_LOG: is_run,
    }
    for name, recognised in ours.items():
        if os.path.lexists(folder / name) and not recognised:
            raise not_ours(folder / name, "file")
    return is_run or bool(rows)


def derived_files(folder: Path) -> list[Path]:
    """What came of the run in `folder`, and would mislead beside another."""
    if not holds_run(folder):
        return []
    return [*own_plots(folder), *filter(is_page, [folder / REPORT]), folder / WORKER_LOG]


def plot_stem(title: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", title.lower()).strip("-")[:100] or "plot"


def digest(picture: bytes) -> str:
    return hashlib.sha256(picture).hexdigest()


def own_plots(folder: Path) -> list[Path]:
    """Those that run.json records, by name and content. One that was copied or edited is the user's."""
    try:
        recorded = load_manifest(folder).get("plots", {})
    except InputError:
        return []
    return [
        path
        for path in (folder / PLOTS).glob("*.png")
        if path.name in recorded and path.is_file() and digest(read_bytes(path)) == recorded[path.name]
    ]


def check_picture(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise InputError(f"--picture takes a file whose name ends in .png, not {path}")
    if os.path.lexists(path) and not (path.is_file() and b"Software\0gemmbench" in read_bytes(path, 128)):
        raise not_ours(path, "picture", "--picture")
