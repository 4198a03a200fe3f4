"""Plain calls of providers' kernels, for a profiler or a sanitizer to watch.

    python -m gemmbench.runner.calls FILE

is the program that such a tool starts. FILE holds a pickled `Calls`.
"""

import pickle
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from gemmbench.device import Device
from gemmbench.measure.hardware import open_device, synchronize
from gemmbench.measure.rotation import pack_privately
from gemmbench.measure.timers import device_activity
from gemmbench.measure.values import empty_output, make_values
from gemmbench.plugins.kernel import contenders
from gemmbench.plugins.scope import forget_compiled_shapes, lift_recompile_limit
from gemmbench.plugins.specs import Entry
from gemmbench.runner.tools import HEADING, Calls


def _warmed_up(call: Entry, device: Device, seed: int) -> Callable[[], object]:
    """Makes the call once, on operands that are no larger than they must be."""
    forget_compiled_shapes()
    kernel = contenders(call, device)[0].setup()
    lift_recompile_limit()
    values, out = make_values(call.problem, device, seed), empty_output(call.problem, device)
    if values.addend is not None:
        out.copy_(values.addend)
    again = partial(kernel.run, *pack_privately(kernel.pack, values), out)
    again()
    synchronize(device)
    return again


def trace(call: Entry, device: Device, seed: int) -> list[tuple[str, float]]:
    """By torch's profiler: the name and seconds of each kernel, or on a CPU of each torch operator."""
    action = _warmed_up(call, device, seed)
    if device.is_gpu:
        return device_activity(action)
    with torch.autograd.profiler.profile() as profile:
        action()
    outermost = (event for event in profile.function_events if event.cpu_parent is None)
    return [(event.name, event.time_range.elapsed_us() / 1e6) for event in outermost]


def main(calls: Calls) -> None:
    sys.path += [entry for entry in calls.path if entry not in sys.path]
    device = open_device(calls.device)
    for call in calls.calls:
        print(f"{HEADING}{call.problem}", flush=True)
        action = _warmed_up(call, device, calls.seed)
        if calls.profiled:
            with torch.cuda.profiler.profile():
                action()
                torch.cuda._sleep(1)  # marks the call's end in the report
                synchronize(device)


if __name__ == "__main__":
    main(pickle.loads(Path(sys.argv[1]).read_bytes()))
