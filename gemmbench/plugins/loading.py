"""Import a provider, inside a scope of its own."""

import hashlib
import importlib
import importlib.util
import os
import re
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType

import cloudpickle

from gemmbench.plugins.imports import PrivateImports
from gemmbench.plugins.scope import Scope
from gemmbench.plugins.source import with_neighbours
from gemmbench.plugins.specs import Plugin, installed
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


@cache
def load(plugin: Plugin) -> Loaded:
    file = None
    if plugin.module.endswith(".py"):
        file = _unpack(plugin.files) if plugin.files else Path(plugin.module)
        module, scope = _load_file(file)
        found = getattr(module, plugin.attribute, None)
    else:
        with (scope := Scope()).active():
            found = (
                cloudpickle.loads(plugin.pickled)
                if plugin.pickled
                else getattr(importlib.import_module(plugin.module), plugin.attribute, None)
            )
    if not (isinstance(found, type) and issubclass(found, Provider)):
        raise TypeError(f"{plugin.module} has no subclass of gemmbench.Provider named {plugin.attribute}")
    return Loaded(found, scope, file)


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
