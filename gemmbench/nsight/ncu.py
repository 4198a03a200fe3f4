"""Collect a report with Nsight Compute, and read it."""

import csv
import io
import math
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gemmbench.core.errors import GemmbenchError, one_line
from gemmbench.nsight.tools import Calls, run_under

# A column, its metric in ncu's base units, and the factor between them. Shares are fractions.
METRICS = {
    "kernel_us": ("gpu__time_duration.sum", 1e-3),
    "sm_clock_mhz": ("sm__cycles_elapsed.avg.per_second", 1e-6),
    "tensor_cores": ("sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed", 0.01),
    "dram": ("gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed", 0.01),
    "l2": ("lts__throughput.avg.pct_of_peak_sustained_elapsed", 0.01),
    "occupancy": ("sm__warps_active.avg.pct_of_peak_sustained_active", 0.01),
    "occupancy_limit": ("sm__maximum_warps_per_active_cycle_pct", 0.01),
    "blocks": ("launch__grid_size", 1),
    "threads": ("launch__block_size", 1),
    "waves": ("launch__waves_per_multiprocessor", 1),
    "registers": ("launch__registers_per_thread", 1),
    "shared_memory": ("launch__shared_mem_per_block", 1),
    "spill_loads": ("smsp__sass_inst_executed_op_local_ld.sum", 1),
    "spill_stores": ("smsp__sass_inst_executed_op_local_st.sum", 1),
    "bank_conflicts": ("l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum", 1),
}
_SECTIONS = ("SpeedOfLight", "LaunchStats", "Occupancy", "WarpStateStats", "SourceCounters")
_BEYOND_SECTIONS = ("sm_clock_mhz", "tensor_cores", "spill_loads", "spill_stores", "bank_conflicts")
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
_MARKER = "spin_kernel"
_NO_PERMISSION = (
    "this user may not read the GPU's performance counters (ERR_NVGPUCTRPERM); run as root, or load the "
    "driver with NVreg_RestrictProfilingToAdminUsers=0"
)


class NoCounters(GemmbenchError):
    """Nsight Compute gave no report."""


def collect(ncu: str, calls: Calls, report: Path, timeout: float) -> None:
    """Each kernel runs alone on a flushed cache, at the card's own clocks."""
    command = [ncu, "--profile-from-start", "off", "--clock-control", "none", "--import-source", "yes"]
    command += [word for section in _SECTIONS for word in ("--section", section)]
    command += ["--metrics", ",".join(METRICS[name][0] for name in _BEYOND_SECTIONS)]
    status, output = run_under([*command, "--export", str(report).replace("%", "%%")], calls, timeout)
    if "ERR_NVGPUCTRPERM" in output:
        raise NoCounters(_NO_PERMISSION)
    if status or not report.is_file():
        lines = output.strip().splitlines()
        telling = [line for line in lines if re.match(r"==(ERROR|WARNING)==|[\w.]+Error\b", line)]
        raise NoCounters(f"ncu failed: {one_line(' '.join(telling or lines[-1:]))}")


def _page(ncu: str, report: Path, *options: str) -> str:
    done = subprocess.run(
        [ncu, "--import", str(report), "--csv", *options],
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, "LC_ALL": "C"},  # ncu writes numbers as the locale does
    )
    if done.returncode:
        raise NoCounters(f"ncu cannot read {report}: {one_line(done.stdout + done.stderr)}")
    return done.stdout


def _rows(page: str) -> list[list[str]]:
    return [row for row in csv.reader(io.StringIO(page)) if len(row) > 1]  # a message has no columns


def read_calls(ncu: str, report: Path) -> list[list[dict[str, Any]]]:
    return calls_in(_page(ncu, report, "--page", "raw", "--print-units", "base"))


def calls_in(page: str) -> list[list[dict[str, Any]]]:
    """The kernels of each call, from the raw page. `launch` is a kernel's place in the report."""
    names, _units, *rows = _rows(page[max(0, page.find('"ID"')) :]) or [[], []]
    calls: list[list[dict[str, Any]]] = [[]]
    for launch, row in enumerate(rows):
        cells = dict(zip(names, row, strict=False))
        if _MARKER in cells["Kernel Name"]:
            calls.append([])
        else:
            figures = {name: _number(cells.get(metric)) * unit for name, (metric, unit) in METRICS.items()}
            calls[-1].append(
                {"kernel": cells["Kernel Name"], "launch": launch, **figures, "stalls": _stalls(cells)}
            )
    return calls[:-1]


def _number(text: str | None) -> float:
    try:
        return float((text or "").replace(",", ""))
    except ValueError:  # n/a
        return math.nan


def _stalls(cells: Mapping[str, str]) -> dict[str, float]:
    """The share of the warps' time that each reason takes, largest first. `selected` warps are issuing."""
    found = {named[1]: _number(text) for name, text in cells.items() if (named := _STALL.fullmatch(name))}
    cycles = {reason: value for reason, value in found.items() if value > 0}
    ranked = sorted(cycles.keys() - {"selected"}, key=lambda reason: (-cycles[reason], reason))
    return {reason: cycles[reason] / sum(cycles.values()) for reason in ranked}


def listing(ncu: str, report: Path, launch: int, kind: str) -> str:
    """A kernel's `sass` or `ptx`; empty if the report lacks it, as it does a closed library's PTX."""
    one_kernel = ("--launch-skip", str(launch), "--launch-count", "1")
    try:
        rows = _rows(_page(ncu, report, "--page", "source", "--print-source", kind, *one_kernel))
    except NoCounters:
        return ""
    lines = [row[1].rstrip() for row in rows if re.fullmatch(r"0x[0-9a-f]+|\d+", row[0])]
    return "\n".join(lines).strip("\n") + "\n" if any(lines) else ""
