"""One plain call of a kernel, outside any timing, and what torch's profiler sees of it."""

from collections.abc import Callable
from functools import partial

import torch

from gemmbench.core.device import Device
from gemmbench.core.provider import Config
from gemmbench.measure.hardware import synchronize
from gemmbench.measure.rotation import pack_privately
from gemmbench.measure.timers import device_activity
from gemmbench.plugins.kernel import Kernel, contenders
from gemmbench.plugins.scope import forget_compiled_shapes, lift_recompile_limit
from gemmbench.plugins.specs import Entry
from gemmbench.verify.values import empty_output, make_values


def warmed_up(call: Entry, device: Device, seed: int) -> Callable[[], object]:
    """Makes the call once, on operands that are no larger than they must be."""
    return _called(contenders(call, device)[0], seed)


def autotuned_configs(call: Entry, device: Device, search: bool) -> list[Config]:
    """What the autotuners in a call choose from, with any pins. After a `search`, their choice is first."""
    kernel = contenders(call, device)[0]
    if not (autotuning := kernel.autotuning):
        return []
    autotuning.dry = not search
    _called(
        kernel, 0
    )()  # a kernel that only the first call asks for is kept somewhere, and cannot be steered
    configs = [{**kernel.config, **config} for config in autotuning.offered if config]
    return sorted(configs, key=lambda config: config != kernel.config_used)


def _called(kernel: Kernel, seed: int) -> Callable[[], object]:
    problem, device = kernel.problem, kernel.device
    forget_compiled_shapes()
    kernel.setup()
    lift_recompile_limit()
    values, out = make_values(problem, device, seed), empty_output(problem, device)
    if values.addend is not None:
        out.copy_(values.addend)
    again = partial(kernel.run, *pack_privately(kernel.pack, values), out)
    again()
    synchronize(device)
    return again


def trace(call: Entry, device: Device, seed: int) -> list[tuple[str, float]]:
    """By torch's profiler: the name and seconds of each kernel, or on a CPU of each torch operator."""
    action = warmed_up(call, device, seed)
    if device.is_gpu:
        return device_activity(action)
    with torch.autograd.profiler.profile() as profile:
        action()
    outermost = (event for event in profile.function_events if event.cpu_parent is None)
    return [(event.name, event.time_range.elapsed_us() / 1e6) for event in outermost]
