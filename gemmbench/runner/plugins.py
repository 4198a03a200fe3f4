"""Name providers in the parent; import them only in a worker."""

import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import metadata
from pathlib import Path

import cloudpickle

from gemmbench.errors import InputError, unknown
from gemmbench.provider import Provider
from gemmbench.runner.source import with_neighbours
from gemmbench.store.tuning import cache_folder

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
    files: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)
    """For another machine: a provider file's name and contents, and then its neighbours'."""

    def bundled(self) -> "Plugin":
        if not self.module.endswith(".py"):
            return self
        folder = Path(self.module).parent
        paths = [
            path
            for path in with_neighbours(Path(self.module))
            if ".." not in path.parts and path.is_relative_to(folder)
        ]
        return replace(
            self, files=tuple((str(path.relative_to(folder)), path.read_bytes()) for path in paths)
        )


@dataclass(frozen=True)
class ProviderInfo:
    name: str
    version: str = ""
    status: str = "ok"
    reason: str = ""
    source_sha256: str = ""


def installed() -> dict[str, Plugin]:
    """The `gemmbench.providers` entry points, the baseline first."""
    points = sorted(
        metadata.entry_points(group="gemmbench.providers"), key=lambda p: (p.name != BASELINE, p.name)
    )
    return {p.name: Plugin(p.name, p.name, p.module, p.attr, installed=True) for p in points}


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


@cache
def load(plugin: Plugin) -> type[Provider]:
    if plugin.pickled:
        return cloudpickle.loads(plugin.pickled)
    if plugin.module.endswith(".py"):
        module = _load_file(_unpack(plugin.files) if plugin.files else plugin.module)
    else:
        module = importlib.import_module(plugin.module)
    found = getattr(module, plugin.attribute, None)
    if not (isinstance(found, type) and issubclass(found, Provider)):
        raise TypeError(f"{plugin.module} has no subclass of gemmbench.Provider named {plugin.attribute}")
    return found


def _unpack(files: tuple[tuple[str, bytes], ...]) -> str:
    folder = cache_folder() / "providers" / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    for name, contents in files:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.getpid()}")  # other workers unpack the same files
        draft.write_bytes(contents)
        draft.replace(path)
    return str(folder / files[0][0])


@cache
def _load_file(path: str) -> object:
    # A name of its own, and its folder last on the path, so that a file called triton.py hides nothing.
    name = f"_gemmbench_file_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(os.path.dirname(path))
    spec.loader.exec_module(module)
    return module
