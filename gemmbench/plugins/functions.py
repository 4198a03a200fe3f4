"""A plain function as a provider."""

import inspect
from collections.abc import Callable
from typing import Any

from gemmbench.core.device import Device
from gemmbench.core.dtypes import DTYPES, canonical_dtype
from gemmbench.core.errors import InputError, unknown
from gemmbench.core.problem import Problem
from gemmbench.core.provider import Provider

_USUAL_DTYPES = ("fp32", "fp16", "bf16")


def is_function(value: object) -> bool:
    """Anything that is called like one: also a partial, a torch module or a compiled function."""
    return callable(value) and not isinstance(value, type)


def function_name(function: Callable[..., Any]) -> str:
    named = getattr(function, "func", function)
    return str(getattr(named, "__name__", type(named).__name__)).strip("<>").lower()


def beyond_plain(problem: Problem) -> str | None:
    """Why three matrices would not be the whole of `problem`."""
    fields = problem.features - {problem.dtype, "layout", "out_dtype", "scale_block"}
    if fields or problem.out_dtype != problem.recipe.outputs[0]:
        return "batches, groups, sparsity, epilogues and other outputs need a Provider class"
    return None


def function_provider(function: Callable[..., Any], name: str) -> type[Provider]:
    """`f(a, b)` returns the product, and `f(a, b, out)` writes it. `f.dtypes` may list what it takes."""
    out_parameter = _out_parameter(function, name)
    listed = getattr(function, "dtypes", _USUAL_DTYPES)
    dtypes = [canonical_dtype(str(dtype)) for dtype in ([listed] if isinstance(listed, str) else listed)]
    if strange := [dtype for dtype in dtypes if dtype not in DTYPES]:
        raise InputError(f"{name}.dtypes has an {unknown('dtype', strange[0], DTYPES)}")

    class Function(Provider):
        features = (*dtypes, "scale_block")  # a quantised operand has its block
        returns_output = out_parameter is None

        def unsupported(self, problem: Problem, device: Device) -> str | None:
            if problem.dtype not in dtypes:
                return f"offered only {', '.join(dtypes)}; list others in {name}.dtypes"
            return beyond_plain(problem)

        def run(self, a: Any, b: Any, out: Any) -> Any:
            if out_parameter is None:
                return function(a, b)
            return function(a, b, out=out) if out_parameter == "out" else function(a, b, out)

        def unpack(self, result: Any) -> Any:
            if result is None:
                raise InputError(f"{name}(a, b) returned None; return the product, or take (a, b, out)")
            return result

    Function.name = name
    return Function


def _out_parameter(function: Callable[..., Any], name: str) -> str | None:
    """`out` if it is passed by that keyword, "" if it is passed third, and None if it is not taken."""
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except ValueError:  # a built-in or an extension's function, such as torch.mm
        return None

    def takes(*arguments: None, **keywords: None) -> bool:
        try:
            return signature.bind(*arguments, **keywords) is not None
        except TypeError:
            return False

    if "out" in signature.parameters and takes(None, None, out=None):
        return "out"
    if takes(None, None):
        return None
    if takes(None, None, None):
        return ""
    raise InputError(f"{name} must take (a, b) or (a, b, out), not ({', '.join(signature.parameters)})")
