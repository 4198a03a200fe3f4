"""Tell a file's format by its content, and turn it into a suite."""

import inspect
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from gemmbench.core.dtypes import DTYPES, canonical_dtype
from gemmbench.core.errors import InputError, one_line, unknown
from gemmbench.core.fields import MAX_SIZE
from gemmbench.importers import (
    aiter,
    cublaslt,
    hipblaslt,
    hipblaslt_results,
    inductor,
    model,
    table,
    trace,
    tunableop,
)
from gemmbench.importers.calls import ImportedCalls
from gemmbench.importers.checkpoint import locate
from gemmbench.importers.emit import suite_text
from gemmbench.importers.source import Source
from gemmbench.suite.load import parse_suite
from gemmbench.suite.model import Suite

# Each has TITLE, recognises(text) and read(source, calls, its own options). The first that fits is used.
_LOGS = (cublaslt, hipblaslt, tunableop, hipblaslt_results, inductor, aiter)
_FORMATS = (trace, *_LOGS, model, table)


@dataclass(frozen=True)
class Imported:
    suite: Suite
    text: str
    """The suite as YAML."""
    warnings: list[str]
    """What was left out or assumed."""


def import_suite(
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    tp: int | None = None,
    ep: int | None = None,
    tokens: Sequence[int] | None = None,
    dtype: str | Sequence[str] | None = None,
    dp: int | None = None,
    logits: int | None = None,
    train: bool = False,
    fused: bool = False,
) -> Imported:
    """A suite from a model (its config, folder or hub id), a profiler trace, a BLAS log or a table."""
    sizes = {"tp": [tp], "ep": [ep], "dp": [dp], "tokens": tokens or [], "logits": [logits]}
    for flag, numbers in sizes.items():
        if any(number is not None and not 1 <= number <= MAX_SIZE for number in numbers):
            raise InputError(f"--{flag} must be at least 1, and at most {MAX_SIZE}")
    dtypes = dtype.split(",") if dtype and isinstance(dtype, str) else dtype or []
    for spelling in dtypes:
        if canonical_dtype(spelling) not in DTYPES:
            raise InputError(unknown("dtype", spelling, DTYPES))
    given = {
        "tp": tp,
        "ep": ep,
        "dp": dp,
        "tokens": list(dict.fromkeys(tokens or [])),
        "logits": logits,
        "dtype": list(dict.fromkeys(map(canonical_dtype, dtypes))),
        "train": train,
        "fused": fused,
    }
    options: dict[str, Any] = {flag: value for flag, value in given.items() if value}
    source, calls = Source(locate(os.fspath(path))), ImportedCalls()
    reader = _format_of(source)
    for flag in options.keys() - inspect.signature(reader.read).parameters.keys():
        raise InputError(f"--{flag} does not apply to {reader.TITLE}, which {source.path} is")
    reader.read(source, calls, **options)
    if not calls.counts:
        raise InputError(
            "; ".join([f"{source.path}: {reader.TITLE} with no GEMM to import", *calls.warnings()])
        )
    is_file = source.path == Path(path)
    origin = Path(os.path.abspath(path)).name
    flags = "".join(_flag(flag, value) for flag, value in options.items())
    description = one_line(f"From {reader.TITLE}, by gemmbench import {origin}{flags}")
    stem = re.sub(r"(\.\w+)?(\.gz)?$", "", origin) if is_file else origin
    text = suite_text(calls, one_line(name or stem, 150), description)
    return Imported(parse_suite(text, f"the suite made from {source.path}"), text, calls.warnings())


def _flag(name: str, value: Any) -> str:
    if value is True:
        return f" --{name}"
    return f" --{name} {','.join(map(str, value)) if isinstance(value, list) else value}"


def _format_of(source: Source) -> ModuleType:
    if found := next((reader for reader in _FORMATS if reader.recognises(source.head)), None):
        return found
    for _, line in source.lines():  # a program may print a great deal before its first GEMM
        if found := next((reader for reader in _LOGS if reader.recognises(line)), None):
            return found
    titles = ", ".join(reader.TITLE for reader in _FORMATS)
    raise source.error(1, f"not a format that can be imported: {titles} with a header that names m, n and k")
