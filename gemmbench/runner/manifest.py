"""What run.json records."""

import json
import os
import subprocess
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from gemmbench.device import Device
from gemmbench.runner.lineup import Lineup
from gemmbench.settings import Settings
from gemmbench.suite.model import Suite


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def make_manifest(
    suite: Suite, settings: Settings, device: Device, environment: dict[str, Any], lineup: Lineup, **more: Any
) -> dict[str, Any]:
    manifest = {
        "started": now(),
        "finished": None,
        **more,
        "git": _git(),
        "settings": asdict(settings),
        "seed": settings.seed,
        "device": asdict(device),
        "environment": environment,
        "providers": lineup.to_manifest(),
        "suite": suite.to_dict(),
    }
    return json.loads(json.dumps(manifest))  # as it will read back, so that the two compare


def _git() -> dict[str, Any] | None:
    """The commit of the current folder's repository: the code that a nightly job is watching."""
    if commit := os.environ.get("GEMMBENCH_COMMIT"):  # for a copy of the code that has no .git
        return {"commit": commit, "dirty": None}

    def ask(*arguments: str) -> str:
        return subprocess.run(
            ["git", *arguments], capture_output=True, text=True, check=True, timeout=20
        ).stdout.strip()

    try:
        return {"commit": ask("rev-parse", "HEAD"), "dirty": bool(ask("status", "--porcelain", "-uno"))}
    except (OSError, subprocess.SubprocessError):
        return None
