"""A profile for a terminal: a column for each kernel."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rich.console import Console

from gemmbench.analysis.naming import count_text, provider_text, time_text
from gemmbench.core.problem import Problem
from gemmbench.render.text.terminal import print_compiler_output, print_reasons, print_table, say
from gemmbench.render.wording import share_text
from gemmbench.runner.records import short_name
from gemmbench.store.reader import Run

if TYPE_CHECKING:
    import pandas as pd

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
_MAIN_STALLS, _MAIN_KERNELS = 3, 3


def print_profile(console: Console, run: Run, profile: "pd.DataFrame") -> None:
    kernels, facts = _main_kernels(profile), profile.attrs
    if kernels:
        source = "torch's profiler" if facts["no_counters"] else "Nsight Compute"
        problem = Problem.from_dict(run.rows[0])
        say(console, f"{problem} on {run.manifest['device']['name']}, by {source}", "bold")
        headers = [f"{number} {kernel['provider']}" for number, kernel in kernels.items()]
        lines = (
            [title, *(text(kernel[name]) if _known(kernel[name]) else "-" for kernel in kernels.values())]
            for name, (title, text) in _LINES.items()
            if any(_known(kernel[name]) for kernel in kernels.values())
        )
        print_table(console, ["", *headers], lines)
        say(console)
    for number, kernel in kernels.items():
        say(
            console, f"{number} {provider_text(kernel)}: {short_name(kernel['kernel']) or 'nothing was seen'}"
        )
        for reason, share in list(kernel["stalls"].items())[:_MAIN_STALLS]:
            meaning = f": a warp waits for {_STALLS[reason]}" if reason in _STALLS else ""
            say(console, f"  {share:4.0%} {reason}{meaning}")
    if hidden := len(profile) - len(kernels):
        say(console, f"Not shown: {count_text(hidden, 'shorter kernel')} of the same calls.", "dim")
    if facts["no_counters"]:
        say(console, f"No hardware counters: {facts['no_counters']}.", "yellow")
    print_reasons(console, run.rows)
    print_compiler_output(console, run.manifest["providers"])
    say(console, f"Results: {run.path}")
    if files := [path.removeprefix(f"{run.path}/") for path in facts["files"]]:
        say(console, f"In it: {', '.join(files)}")


def _main_kernels(profile: "pd.DataFrame") -> dict[int, dict[Any, Any]]:
    """The longest few of each call, by their number in the whole profile."""
    by_time = profile.reset_index(drop=True).sort_values("kernel_us", ascending=False, kind="stable")
    main = by_time.groupby(["provider", "pins"]).head(_MAIN_KERNELS).sort_index()
    return dict(zip(main.index + 1, main.to_dict("records"), strict=True))


def _known(value: Any) -> bool:
    return value is not None and not math.isnan(value)
