"""Why a kernel takes the time that it does: one problem under Nsight Compute."""

import contextlib
import itertools
import math
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gemmbench.analysis.profile import Profile
from gemmbench.api import measuring
from gemmbench.core.device import Device
from gemmbench.core.errors import InputError
from gemmbench.core.files import not_ours, write_atomically
from gemmbench.core.problem import Problem
from gemmbench.core.provider import parse_config
from gemmbench.core.toolkit import find_tool, not_found
from gemmbench.nsight import ncu
from gemmbench.nsight.tools import Calls
from gemmbench.plugins.specs import Entry
from gemmbench.runner.selection import Selection
from gemmbench.store.frames import Frame, returning_frame, to_frame
from gemmbench.store.reader import Run
from gemmbench.store.table import Row, row_key
from gemmbench.workers.worker import DeviceWorker

FOLDER = "profile"
_OF_THE_ROW = ("provider", "pins", "config", "latency_us")
_COLUMNS = [*_OF_THE_ROW, "kernel", *ncu.METRICS, "stalls"]

Kernels = list[list[dict[str, Any]]]
"""For each call, the figures of each kernel that it launches."""


def profile_problem(
    problem: measuring.Suites, providers: measuring.Providers | None = None, **options: Any
) -> Profile:
    """Check and time one problem as `run` does, then profile each right row: a row for each of its kernels.

    `attrs["path"]` is the run's folder, and `attrs["files"]` the report and listings in it. Where Nsight
    Compute cannot be used, `attrs["no_counters"]` says why, and the figures are those of torch's profiler.
    """
    suite = measuring.select(problem, options.get("filter", ()))
    if len(suite.cases) > 1:
        raise InputError(
            f"profile takes one problem, not {len(suite.cases)}; give one --shape, or a --filter"
        )
    if refused := [
        name for name in ("ray", "shard", "each_model", "resume", "overwrite") if options.get(name)
    ]:
        raise InputError(f"profile makes one new run on this machine, so {', '.join(refused)} cannot apply")
    if options.get("out") and os.path.lexists(taken := Path(options["out"], FOLDER)):
        raise not_ours(taken, "folder for this run")
    (run,) = measuring.measure_runs(problem, providers, **options)
    rows = [row for row in run.rows if row["status"] == "ok"]
    plugins = dict(zip(run.specs, Selection(suite, providers).plugins, strict=True))
    calls = [
        Entry(Problem.from_dict(row), plugins[row["provider"]], parse_config(row["config"])) for row in rows
    ]
    if observer := options.get("observer"):
        observer.phase("profiling", None)
    no_counters, files = "", list[Path]()
    try:
        kernels, files = _by_ncu(run, rows, calls) if rows else ([], [])
    except ncu.NoCounters as error:
        no_counters, kernels = str(error), _by_torch(run, rows, calls)
    listed: list[Row] = [
        {name: row[name] for name in _OF_THE_ROW} | {"stalls": {}} | kernel
        for row, launched in zip(rows, kernels, strict=True)
        for kernel in launched or [{"kernel": ""}]
    ]
    return Profile(run, listed, files, no_counters)


def _frame(found: Profile) -> Frame:
    path, files = str(found.run.path), list(map(str, found.files))
    return to_frame(found.kernels, _COLUMNS, path=path, files=files, no_counters=found.no_counters)


profile = returning_frame("profile", profile_problem, _frame)


def _by_ncu(run: Run, rows: Sequence[Row], calls: Sequence[Entry]) -> tuple[Kernels, list[Path]]:
    device, settings = Device(**run.manifest["device"]), run.manifest["settings"]
    if device.vendor != "nvidia":
        raise ncu.NoCounters(f"Nsight Compute needs an NVIDIA GPU, and the device is {device.name}")
    if not (program := find_tool("ncu")):
        raise ncu.NoCounters(not_found("ncu"))
    report = run.path / FOLDER / "kernels.ncu-rep"
    report.parent.mkdir()
    ncu.collect(
        program, Calls(calls, device.id, settings["seed"], profiled=True), report, settings["timeout"]
    )
    kernels = ncu.read_calls(program, report)
    if len(kernels) != len(calls):
        raise ncu.NoCounters(f"{report} has {len(kernels)} calls, and not the {len(calls)} that were made")
    return kernels, [report, *_write_listings(program, report, rows, kernels)]


def _write_listings(program: str, report: Path, rows: Sequence[Row], kernels: Kernels) -> list[Path]:
    """Of each call's distinct kernels. A file is numbered as the kernel is in the table."""
    launches: dict[Path, int] = {}
    numbers = itertools.count(1)
    for row, launched in zip(rows, kernels, strict=True):
        name, seen = re.sub(r"[^\w-]+", "-", row["provider"])[:80], set()
        for kernel, number in zip(launched or [{}], numbers, strict=False):
            if kernel and kernel["kernel"] not in seen:
                seen.add(kernel["kernel"])
                stem = report.with_name(f"{number}-{name}")
                launches |= {stem.with_suffix(suffix): kernel["launch"] for suffix in (".sass", ".ptx")}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        texts = pool.map(lambda path: ncu.listing(program, report, launches[path], path.suffix[1:]), launches)
        found = {path: text for path, text in zip(launches, texts, strict=True) if text}
    write_atomically(found)
    return list(found)


def _by_torch(run: Run, rows: Sequence[Row], calls: Sequence[Entry]) -> Kernels:
    """The profiler's durations, with the launch figures that the run has recorded."""
    settings, kernels = run.manifest["settings"], []
    with contextlib.closing(DeviceWorker(Device(**run.manifest["device"]).id, settings["timeout"])) as worker:
        for row, call in zip(rows, calls, strict=True):
            seen = worker.list_of("trace", call, settings["seed"])
            traced = [{"kernel": name, "kernel_us": seconds * 1e6} for name, seconds in seen]
            recorded = list(map(_launch_figures, run.launches[row_key(row)]))
            both = zip(recorded, traced, strict=True) if len(recorded) == len(traced) else ()
            kernels.append([launch | timed for launch, timed in both] or traced or recorded)
    return kernels


def _launch_figures(launch: dict[str, Any]) -> dict[str, Any]:
    return {
        "kernel": launch["name"],
        "blocks": launch["grid"] and math.prod(launch["grid"]),
        "threads": launch["block"] and math.prod(launch["block"]),
        "registers": launch["registers"],
        "shared_memory": launch["shared_memory"],
    }
