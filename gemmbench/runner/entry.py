"""One row to be."""

from dataclasses import dataclass

from gemmbench.provider import Choice, Config
from gemmbench.runner.plugins import Plugin, ProviderInfo


@dataclass(frozen=True)
class Entry:
    plugin: Plugin
    info: ProviderInfo
    """The provider under the name that it has in this run."""
    pins: Config
    tuned: Config | None = None

    @property
    def choice(self) -> Choice:
        return Choice(self.pins) if self.tuned is None else Choice(self.tuned, complete=True)
