"""Providers share a process, so whatever one of them changes in it holds only while its own code runs."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gemmbench.plugins.imports import PrivateImports
from gemmbench.plugins.state import SWITCHES, Switch

_NO_LIMIT = 2**30


@dataclass
class Scope:
    imports: PrivateImports | None = None
    switches: Mapping[str, Switch] = field(default_factory=lambda: SWITCHES)
    values: dict[str, Any] = field(default_factory=dict)
    """The switches that the provider has set."""

    @property
    def is_empty(self) -> bool:
        """Whether the provider's code, so far, would run the same outside it."""
        return not (self.values or self.imports)

    def copy(self) -> "Scope":
        """For one instance: it shares its file's modules, and starts from the switches that importing set."""
        return replace(self, values=dict(self.values))

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        outside = self._read()
        self._write(self.values)
        try:
            with self.imports.active() if self.imports else contextlib.nullcontext():
                yield
        finally:
            self.values = {name: value for name, value in self._read().items() if value != outside[name]}
            if self.values:
                self._write(outside)

    def _read(self) -> dict[str, Any]:
        return {name: switch.read() for name, switch in self.switches.items()}

    def _write(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if self.switches[name].read() != value:
                self.switches[name].write(value)


def lift_recompile_limit() -> None:
    """Past its limit of eight shapes or configs, torch.compile would silently run a function eagerly."""
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.config.recompile_limit = dynamo.config.accumulated_recompile_limit = _NO_LIMIT


def forget_compiled_shapes() -> None:
    """Or torch.compile would give the next problem a slower kernel that is generic in its sizes."""
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()
