"""From an outcome to a row of results.csv."""

import statistics

from gemmbench.device import Device
from gemmbench.measure.outcome import Outcome
from gemmbench.measure.stopping import median_interval
from gemmbench.peaks import published_peaks
from gemmbench.provider import format_config
from gemmbench.runner.entry import Entry
from gemmbench.settings import Settings
from gemmbench.store.table import Row
from gemmbench.suite.model import Case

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
    peaks = published_peaks(device.name)
    peak = settings.peak_tflops or (peaks and peaks.tflops(problem.recipe.math))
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
        **{name: getattr(outcome, name) for name in _AS_THEY_ARE},
    }


def _source(entry: Entry, outcome: Outcome) -> str:
    if entry.tuned is not None:
        return "tuned"
    return "pinned" if entry.pins else "searched" if outcome.searched else "rule"
