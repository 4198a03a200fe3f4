"""A fingerprint of a provider's code, kernels and headers included, so that no change to it is missed."""

import ast
import contextlib
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

_NATIVE = (".cu", ".cuh", ".hip", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".inl")
_CODE = (".py", *_NATIVE, ".ptx", ".cubin", ".so")
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.M)


def source_hash(provider: object, file: Path | None = None) -> str:
    """Over the class and its bases: each one's whole package, or its file with the neighbours that it uses.

    `file` is the one that the user named, which may only import the class. Empty for a class with no file.
    A function counts as a class of its module.
    """
    files = with_neighbours(file) if file else []
    owners = provider.__mro__ if isinstance(provider, type) else [getattr(provider, "func", provider)]
    for name in dict.fromkeys(_unit(str(getattr(owner, "__module__", ""))) for owner in owners):
        top = sys.modules.get(name)
        if name in ("gemmbench", "torch") or name in sys.stdlib_module_names:  # a run records their versions
            continue
        if top is None or name == "__main__":
            if file:  # such as an extension that the file builds
                continue
            return ""
        if hasattr(top, "__path__"):
            paths = (path for folder in top.__path__ for path in Path(folder).rglob("*"))
            files += sorted(path for path in paths if path.suffix in _CODE)
        elif "." in name:
            files.append(Path(inspect.getfile(top)))
        else:
            files += with_neighbours(Path(inspect.getfile(top)))
    return digest_of(dict.fromkeys(files))


def digest_of(files: Iterable[Path | str], recipe: str = "") -> str:
    digest = hashlib.sha256(os.fsencode(recipe))
    for path in map(Path, files):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def _unit(module: str) -> str:
    """The top-level package, or the part of one that declares `SEPARATE_SOURCES`."""
    unit, *inner = module.split(".")
    while inner and getattr(sys.modules.get(unit), "__dict__", {}).get("SEPARATE_SOURCES"):
        unit += f".{inner.pop(0)}"
    return unit


def with_neighbours(first: Path) -> list[Path]:
    """A provider file, and the files that it imports, names or includes, directly or through each other.

    They are looked for beside it, and in any folder that its code names, such as one for `sys.path` or `-I`.
    """
    files, folders, size = {first: None}, {first.parent: None}, 0
    while size < (size := len(files) + len(folders)):
        for file in list(files):
            for name in _mentions(file):
                for folder in [file.parent, *folders]:
                    path = Path(os.path.normpath(folder / name.lstrip("/")))
                    if name.endswith("/*"):
                        files |= dict.fromkeys(sorted(path.parent.rglob("*.py")))
                    elif os.path.isfile(path):
                        files |= {path: None} if path.suffix in _CODE or file.suffix in _NATIVE else {}
                    elif os.path.isdir(path) and folder in (file.parent, first.parent):
                        folders[path] = None
    return list(files)


def _mentions(file: Path) -> Iterator[str]:
    """Relative paths that may be meant; `NAME/*` stands for a package."""
    if file.suffix in _NATIVE:
        yield from map(os.fsdecode, _INCLUDE.findall(file.read_bytes()))
    for node in _nodes(file):
        if isinstance(node, ast.Import):
            yield from _modules(*(alias.name for alias in node.names))
        elif isinstance(node, ast.ImportFrom):
            yield from _modules(*([node.module] if node.module else (alias.name for alias in node.names)))
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield from _modules(*(str(arg.value) for arg in node.args[:1] if isinstance(arg, ast.Constant)))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from map(os.fsdecode, _INCLUDE.findall(node.value.encode(errors="replace")))  # inline CUDA
            if re.fullmatch(r"[\w .+/-]{1,200}", node.value):
                yield node.value.removeprefix("-I")


def imported_names(file: Path) -> Iterator[str]:
    """The top-level modules that a file imports, anywhere in it."""
    for node in _nodes(file):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _modules(*names: str) -> Iterator[str]:
    for top in filter(None, (name.partition(".")[0] for name in names)):
        yield from (f"{top}.py", f"{top}/*")


def _nodes(file: Path) -> list[ast.AST]:
    if file.suffix == ".py":
        with contextlib.suppress(SyntaxError, ValueError):  # loading it reports that
            return list(ast.walk(ast.parse(file.read_bytes())))
    return []
