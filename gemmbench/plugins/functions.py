"""A plain function as a provider."""

import contextlib
import inspect
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

from gemmbench.core.device import Device
from gemmbench.core.dtypes import DTYPES, canonical_dtype
from gemmbench.core.errors import InputError, in_words, unknown
from gemmbench.core.problem import OPTIONS, Problem
from gemmbench.core.provider import Config, Provider
from gemmbench.plugins.libraries import framework_of

_USUAL_DTYPES = ("fp32", "fp16", "bf16")


def is_function(value: object) -> bool:
    """Anything that is called like one: also a partial, a torch module or a compiled function."""
    return callable(value) and not isinstance(value, type)


def function_name(function: Callable[..., Any]) -> str:
    named = getattr(function, "func", function)
    return str(getattr(named, "__name__", type(named).__name__)).strip("<>").lower()


def beyond_plain(problem: Problem, features: Collection[str] = ()) -> str | None:
    """Why three matrices, and the `features` that are declared, would not be the whole of `problem`."""
    fields = problem.features - {problem.dtype, "layout", "scale_block", *features}
    return f"it does not take {in_words(sorted(fields))}" if fields else None


def function_provider(function: Callable[..., Any], name: str) -> type[Provider]:
    """`f(a, b)` returns the product, and `f(a, b, out)` writes it. Its other arguments are its config."""
    out_parameter, settable, takes_problem = _parameters(function, name)
    declared = _listed(function, name, "features", (), [*DTYPES, *OPTIONS, "moe"])
    dtypes = _listed(function, name, "dtypes", _USUAL_DTYPES, DTYPES)
    dtypes += [feature for feature in declared if feature in DTYPES]

    class Function(Provider):
        features = (*dtypes, *declared, "scale_block")  # a quantised operand has its block
        returns_output = out_parameter is None
        framework = framework_of(function)
        keywords = settable

        def unsupported(self, problem: Problem, device: Device) -> str | None:
            if problem.dtype not in dtypes:
                return f"offered only {', '.join(dtypes)}; list others in {name}.dtypes"
            if problem.accumulate and "accumulate" in declared and out_parameter is None:
                return "to accumulate, it must take (a, b, out)"
            return beyond_plain(problem, declared)

        def setup(self, problem: Problem, device: Device, config: Config) -> None:
            given: dict[str, Any] = {key: config[key] for key in config if key in settable}
            given |= {"problem": problem} if takes_problem else {}
            self._call = partial(function, **given) if given else function

        def run(self, a: Any, b: Any, out: Any) -> Any:
            if out_parameter is None:
                return self._call(a, b)
            return self._call(a, b, out=out) if out_parameter == "out" else self._call(a, b, out)

        def unpack(self, result: Any) -> Any:
            if result is None:
                raise InputError(f"{name}(a, b) returned None; return the product, or take (a, b, out)")
            library = type(result).__module__.partition(".")[0].removesuffix("lib")
            if self.framework == "torch" and library in ("jax", "cupy", "numpy"):
                raise InputError(
                    f'{name} got tensors, but returned an array; set {name}.framework = "{library}"'
                )
            return result

    Function.name = name
    return Function


def _listed(
    function: Any, name: str, attribute: str, usual: Sequence[str], known: Collection[str]
) -> list[str]:
    given = getattr(function, attribute, usual)
    words = map(str, [given] if isinstance(given, str) else given)
    found = [word if word in known else canonical_dtype(word) for word in words]
    if strange := [word for word in found if word not in known]:
        raise InputError(f"{name}.{attribute} has an {unknown(attribute[:-1], strange[0], known)}")
    return found


class _Parameters(NamedTuple):
    out: str | None
    """`out` if it is passed by that keyword, "" if it is passed third, and None if it is not taken."""
    keywords: Sequence[str] = ()
    """Those that a config may set."""
    takes_problem: bool = False


def _parameters(function: Callable[..., Any], name: str) -> _Parameters:
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except ValueError:  # a built-in or an extension's function, such as torch.mm
        return _Parameters(None)
    every = signature.parameters
    problem = {"problem": None} if "problem" in every else {}
    forms: list[tuple[str | None, int, dict[str, None]]] = [(None, 2, {}), ("", 3, {})]
    for out, count, named in [("out", 2, {"out": None})] * ("out" in every) + forms:
        with contextlib.suppress(TypeError):
            bound = signature.bind(*[None] * count, **named, **problem).arguments
            free = (p for p in every.values() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
            return _Parameters(out, [p.name for p in free if p.name not in bound], bool(problem))
    raise InputError(f"{name} must take (a, b) or (a, b, out), not ({', '.join(every)})")
