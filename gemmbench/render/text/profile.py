"""A profile for a terminal: a column for each kernel."""

import math
from collections.abc import Callable
from typing import Any

from gemmbench.analysis.naming import count_text, provider_text, time_text
from gemmbench.analysis.profile import Profile
from gemmbench.core.problem import Problem
from gemmbench.render.blocks import Blocks, Heading, Line, Table
from gemmbench.render.text.run import compiler_output, reasons
from gemmbench.render.wording import share_text
from gemmbench.runner.records import short_name

_WHOLE = "{:,.0f}".format
_LINES: dict[str, tuple[str, Callable[[float], str]]] = {
    "latency_us": ("whole call, timed (us)", time_text),
    "kernel_us": ("this kernel, profiled (us)", time_text),
    "sm_clock_mhz": ("SM clock (MHz)", _WHOLE),
    "tensor_cores": ("tensor cores busy", share_text),
    "dram": ("DRAM, of its peak", share_text),
    "l2": ("L2, of its peak", share_text),
    "occupancy": ("occupancy", share_text),
    "occupancy_limit": ("occupancy, at most", share_text),
    "blocks": ("blocks", _WHOLE),
    "threads": ("threads a block", _WHOLE),
    "waves": ("waves", "{:.2f}".format),
    "registers": ("registers a thread", _WHOLE),
    "shared_memory": ("shared memory (KiB)", lambda size: f"{size / 1024:.1f}"),
    "spill_loads": ("local loads (spills)", _WHOLE),
    "spill_stores": ("local stores (spills)", _WHOLE),
    "bank_conflicts": ("bank conflicts", _WHOLE),
}
_STALLS = {
    "barrier": "other warps, at a barrier",
    "branch_resolving": "a branch's target",
    "dispatch_stall": "the dispatcher",
    "drain": "its last stores, at exit",
    "gmma": "a wgmma",
    "imc_miss": "the constant cache",
    "lg_throttle": "room in the queue for global memory",
    "long_scoreboard": "a load from global or local memory",
    "math_pipe_throttle": "a busy math pipe",
    "membar": "a memory fence",
    "mio_throttle": "room in the queue for shared memory",
    "no_instruction": "the instruction cache",
    "not_selected": "its turn",
    "short_scoreboard": "shared memory, or a special function",
    "sleeping": "the end of a sleep",
    "tex_throttle": "room in the texture queue",
    "wait": "an instruction of fixed latency",
}
_MAIN_STALLS = 3


def profile_blocks(profile: Profile) -> Blocks:
    run, kernels = profile.run, profile.main_kernels
    if kernels:
        source = "torch's profiler" if profile.no_counters else "Nsight Compute"
        yield Heading(f"{Problem.from_dict(run.rows[0])} on {run.device}, by {source}")
        rows = [
            [title, *(text(kernel[name]) if _known(kernel.get(name)) else "-" for kernel in kernels.values())]
            for name, (title, text) in _LINES.items()
            if any(_known(kernel.get(name)) for kernel in kernels.values())
        ]
        yield Table(["", *(f"{number} {kernel['provider']}" for number, kernel in kernels.items())], rows)
        yield Line()
    for number, kernel in kernels.items():
        yield Line(f"{number} {provider_text(kernel)}: {short_name(kernel['kernel']) or 'nothing was seen'}")
        for reason, share in list(kernel["stalls"].items())[:_MAIN_STALLS]:
            meaning = f": a warp waits for {_STALLS[reason]}" if reason in _STALLS else ""
            yield Line(f"  {share:4.0%} {reason}{meaning}")
    if hidden := len(profile.kernels) - len(kernels):
        yield Line(f"Not shown: {count_text(hidden, 'shorter kernel')} of the same calls.", "dim")
    if profile.no_counters:
        yield Line(f"No hardware counters: {profile.no_counters}.", "yellow")
    yield from reasons(run.rows)
    yield from compiler_output(run.manifest["providers"])
    yield Line(f"Results: {run.path}")
    if profile.files:
        yield Line(f"In it: {', '.join(str(path.relative_to(run.path)) for path in profile.files)}")


def _known(value: Any) -> bool:
    return value is not None and not math.isnan(value)
