"""run.json: what a run measured, on what, and when."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def incompatibility(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """The first thing that differs between two manifests and could change a time; only the timeout may."""
    before, after = _essentials(old), _essentials(new)
    for name in after:
        if before.get(name) != after[name]:
            return f"a different {name}" + (
                "" if name == "suite" else f" ({before.get(name)} and {after[name]})"
            )
    return None


def _essentials(manifest: Mapping[str, Any]) -> dict[str, Any]:
    providers, environment = manifest["providers"], manifest["environment"]
    return {
        "suite": manifest["suite"],
        "device": manifest["device"]["name"],
        **{name: value for name, value in manifest["settings"].items() if name != "timeout"},
        "list of providers": [provider["name"] for provider in providers],
        **{
            f"version of {p['name']}": f"{p.get('version')} {p.get('source_sha256')}".strip()
            for p in providers
        },
        **{f"version of {name}": environment.get(name) for name in ("gemmbench", "driver")},
        "power limit": environment.get("power_limit_w"),
    }
