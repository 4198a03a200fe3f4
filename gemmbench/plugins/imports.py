"""Give a provider file the modules beside it, even where another provider has its own of the same names."""

import contextlib
import os
import pkgutil
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from gemmbench.core.errors import InputError


class PrivateImports:
    """While it is `active`, the file's folder comes first for imports, as it does for a script.

    What is imported from there, or from a folder that the provider adds to `sys.path`, is in `sys.modules`
    only meanwhile. The `reserved` names are never taken from the file's folder if they exist elsewhere, so
    that a file called triton.py hides nothing.
    """

    def __init__(self, folder: Path, reserved: Collection[str]) -> None:
        self._folder, self._reserved = folder, reserved
        self._first: list[str] = []
        self._last = [str(folder)]
        self._names = self._names_in(self._last)
        self._modules: dict[str, ModuleType] = {}
        self._operators: dict[str, object] = {}

    def _names_in(self, entries: Iterable[str]) -> set[str]:
        return {module.name for module in pkgutil.iter_modules(list(entries))}.difference(self._reserved)

    @property
    def hidden(self) -> set[str]:
        """The imported modules in place of which the provider has its own."""
        return self._names & sys.modules.keys()

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if path is not None or name in self._reserved:
            return None
        spec = PathFinder.find_spec(name, [*self._added_first(), str(self._folder)])
        return spec if spec and spec.origin else None  # a plain folder of that name hides no package

    def _added_first(self) -> list[str]:
        return sys.path[: sys.path.index(self._shared_path[0])] if self._shared_path[0] in sys.path else []

    def forget(self) -> None:
        self._modules.clear()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        self._check_operators()
        self._shared_path, operators = sys.path.copy(), _custom_operators()
        hidden = _take_modules(self._names & sys.modules.keys())
        shared = set(sys.modules)
        sys.modules.update(self._modules)
        sys.path[:] = [*self._first, *sys.path, *self._last]
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._take_path()
            new = sys.modules.keys() - shared
            self._names |= {name for name in new - self._names if "." not in name and self._is_own(name)}
            self._modules = {
                name: sys.modules.pop(name) for name in new if name.partition(".")[0] in self._names
            }
            sys.modules.update(hidden)
            self._operators |= {
                name: op for name, op in _custom_operators().items() if operators.get(name) is not op
            }

    def _take_path(self) -> None:
        """Take the provider's entries off `sys.path`. One that a library adds inside itself stays."""
        known, first = {*self._first, *self._last}, self._added_first()
        own = [e for e in sys.path if e in known or not (e in self._shared_path or self._in_library(e))]
        self._first = [entry for entry in dict.fromkeys(first) if entry in own]
        self._last = [entry for entry in dict.fromkeys(own) if entry not in self._first]
        self._names |= self._names_in(map(str, set(own) - known))
        library = [entry for entry in sys.path if entry not in own and entry not in self._shared_path]
        sys.path[:] = [*(e for e in library if e in first), *self._shared_path]
        sys.path += [entry for entry in library if entry not in first]

    def _in_library(self, path: str) -> bool:
        """Whether `path` is part of a package that was imported from the shared `sys.path`."""
        place = Path(os.path.abspath(path))
        return any(
            str(part.parent) in self._shared_path
            and (name := part.name.partition(".")[0]) in sys.modules
            and name not in self._names
            and not self._folder.is_relative_to(part)
            for part in (place, *place.parents)
        )

    def _is_own(self, name: str) -> bool:
        """For a module that no listing names: a namespace package, or one that was loaded by its path."""
        attributes = getattr(sys.modules[name], "__dict__", {})
        place = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), None)
        return (
            isinstance(place, str)
            and any(Path(place).is_relative_to(os.path.abspath(e)) for e in (*self._first, *self._last))
            and not self._in_library(place)
        )

    def _check_operators(self) -> None:
        """torch has one table of operators, in which a later definition silently replaces an earlier one."""
        current = _custom_operators()
        for name, operator in self._operators.items():
            if current.get(name) is not operator:
                raise InputError(
                    f"another provider has defined the torch operator {name} again, and would run in this "
                    "one's place; give the two operators different names"
                )


def _take_modules(packages: Collection[str]) -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] in packages] if packages else []
    return {name: sys.modules.pop(name) for name in names}


def _custom_operators() -> dict[str, object]:
    from torch._library.custom_ops import OPDEFS

    return dict(OPDEFS)
