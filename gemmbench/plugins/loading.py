"""Import a provider, inside a scope of its own."""

import hashlib
import importlib
import importlib.util
import os
import re
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from gemmbench.core.device import Device
from gemmbench.core.errors import InputError, one_line
from gemmbench.core.files import cache_folder
from gemmbench.core.provider import Provider
from gemmbench.plugins.cuda_file import CudaFile
from gemmbench.plugins.frameworks import bridge_for
from gemmbench.plugins.functions import function_provider, is_function
from gemmbench.plugins.imports import PrivateImports
from gemmbench.plugins.libraries import library_versions
from gemmbench.plugins.scope import Scope
from gemmbench.plugins.source import source_hash, with_neighbours
from gemmbench.plugins.specs import Plugin, ProviderInfo, installed
from gemmbench.plugins.state import SWITCHES, variable

# The libraries that the harness itself stands on.
_SHARED = {*sys.stdlib_module_names, "gemmbench", "numpy", "torch", "triton"}


def load(plugin: Plugin) -> tuple[type[Provider], Scope]:
    """The provider's class, and a scope for one instance, which starts from what importing it changed."""
    found, scope, _ = _found(plugin)
    if isinstance(found, type) and issubclass(found, Provider):
        return found, scope.copy()
    if is_function(found):
        return function_provider(found, plugin.name), scope.copy()
    raise InputError(f"{plugin.module} has no function or gemmbench.Provider named {plugin.attribute}")


def identify(plugin: Plugin, device: Device) -> ProviderInfo:
    """Raises whatever the provider's import or hooks raise."""
    (kind, scope), (found, _, file) = load(plugin), _found(plugin)
    with scope.active():
        provider = kind()
        name = plugin.name if plugin.installed else one_line(str(provider.name)) or plugin.name
        bridge = bridge_for(kind)
        if reason := provider.unavailable(device) or (bridge and bridge.unavailable(device)):
            return ProviderInfo(name, status="unavailable", reason=one_line(str(reason)))
        digest = kind.built(device).digest if issubclass(kind, CudaFile) else source_hash(found, file)
        libraries = {} if plugin.installed else library_versions(found, _own_files(found, file))
        version, fits = str(provider.version(device)), kind.fit is not Provider.fit
        return ProviderInfo(name, version, source_sha256=digest, libraries=libraries, fits=fits)


def _own_files(found: Any, file: Path | None) -> list[Path]:
    module = sys.modules.get(getattr(found, "__module__", ""))
    if not file and module and module.__name__ != "__main__" and getattr(module, "__file__", None):
        return [Path(str(module.__file__))] * (module.__name__.partition(".")[0] not in _SHARED)
    return with_neighbours(file) if file else []


def _found(plugin: Plugin) -> tuple[Any, Scope, Path | None]:
    """The class or function, what importing it changed, and the file that the user named."""
    return _imported(plugin) if plugin.value is None else (plugin.value, Scope(), None)


@cache
def _imported(plugin: Plugin) -> tuple[Any, Scope, Path | None]:
    if plugin.in_file:
        file = _unpack(plugin.files) if plugin.files else Path(plugin.module)
        if not plugin.attribute:
            return CudaFile.of(file, plugin.name), Scope(), file
        module, scope = _load_file(file)
        return getattr(module, plugin.attribute, None), scope, file
    with (scope := Scope()).active():
        if plugin.pickled:
            return cloudpickle.loads(plugin.pickled), scope, None
        return getattr(importlib.import_module(plugin.module), plugin.attribute, None), scope, None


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
