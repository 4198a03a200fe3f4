"""Bind a provider to a problem. The runner, the tuner, the test helpers and users all come through here."""

from typing import Any

import torch

from gemmbench.core.device import Device
from gemmbench.core.provider import BASE_FEATURES, Config, Provider, Unsupported
from gemmbench.plugins.autotuners import Autotuning
from gemmbench.plugins.cuda_file import CudaFile
from gemmbench.plugins.frameworks import bridge_for
from gemmbench.plugins.loading import load
from gemmbench.plugins.specs import Entry


class Kernel:
    """One instance of a provider, with one config for one problem. Its code runs only within `scope`."""

    def __init__(self, entry: Entry, device: Device, config: Config, rank: int = 1) -> None:
        self.problem, self.device, self.config = entry.problem, device, config
        self.rank = rank
        """Its place among its row's contenders."""
        kind, self.scope = load(entry.plugin)
        kind = kind.moe if entry.problem.op == "moe" and kind.moe else kind
        with self.scope.active():
            self.provider = kind()
        if entry.coefficients:
            self.provider.coefficients = entry.coefficients
        bridge = bridge_for(kind)
        self.bridge = bridge(self.provider, device) if bridge else None
        has_configs = (kind.configs, kind.pin) != (Provider.configs, Provider.pin)
        self.autotuning = None
        """For a user's provider with no configs of its own."""
        if not (entry.plugin.installed or has_configs or issubclass(kind, CudaFile)):
            self.autotuning = Autotuning(self.provider, config)

    @property
    def config_used(self) -> Config:
        """With what its kernels' autotuners have chosen."""
        return {**self.config, **self.autotuning.chosen} if self.autotuning else self.config

    def configs(self, entry: Entry, every: bool = False) -> list[Config]:
        """The configs that contend for the entry's row, or `every` one on offer. Raises Unsupported."""
        provider, problem, device = self.provider, self.problem, self.device
        if unknown := problem.features - BASE_FEATURES - set(provider.features):
            raise Unsupported(f"it does not take {' or '.join(sorted(unknown))}")
        with self.scope.active():
            if reason := provider.unsupported(problem, device):
                raise Unsupported(reason)
            if entry.tuned is not None:
                return [entry.tuned]
            if entry.pins:
                # Only a call shows which keys its autotuners have.
                return [entry.pins if self.autotuning else provider.pin(problem, device, entry.pins)]
            offered = provider.configs(problem, device)
            configs: list[Config] = list(map(dict, offered[: None if every else max(1, provider.contenders)]))
            if entry.once_tuned and entry.once_tuned not in configs and entry.once_tuned in offered:
                configs.append(entry.once_tuned)
            return configs or [{}]

    def setup(self) -> "Kernel":
        with self.scope.active():
            self.provider.setup(self.problem, self.device, self.config)
        return self

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        with self.scope.active():
            return self.provider.pack(a, b)

    def run(self, a: Any, b: Any, out: torch.Tensor) -> torch.Tensor:
        """Multiply packed operands, and return the result: `out`, unless the provider makes its own."""
        with self.scope.active():
            result = self.provider.run(a, b, out)
            return self.provider.unpack(result) if self.provider.returns_output else out


def contenders(entry: Entry, device: Device) -> list[Kernel]:
    """The kernels that contend for a row, most often just one, not yet set up."""
    first = Kernel(entry, device, entry.fixed)
    first.config, *others = first.configs(entry)  # for one with `autotuning`, that is `entry.fixed` alone
    return [first, *(Kernel(entry, device, config, rank) for rank, config in enumerate(others, 2))]
