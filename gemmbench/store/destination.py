"""Where a run is written, and what happens to one that is there already."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gemmbench.core.device import Device
from gemmbench.core.errors import InputError
from gemmbench.store.manifest import incompatibility, now
from gemmbench.store.ownership import holds_run
from gemmbench.store.reader import is_run, load_run
from gemmbench.store.table import RowKey, row_key
from gemmbench.store.writer import RunWriter


@dataclass(frozen=True, kw_only=True)
class Destination:
    out: Path | None = None
    under: Path = Path("results")
    """Where a new folder is made when there is no `out`."""
    resume: bool = False
    overwrite: bool = False

    def check(self) -> None:
        if self.resume and self.overwrite:
            raise InputError("give --resume or --overwrite, not both")
        if self.resume and self.out is None:
            raise InputError("--resume needs --out, the folder of the run to go on with")
        if self.out and holds_run(self.out) and not self.overwrite:
            if not self.resume:
                raise InputError(
                    f"{self.out} already holds a run; give --resume, --overwrite or another --out"
                )
            load_run(self.out)

    @contextlib.contextmanager
    def open(self, manifest: dict[str, Any]) -> Iterator[tuple[RunWriter, set[RowKey]]]:
        """A writer, and the rows that are there already. On resuming, `manifest` becomes the stored one."""
        folder = self.out or _new_folder(
            self.under, Device(**manifest["device"]).slug, manifest["suite"]["name"]
        )
        with contextlib.closing(RunWriter(folder)) as writer:
            self.check()  # again, under the lock
            if self.resume and is_run(folder):
                stored = load_run(folder)
                change = incompatibility(stored.manifest, manifest)
                if change or stored.manifest.get("shard") != manifest["shard"]:
                    raise InputError(f"cannot resume {folder} with {change or 'a different shard'}")
                manifest |= stored.manifest | {
                    "finished": None,
                    "resumed": [*stored.manifest.get("resumed", []), now()],
                }
                writer.resume(manifest, stored)
                yield writer, set(map(row_key, stored.rows))
            else:
                writer.start(manifest)
                yield writer, set()


def _new_folder(root: Path, device: str, suite: str) -> Path:
    parent = Path(root, device, re.sub(r"[^\w+-]+", "-", suite).strip("-")[:80] or "suite")
    stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
    for attempt in itertools.count(1):
        folder = parent / (stamp if attempt == 1 else f"{stamp}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            if not folder.exists():
                raise InputError(
                    f"cannot make the run folder {folder}: {error.strerror}; give --out"
                ) from None
        else:
            break
    return folder
