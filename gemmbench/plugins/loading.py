"""Import a provider, inside a scope of its own."""

import hashlib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from gemmbench.device import Device
from gemmbench.errors import InputError
from gemmbench.plugins.cuda_file import CudaFile
from gemmbench.plugins.functions import function_provider, is_function
from gemmbench.plugins.imports import PrivateImports
from gemmbench.plugins.scope import Scope
from gemmbench.plugins.source import source_hash, with_neighbours
from gemmbench.plugins.specs import Plugin, ProviderLike, installed, resolve, row_name
from gemmbench.plugins.state import SWITCHES, variable
from gemmbench.provider import Provider
from gemmbench.store.tuning import cache_folder

# The libraries that the harness itself stands on.
_SHARED = {*sys.stdlib_module_names, "gemmbench", "numpy", "torch", "triton"}


@dataclass(frozen=True)
class Loaded:
    """A provider class, and what importing it changed in the process."""

    provider: type[Provider]
    scope: Scope = field(default_factory=Scope)
    file: Path | None = None
    """For a provider that was named by its file."""
    function: Callable[..., Any] | None = None
    """For a provider that is a plain function."""

    def source_hash(self, device: Device) -> str:
        if issubclass(self.provider, CudaFile):
            return self.provider.built(device).digest
        return source_hash(self.function or self.provider, self.file)


@cache
def load(plugin: Plugin) -> Loaded:
    file = None
    if plugin.in_file:
        file = _unpack(plugin.files) if plugin.files else Path(plugin.module)
        if not plugin.attribute:
            return Loaded(CudaFile.of(file, plugin.name), file=file)
        module, scope = _load_file(file)
        found = getattr(module, plugin.attribute, None)
    else:
        with (scope := Scope()).active():
            found = (
                cloudpickle.loads(plugin.pickled)
                if plugin.pickled
                else getattr(importlib.import_module(plugin.module), plugin.attribute, None)
            )
    return _adapted(found, plugin, scope, file)


def load_here(provider: ProviderLike) -> Loaded:
    """For use in the caller's own process, where a class or function needs no copy."""
    if isinstance(provider, str | os.PathLike):
        return load(*resolve([provider]))
    return _adapted(provider, Plugin("", row_name(provider)), Scope())


def _adapted(found: Any, plugin: Plugin, scope: Scope, file: Path | None = None) -> Loaded:
    if isinstance(found, type) and issubclass(found, Provider):
        return Loaded(found, scope, file)
    if is_function(found):
        return Loaded(function_provider(found, plugin.name), scope, file, found)
    raise InputError(f"{plugin.module} has no function or gemmbench.Provider named {plugin.attribute}")


def _unpack(files: tuple[tuple[str, bytes], ...]) -> Path:
    folder = cache_folder() / "providers" / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    for name, contents in files:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.getpid()}")  # other workers unpack the same files
        draft.write_bytes(contents)
        draft.replace(path)
    return folder / files[0][0]


@cache
def _load_file(path: Path) -> tuple[ModuleType, Scope]:
    imports = PrivateImports(path.parent, reserved={*_SHARED, *installed(), path.stem})
    # A variable that its source names is its own. Any other was set by a library, for all its users.
    source = b" ".join(file.read_bytes() for file in with_neighbours(path) if file.suffix == ".py")
    variables = {
        f"${name}": variable(name) for name in re.findall(r"\b[A-Z]\w{2,}", source.decode("latin-1"))
    }
    scope = Scope(imports, SWITCHES | variables)
    hidden = imports.hidden
    module = _execute(path, scope)
    if imports.hidden - hidden:  # it added a folder for a package of which it then got another's copy
        imports.forget()
        module = _execute(path, scope)
    return module, scope


def _execute(path: Path, scope: Scope) -> ModuleType:
    name = f"_gemmbench_file_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    with scope.active():
        spec.loader.exec_module(module)
    return module
