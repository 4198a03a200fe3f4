"""Use a provider's kernel in this process."""

from gemmbench.device import Device
from gemmbench.measure.hardware import find_device
from gemmbench.measure.kernel import Kernel, contenders
from gemmbench.plugins.loading import load_here
from gemmbench.plugins.specs import ProviderLike
from gemmbench.problem import Problem
from gemmbench.provider import Choice, Config


def bind(
    provider: ProviderLike, problem: Problem, config: Config | None = None, *, device: str | Device = "auto"
) -> Kernel:
    """A ready kernel: `kernel(a, b)` returns the product. Raises Unsupported if the provider declines.

    `config` pins some or all of its values; the provider's heuristics choose the others.
    """
    device = find_device(device) if isinstance(device, str) else device
    return contenders(load_here(provider), problem, device, Choice(config or {}))[0].setup_as_guest()
