"""Send a class or function from a script or notebook to a worker, with the compiled functions that it calls.

A Triton kernel and a torch.compile wrapper hold locks and compiler state. They travel as their Python
function and options, and are wrapped again on arrival.
"""

import inspect
import io
import linecache
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import cloudpickle

from gemmbench.core.errors import InputError, one_line


def pickled(provider: object, name: str) -> bytes:
    try:
        _Pickler(file := io.BytesIO()).dump(provider)
    except Exception as error:  # whatever the user's objects raise
        raise InputError(
            f"cannot send {name} to the measuring process ({one_line(str(error), 200)}); "
            "put it in a file, and name it as path/to/file.py:NAME"
        ) from None
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        jit = sys.modules.get("triton.runtime.jit")
        if jit and isinstance(value, jit.JITFunction) and not _importable(value):
            names = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
            options = {name: getattr(value, name) for name in names}
            lines = linecache.getlines(value.fn.__code__.co_filename)
            return _jit_again, (type(value), value.fn, options, lines)
        if jit and isinstance(value, jit.JITFunction):
            return getattr, (sys.modules[value.__module__], value.__qualname__)
        is_compiled = isinstance(value, FunctionType) and hasattr(value, "get_compiler_config")
        if is_compiled and not _importable(value):
            context = inspect.getclosurevars(value).nonlocals["self"]
            backend = context.callback
            while hasattr(backend, "_torchdynamo_orig_backend"):
                backend = backend._torchdynamo_orig_backend
            own = {"dtypes": value.dtypes} if hasattr(value, "dtypes") else {}
            original = value._torchdynamo_orig_callable
            return _compile_again, (original, backend, context.fullgraph, context._dynamic), own
        return super().reducer_override(value)


def _importable(value: Any) -> bool:
    module = sys.modules.get(value.__module__)
    return value.__module__ != "__main__" and getattr(module, value.__qualname__, None) is value


def _jit_again(kind: Callable[..., Any], function: Any, options: dict[str, Any], lines: list[str]) -> Any:
    """Triton reads the kernel's source, and a notebook's cell is in no file."""
    file = function.__code__.co_filename
    linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    return kind(function, **options)


def _compile_again(function: Any, backend: Any, fullgraph: bool, dynamic: bool | None) -> Any:
    import torch._dynamo

    return torch._dynamo.optimize(backend=backend, nopython=fullgraph, dynamic=dynamic)(function)
