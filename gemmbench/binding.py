"""Use a provider's kernel in this process."""

from gemmbench.device import Device
from gemmbench.measure.hardware import find_device
from gemmbench.measure.kernel import Kernel, contenders
from gemmbench.plugins.loading import Loaded, load
from gemmbench.plugins.specs import ProviderLike, resolve
from gemmbench.problem import Problem
from gemmbench.provider import Choice, Config, Provider


def bind(
    provider: ProviderLike, problem: Problem, config: Config | None = None, *, device: str | Device = "auto"
) -> Kernel:
    """A ready kernel: `kernel(a, b)` returns the product. Raises Unsupported if the provider declines.

    `config` pins some or all of its values; the provider's heuristics choose the others.
    """
    device = find_device(device) if isinstance(device, str) else device
    is_class = isinstance(provider, type) and issubclass(provider, Provider)
    loaded = Loaded(provider) if is_class else load(*resolve([provider]))  # type: ignore[arg-type]
    return contenders(loaded, problem, device, Choice(config or {}))[0].setup()
