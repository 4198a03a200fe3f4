"""Which libraries a provider uses: for the arrays that a function takes, and for the record."""

import contextlib
import dis
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from gemmbench.plugins.source import imported_names

_FRAMEWORKS = {"jax": "jax", "jaxlib": "jax", "cupy": "cupy", "cupyx": "cupy", "numpy": "numpy"}
_TAKE_TENSORS = {"torch", "triton", "tilelang"}
_OF_A_TENSOR = {"data_ptr", "from_dlpack", "detach", "stride", "contiguous", "copy_", "to", "float", "dense"}
_NEUTRAL = {*sys.stdlib_module_names, "gemmbench", "__main__", ""}


def framework_of(function: Any) -> str:
    """Its `framework`, or that of its first annotation, or else of the libraries that its code names."""
    if stated := getattr(function, "framework", None):
        return str(stated)
    function = getattr(function, "func", function)
    if _FRAMEWORKS.get(_library(function)) == "jax":  # as a jitted function is
        return "jax"
    with contextlib.suppress(ValueError, StopIteration):
        annotation = next(iter(inspect.signature(function).parameters.values())).annotation
        if isinstance(annotation, str):
            annotation = getattr(function, "__globals__", {}).get(re.split(r"\W", annotation)[0])
        if (library := _library(annotation)) in ("torch", *_FRAMEWORKS):
            return _FRAMEWORKS.get(library, "torch")
    libraries, attributes = _used(function)
    if not libraries and attributes <= {"T", "shape", "astype"}:  # as with a bare a @ b
        libraries = _modules_around(function)
    if libraries & _TAKE_TENSORS or attributes & _OF_A_TENSOR:
        return "torch"
    if found := {_FRAMEWORKS.get(name) for name in libraries} & {"jax", "cupy"}:
        return str(max(found, key=str))
    import numpy
    import torch

    torchs_own = attributes.intersection(dir(torch.Tensor)).difference(dir(numpy), dir(numpy.ndarray))
    return "numpy" if libraries and libraries <= {"numpy", "scipy"} and not torchs_own else "torch"


def _library(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    owner = value if isinstance(value, type | FunctionType | BuiltinFunctionType) else type(value)
    return str(getattr(owner, "__module__", None) or "").partition(".")[0]


def _modules_around(function: Any) -> set[str]:
    values = getattr(function, "__globals__", {}).values()
    return {_library(value) for value in values if isinstance(value, ModuleType)} - _NEUTRAL


def _used(first: Any) -> tuple[set[str], set[str]]:
    """The libraries and the attributes that a function names, itself or through its helpers."""
    libraries, attributes, queue, seen = set[str](), set[str](), [first], set[int]()
    while queue:
        if id(value := queue.pop()) in seen:
            continue
        seen.add(id(value))
        if not isinstance(value, FunctionType) or _library(value) in {*_FRAMEWORKS, *_TAKE_TENSORS}:
            libraries.add(_library(value))
            queue += [inner for name in ("func", "__wrapped__") if (inner := _own(value).get(name))]
            continue
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                queue.append(cell.cell_contents)
        for step in _instructions(value.__code__):
            if step.opname == "LOAD_GLOBAL" and step.argval in value.__globals__:
                queue.append(value.__globals__[step.argval])
            elif step.opname == "IMPORT_NAME":
                libraries.add(step.argval.partition(".")[0])
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                attributes.add(step.argval)
    return libraries - _NEUTRAL, attributes


def _own(value: Any) -> dict[str, Any]:
    return {"func": value.func} if type(value).__name__ == "partial" else getattr(value, "__dict__", {})


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def library_versions(provider: Any, files: Iterable[Path]) -> dict[str, str]:
    """Of what its files import or its code names. A run has torch's version already."""
    names = {name for file in files for name in imported_names(file)}
    names |= _used(getattr(provider, "run", provider))[0]
    versions = {}
    for name in sorted(names - _NEUTRAL - {"torch"}):
        with contextlib.suppress(metadata.PackageNotFoundError):  # one of the user's own modules
            stated = getattr(sys.modules.get(name), "__version__", None)
            versions[name] = stated if isinstance(stated, str) else metadata.version(name)
    return versions
