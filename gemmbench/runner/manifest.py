"""What run.json records, and whether a stored run can be carried on."""

import json
import os
import subprocess
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from gemmbench.device import Device
from gemmbench.errors import InputError
from gemmbench.runner.lineup import Lineup
from gemmbench.settings import Settings
from gemmbench.store.reader import Run
from gemmbench.suite.model import Suite

# Variables that change which kernel runs or how fast.
_VARIABLES = (
    "CUBLAS_WORKSPACE_CONFIG",
    "CUBLASLT_WORKSPACE_SIZE",
    "CUDA_LAUNCH_BLOCKING",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "PYTORCH_TUNABLEOP_ENABLED",
    "TORCH_BLAS_PREFER_CUBLASLT",
    "TORCH_BLAS_PREFER_HIPBLASLT",
    "TRITON_INTERPRET",
)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def make_manifest(
    suite: Suite,
    settings: Settings,
    device: Device,
    environment: dict[str, Any],
    lineup: Lineup,
    command: str,
) -> dict[str, Any]:
    manifest = {
        "started": now(),
        "finished": None,
        "command": command,
        "git": _git(),
        "settings": asdict(settings),
        "seed": settings.seed,
        "device": asdict(device),
        "environment": {
            "gemmbench": metadata.version("gemmbench"),
            **environment,
            "variables": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
        },
        "providers": lineup.to_manifest(),
        "suite": {"name": suite.name, "cases": [case.to_dict() for case in suite.cases]},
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


def check_resumable(stored: Run, manifest: dict[str, Any]) -> None:
    """Rows of one run must be comparable, so only the timeout may change."""
    old, new = _conditions(stored.manifest), _conditions(manifest)
    for name in new:
        if old.get(name) != new[name]:
            change = "" if name == "suite" else f": {old.get(name)} then, {new[name]} now"
            raise InputError(f"cannot resume {stored.path} with a different {name}{change}")


def _conditions(manifest: dict[str, Any]) -> dict[str, Any]:
    providers = manifest["providers"]
    return {
        "suite": manifest["suite"],
        "device": manifest["device"].get("name"),
        **{name: value for name, value in manifest["settings"].items() if name != "timeout"},
        "list of providers": [provider["name"] for provider in providers],
        **{f"version of {p['name']}": f"{p['version']} {p['source_sha256']}".strip() for p in providers},
        **{f"version of {name}": manifest["environment"].get(name) for name in ("gemmbench", "driver")},
    }
