"""A provider as the parent knows it: where it comes from (`Plugin`) and what it is (`ProviderInfo`).

Only a worker imports it, and binds it to a problem (`kernel.Kernel`).
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from gemmbench.core.errors import InputError, unknown
from gemmbench.core.problem import Problem
from gemmbench.core.provider import Coefficients, Config, Provider
from gemmbench.plugins.functions import function_name, is_function
from gemmbench.plugins.pickling import pickled
from gemmbench.plugins.source import with_neighbours

BASELINE = "torch"

ProviderLike = str | os.PathLike[str] | type[Provider] | Callable[..., Any]


@dataclass(frozen=True)
class Plugin:
    """Where a provider class, function or CUDA file is to be found."""

    spec: str
    """As the user gave it."""
    name: str
    """What its rows are called if it cannot even be imported."""
    module: str = ""
    """A module's name, or a file's absolute path."""
    attribute: str = ""
    pickled: bytes = field(default=b"", repr=False)
    value: Any = field(default=None, repr=False)
    """A class or function that is used in the caller's own process, and so needs no copy."""
    installed: bool = False
    on_request: bool = False
    """Installed, but left out of runs that do not name it."""
    files: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)
    """For another machine: a provider file's name and contents, and then its neighbours'."""

    @property
    def in_file(self) -> bool:
        return os.path.isabs(self.module)

    def bundled(self) -> "Plugin":
        if not self.in_file:
            return self
        paths = with_neighbours(Path(self.module))
        root = os.path.commonpath([path.parent for path in paths])
        return replace(self, files=tuple((str(path.relative_to(root)), path.read_bytes()) for path in paths))


@dataclass(frozen=True)
class ProviderInfo:
    name: str = ""
    version: str = ""
    status: str = "ok"
    reason: str = ""
    source_sha256: str = ""
    compiler_output: str = ""
    """For a provider that did not compile."""
    libraries: dict[str, str] = field(default_factory=dict)
    """For a user's provider: the versions of what it imports."""
    fits: bool = False
    """Whether it has a cost model to fit."""


@dataclass(frozen=True)
class Entry:
    """What a row is to measure: a provider on a problem, and whatever is fixed about its config."""

    problem: Problem
    plugin: Plugin
    pins: Config = field(default_factory=dict)
    tuned: Config | None = None
    """A whole config, which is used as it is."""
    once_tuned: Config | None = None
    """A winner from another revision of the provider. If it is still on offer, it contends."""
    info: ProviderInfo = field(default_factory=ProviderInfo)
    """With the name that the provider has in this run."""
    coefficients: Coefficients | None = None

    @property
    def fixed(self) -> Config:
        return self.pins if self.tuned is None else self.tuned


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
    """Understand names, `file.py:NAME`, `package.module:NAME`, `file.cu`, classes and functions."""
    providers = listed(providers)
    if not providers:
        raise InputError("name at least one provider")
    known = installed()
    return [_resolve(provider, known) for provider in providers]


def resolve_here(provider: ProviderLike) -> Plugin:
    """For use in the caller's own process."""
    if isinstance(provider, str | os.PathLike):
        return _resolve(provider, installed())
    return Plugin("", row_name(provider), value=provider)


def _resolve(provider: ProviderLike, known: dict[str, Plugin]) -> Plugin:
    if not isinstance(provider, str | os.PathLike):
        return _sent(provider)
    spec = os.fspath(provider)
    if plugin := known.get(spec) or known.get(spec.lower()):
        return plugin
    if spec.endswith(".cu"):
        return Plugin(spec, Path(spec).stem.lower(), _readable(spec, spec))
    module, colon, attribute = spec.rpartition(":")
    if spec.endswith(".py"):
        raise InputError(f"name the function or class too, as in {spec}:matmul")
    if module.endswith(".cu"):
        raise InputError(f"give {module} alone: its entry point is always gemmbench_run")
    if not (colon and module and attribute.isidentifier()):
        raise InputError(unknown("provider", spec, known) + "; or give file.py:NAME or file.cu")
    if module.endswith(".py"):
        module = _readable(module, spec)
    elif os.sep in module:
        raise InputError(f"provider {spec!r}: a file's name must end in .py or .cu")
    return Plugin(spec, attribute.lower(), module, attribute)


def _readable(file: str, spec: str) -> str:
    path = Path(file).expanduser().resolve()
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise InputError(f"provider {spec!r}: cannot read the file {path}")
    return str(path)


def row_name(provider: ProviderLike) -> str:
    """What a stored run knows it by: its spec, or else the name of its rows."""
    if isinstance(provider, str | os.PathLike):
        return os.fspath(provider)
    if isinstance(provider, type) and issubclass(provider, Provider):
        return provider.name
    if is_function(provider):
        return function_name(provider)
    raise InputError(f"{provider!r} is not a provider's name, a function or a subclass of gemmbench.Provider")


def _sent(provider: Any) -> Plugin:
    name = row_name(provider)
    spec = f"{getattr(provider, '__module__', None)}:{getattr(provider, '__qualname__', name)}"
    return Plugin(spec, name, pickled=pickled(provider, name))
