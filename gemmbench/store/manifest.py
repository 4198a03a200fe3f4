"""run.json: what a run measured, on what, and when."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from gemmbench.core.errors import InputError
from gemmbench.core.files import decode, read_bytes
from gemmbench.core.settings import Settings
from gemmbench.suite.model import Case

RUN_FORMAT = 1
MANIFEST = "run.json"
_OLD_SPEC = re.compile(
    r"^gemmbench_(torch|triton|tilelang|deepgemm|cublaslt|flashinfer|humming|inductor)"
    r"(?:\.provider)?:\w+Provider$"
)
"""Runs of 0.1 and 0.2 may name a built-in provider by the package that it was then in."""


class _Case(BaseModel):
    suite: str
    label: str
    m: int
    n: int
    k: int
    count: int
    providers: list[str] | None
    configs: dict[str, list[dict[str, Any]]]


class _Step(BaseModel):
    title: str
    layers: int
    calls: list[tuple[NonNegativeInt, int]]


class _Suite(BaseModel):
    name: str
    cases: list[_Case]
    steps: list[_Step] = []


class _Settings(BaseModel):
    timer: str
    cache: str
    regime: str
    rotation_mib: int


class _Device(BaseModel):
    name: str


class _Provider(BaseModel):
    name: str
    spec: str
    libraries: dict[str, str] = {}


class _ConfigTable(BaseModel):
    provider: str
    name: Annotated[str, Field(pattern=r"^[^/\x00]+\.json$")]
    keys: list[str]
    own: Annotated[list[tuple[PositiveInt, dict[str, bool | int | float | str]]], Field(min_length=1)]
    usage: str
    cases: list[int]


class _Manifest(BaseModel):
    """What readers rely on. The file holds more."""

    started: str
    finished: str | None = None
    git: dict[str, Any] | None = None
    shard: tuple[PositiveInt, PositiveInt] | None = None
    suite: _Suite
    settings: _Settings
    device: _Device
    environment: dict[str, Any]
    providers: list[_Provider]
    plots: dict[str, str] = {}
    config_tables: list[_ConfigTable] = []


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def load_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    text = decode(read_bytes(path), path)
    try:
        manifest = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path}: no format_version, so gemmbench did not write it")
    if version > RUN_FORMAT:
        raise InputError(
            f"{path}: run format {version} needs a newer gemmbench; this one reads up to {RUN_FORMAT}"
        )
    try:
        _Manifest.model_validate_json(text, strict=True)
    except ValidationError as errors:
        fault = errors.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg'].lower()}") from None
    if manifest["device"].get("vendor") != "cpu" and manifest["settings"]["timer"] != "eager":
        manifest["settings"].setdefault("spacing", "none")  # it is newer than the run, and matters here
    for provider in manifest["providers"]:
        provider["spec"] = _OLD_SPEC.sub(r"\1", provider["spec"])
    return manifest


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
    # A field or setting that is newer than the run has its default.
    cases = [Case.from_dict(case) for case in manifest["suite"]["cases"]]
    settings = asdict(Settings()) | manifest["settings"]
    return {
        "suite": {**manifest["suite"], "cases": cases},
        "device": manifest["device"]["name"],
        **{name: value for name, value in settings.items() if name != "timeout"},
        "list of providers": [provider["name"] for provider in providers],
        **{
            f"version of {p['name']}": f"{p.get('version')} {p.get('source_sha256')}".strip()
            for p in providers
        },
        **{f"set of libraries in {p['name']}": p.get("libraries", {}) for p in providers},
        **{f"version of {name}": environment.get(name) for name in ("gemmbench", "driver")},
        "power limit": environment.get("power_limit_w"),
    }
