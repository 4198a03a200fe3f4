"""Name providers in the parent; import them only in a worker."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path

import cloudpickle

from gemmbench.errors import InputError, unknown
from gemmbench.plugins.source import with_neighbours
from gemmbench.provider import Provider

BASELINE = "torch"

ProviderLike = str | type[Provider]


@dataclass(frozen=True)
class Plugin:
    """Where a provider class is to be found."""

    spec: str
    """As the user gave it."""
    name: str
    """What its rows are called if it cannot even be imported."""
    module: str = ""
    """A module's name, or a file's absolute path."""
    attribute: str = ""
    pickled: bytes = field(default=b"", repr=False)
    installed: bool = False
    on_request: bool = False
    """Installed, but left out of runs that do not name it."""
    files: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)
    """For another machine: a provider file's name and contents, and then its neighbours'."""

    def bundled(self) -> "Plugin":
        if not self.module.endswith(".py"):
            return self
        paths = with_neighbours(Path(self.module))
        root = os.path.commonpath([path.parent for path in paths])
        return replace(self, files=tuple((str(path.relative_to(root)), path.read_bytes()) for path in paths))


@dataclass(frozen=True)
class ProviderInfo:
    name: str
    version: str = ""
    status: str = "ok"
    reason: str = ""
    source_sha256: str = ""


def installed() -> dict[str, Plugin]:
    """The providers that packages register, the baseline first."""
    plugins = [
        Plugin(point.name, point.name, point.module, point.attr, installed=True, on_request=on_request)
        for group, on_request in (("gemmbench.providers", False), ("gemmbench.providers.on_request", True))
        for point in metadata.entry_points(group=group)
    ]
    return {plugin.name: plugin for plugin in sorted(plugins, key=lambda p: (p.name != BASELINE, p.name))}


def listed(providers: str | Sequence[ProviderLike]) -> Sequence[ProviderLike]:
    if isinstance(providers, str):
        return [part.strip() for part in providers.split(",") if part.strip()]
    return providers


def resolve(providers: str | Sequence[ProviderLike]) -> list[Plugin]:
    """Understand names, `path/to/file.py:Class`, `package.module:Class` and classes."""
    providers = listed(providers)
    if not providers:
        raise InputError("name at least one provider")
    known = installed()
    return [_resolve(provider, known) for provider in providers]


def _resolve(provider: ProviderLike, known: dict[str, Plugin]) -> Plugin:
    if not isinstance(provider, str):
        if not (isinstance(provider, type) and issubclass(provider, Provider)):
            raise InputError(
                f"{provider!r} is neither a provider's name nor a subclass of gemmbench.Provider"
            )
        spec = f"{provider.__module__}:{provider.__qualname__}"
        return Plugin(spec, provider.name, pickled=cloudpickle.dumps(provider))
    if plugin := known.get(provider) or known.get(provider.lower()):
        return plugin
    module, colon, attribute = provider.rpartition(":")
    if provider.endswith(".py"):
        raise InputError(f"name the class too, as in {provider}:Mine")
    if not (colon and module and attribute.isidentifier()):
        raise InputError(unknown("provider", provider, known) + "; or give path/to/file.py:Class")
    if module.endswith(".py"):
        path = Path(module).expanduser().resolve()
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise InputError(f"provider {provider!r}: cannot read the file {path}")
        module = str(path)
    return Plugin(provider, attribute.lower(), module, attribute)
