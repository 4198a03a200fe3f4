"""Notice a provider that replaces a function which its rivals, the timer or the checker call."""

import contextlib
import statistics
import sys
import time
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from gemmbench.core.errors import InputError

_HARNESS = ("gemmbench.measure", "gemmbench.verify", "gemmbench.core.operands")
_ABSENT = object()


@cache
def _watched() -> list[tuple[Any, frozenset[str]]]:
    """Each module or class, and the functions in it that must stay. Libraries have reason to patch others."""

    def functions(owner: Any) -> tuple[Any, frozenset[str]]:
        return owner, frozenset(name for name in dir(owner) if callable(getattr(owner, name, None)))

    harness = [module for name, module in list(sys.modules.items()) if name.startswith(_HARNESS)]
    classes = [
        value
        for module in harness
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == module.__name__
    ]
    whole = [torch.Tensor, torch.nn.functional, torch.linalg, torch.cuda.Event, torch.cuda.CUDAGraph]
    return [
        (torch, frozenset(dir(torch._C._VariableFunctions))),
        (torch.cuda, frozenset(["Event", "CUDAGraph", "synchronize", "_sleep"])),
        (torch.profiler, frozenset(["profile"])),
        (time, frozenset(["perf_counter"])),
        *map(functions, [*whole, statistics, *harness, *classes]),
    ]


@contextlib.contextmanager
def unpatched() -> Iterator[None]:
    """Put back whatever the block replaces, and raise InputError if there was any."""
    before = [(owner, names, vars(owner).copy()) for owner, names in _watched()]
    try:
        yield
    finally:
        replaced = []
        for owner, names, old in before:
            if (now := vars(owner)) == old:
                continue
            for name in sorted(n for n in names if now.get(n, _ABSENT) is not old.get(n, _ABSENT)):
                setattr(owner, name, old[name]) if name in old else delattr(owner, name)
                replaced.append(f"{owner.__name__}.{name}")
        if replaced:
            raise InputError(
                f"it replaces {', '.join(replaced)}, which other providers, the timer or the checker use; "
                "call your own function directly"
            )
