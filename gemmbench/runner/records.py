"""What a run records: run.json, and a row of results.csv for each outcome."""

import json
import os
import re
import statistics
import subprocess
import zlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gemmbench.core.device import Device
from gemmbench.core.provider import format_config
from gemmbench.core.settings import Settings
from gemmbench.measure.outcome import Outcome
from gemmbench.measure.stopping import median_interval
from gemmbench.plugins.specs import Entry
from gemmbench.runner.job import Job
from gemmbench.store.manifest import now
from gemmbench.store.table import Row, row_key
from gemmbench.store.writer import RunWriter
from gemmbench.suite.model import Case

_LONGEST_NAME = 120
_AS_THEY_ARE = (
    "launch_us",
    "floor_us",
    "sm_clock_mhz",
    "power_w",
    "joules",
    "throttle",
    "stop",
    "note",
    "repacked",
    "copies",
    "rank",
    "first_us",
)


def make_row(
    index: int,
    case: Case,
    entry: Entry,
    outcome: Outcome,
    device: Device,
    settings: Settings,
    place: str = "",
) -> Row:
    """`place` names the card among those of a host or a cluster."""
    row = {
        "suite": case.suite,
        **case.columns(),
        "provider": entry.info.name,
        "config": outcome.config,
        "status": outcome.status,
        "reason": outcome.reason,
        "rel_error": outcome.rel_error,
        "device": device.name,
        "device_id": place or device.id,
        "timer": outcome.timer or (settings.timer if device.is_gpu else "eager"),
        "cache": settings.cache,
        "regime": settings.regime,
        "config_source": _source(entry, outcome),
        "pins": format_config(entry.pins),
        "case": index,
    }
    if outcome.status != "ok":
        return row
    samples, problem = outcome.samples_us, case.problem
    latency = statistics.median(samples)
    fifths = statistics.quantiles(samples, n=5, method="inclusive")
    low, high = median_interval(samples) or (None, None)
    tflops = problem.flops / latency / 1e6
    peak = settings.peak_tflops or (device.peaks and device.peaks.tflops(problem.recipe.math))
    return row | {
        "latency_us": latency,
        "p20_us": fifths[0],
        "p80_us": fifths[-1],
        "ci_low_us": low,
        "ci_high_us": high,
        "samples": len(samples),
        "tflops": tflops,
        "gbps": problem.bytes_moved / latency / 1e3,
        "mfu": tflops / peak if peak else None,
        "roofline": outcome.floor_us and outcome.floor_us / latency,
        "flags": " ".join(outcome.flags),
        "kernels": " + ".join(short_name(launch.name) for launch in outcome.launches),
        **{name: getattr(outcome, name) for name in _AS_THEY_ARE},
    }


def short_name(name: str) -> str:
    """A kernel's name without its signature. Where templates make it long, a hash stands for their end."""
    name = name.replace("(anonymous namespace)::", "").removeprefix("void ")
    name = re.sub(r"\((?:[^()]|\([^()]*\))*\)$", "", name)
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 12]}...#{zlib.crc32(name.encode()):08x}"


def record(writer: RunWriter, rows: Sequence[Row], outcomes: Sequence[Outcome]) -> None:
    by_key = dict(zip(map(row_key, rows), outcomes, strict=True))
    writer.add(
        rows,
        samples={key: outcome.samples_us for key, outcome in by_key.items()},
        launches={key: list(map(asdict, outcome.launches)) for key, outcome in by_key.items()},
    )


def _source(entry: Entry, outcome: Outcome) -> str:
    if entry.tuned is not None or (entry.once_tuned and outcome.config == format_config(entry.once_tuned)):
        return "tuned"
    return "pinned" if entry.pins else "searched" if outcome.searched else "rule"


def make_manifest(
    job: Job, device: Device, environment: dict[str, Any], workers: list[Any]
) -> dict[str, Any]:
    manifest = {
        "started": now(),
        "finished": None,
        "command": job.command,
        "shard": job.shard,
        "workers": workers,
        "git": _git(),
        "settings": asdict(job.settings),
        "seed": job.settings.seed,
        "device": asdict(device),
        "environment": environment,
        "providers": job.selection.to_manifest(),
        "suite": job.suite.to_dict(),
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
