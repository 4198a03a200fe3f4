"""Bind a provider to a problem. The runner, the tuner, the test helpers and users all come through here."""

from typing import Any

import torch

from gemmbench.device import Device
from gemmbench.measure.values import empty_output
from gemmbench.plugins.loading import Loaded
from gemmbench.plugins.scope import lift_recompile_limit
from gemmbench.problem import Problem
from gemmbench.provider import BASE_FEATURES, Choice, Config, Unsupported


class Kernel:
    """One instance of a provider, with one config for one problem."""

    def __init__(self, loaded: Loaded, problem: Problem, device: Device, config: Config) -> None:
        self.problem, self.device, self.config = problem, device, config
        self.scope = loaded.scope.copy()
        with self.scope.active():
            self.provider = loaded.provider()

    def configs(self, choice: Choice, contend: bool = False) -> list[Config]:
        """The configs that `choice` leaves open, or those that `contend`; raises Unsupported."""
        provider, problem, device = self.provider, self.problem, self.device
        if unknown := problem.features - BASE_FEATURES - set(provider.features):
            raise Unsupported(f"its `features` do not include {' or '.join(sorted(unknown))}")
        with self.scope.active():
            if reason := provider.unsupported(problem, device):
                raise Unsupported(reason)
            if choice.complete:
                return [choice.values]
            if choice.values:
                return [provider.pin(problem, device, choice.values)]
            configs = provider.configs(problem, device)
            return list(map(dict, configs[: max(1, provider.contenders) if contend else None])) or [{}]

    def setup(self, guest: bool = False) -> "Kernel":
        """A `guest` is in the user's own process, whose settings are theirs."""
        with self.scope.active():
            self.provider.setup(self.problem, self.device, self.config)
        if not guest:
            lift_recompile_limit()
        return self

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        """The operands as `run` takes them: the work that a model does once, at load time."""
        with self.scope.active():
            return self.provider.pack(a, b)

    def run(self, a: Any, b: Any, out: torch.Tensor | None = None) -> torch.Tensor:
        """Multiply packed operands, and return the result: `out`, unless the provider makes its own."""
        out = empty_output(self.problem, self.device) if out is None else out
        with self.scope.active():
            result = self.provider.run(a, b, out)
            return self.provider.unpack(result) if self.provider.returns_output else out

    def __call__(self, a: Any, b: Any, out: torch.Tensor | None = None) -> torch.Tensor:
        return self.run(*self.pack(a, b), out)


def contenders(loaded: Loaded, problem: Problem, device: Device, choice: Choice) -> list[Kernel]:
    """The kernels that contend for a row, most often just one, not yet set up."""
    first = Kernel(loaded, problem, device, choice.values)
    first.config, *others = first.configs(choice, contend=True)
    return [first, *(Kernel(loaded, problem, device, config) for config in others)]
