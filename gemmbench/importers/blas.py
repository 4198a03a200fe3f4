"""From a library's description of a call to a problem."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from gemmbench.core.dtypes import DTYPES
from gemmbench.core.errors import InputError
from gemmbench.core.problem import Problem
from gemmbench.importers.calls import Call, ImportedCalls, LeftOut
from gemmbench.importers.source import Source

BIAS = "the bias or activation was left out"
PADDED = "a leading dimension was padded, and is measured without the padding"


def dtype_of(a: str, b: str, scaling: str = "tensor", tf32: bool = False) -> str:
    """`a` and `b` are element names; `scaling` matters only to fp8."""
    if (a, b) == ("fp32", "fp32"):
        return "tf32" if tf32 else "fp32"
    for name, recipe in DTYPES.items():
        if (recipe.a, recipe.b) == (a, b) and recipe.a_scaling == recipe.b_scaling in ("none", scaling):
            return name
    raise LeftOut(
        f"unknown dtype {a[:30]} x {b[:30]}" + (f" with {scaling} scales" if scaling != "tensor" else "")
    )


def row_major(
    m: int,
    n: int,
    k: int,
    dtype: str,
    out: str,
    layout: str,
    batch: int = 1,
    accumulate: bool = False,
    bias: bool = False,
) -> Call:
    if 0 in (m, n, k, batch):
        raise LeftOut("an empty matrix")
    if out and out not in DTYPES[dtype].outputs:
        raise LeftOut(f"unknown dtype: {dtype} to {out[:30]}")
    return Call(Problem(m, n, k, dtype, out, layout, batch=batch, accumulate=accumulate)).noting(BIAS, bias)


def column_major(
    m: int,
    n: int,
    k: int,
    dtype: str,
    out: str,
    transposes: str,
    batch: int = 1,
    accumulate: bool = False,
    bias: bool = False,
) -> Call:
    """Column-major C = op(A) op(B) is row-major C' = op(B)' op(A)': the operands change places."""
    layout = transposes.lower().replace("c", "t")[::-1]
    return row_major(n, m, k, dtype, out, layout, batch, accumulate, bias)


def is_padded(m: int, n: int, k: int, transposes: str, leading: Iterable[int]) -> bool:
    """For a column-major call, from the leading dimensions of A, B and the result."""
    a, b = map(str.lower, transposes)
    rows = (m if a == "n" else k, k if b == "n" else n, m)
    return any(stride > size for stride, size in zip(leading, rows, strict=True))


def read_log(
    source: Source,
    calls: ImportedCalls,
    essence: Callable[[str], str | None],
    parse: Callable[[str], Call],
    count: Callable[[str], int] = lambda text: 1,
) -> None:
    """`essence` gives the part of a line that says what was called, or None for any other line."""

    @lru_cache(maxsize=4096)
    def understand(text: str) -> Call | str:
        try:
            return parse(text)
        except LeftOut as reason:
            return f"left out: {reason}"

    for number, line in source.lines():
        if (text := essence(line)) is None:
            continue
        try:
            call = understand(text)
            calls.tally(call, count(text)) if isinstance(call, str) else calls.add(call, count(text))
        except (KeyError, ValueError) as error:
            if isinstance(error, InputError) or line.endswith("\n"):
                raise source.error(
                    number, f"cannot read this call: {'it lacks ' * isinstance(error, KeyError)}{error}"
                ) from None
            calls.notes.append(f"left out: line {number}, which was cut short")
