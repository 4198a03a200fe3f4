"""Tell a file's format by its content, and turn it into a suite."""

import inspect
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from gemmbench.dtypes import DTYPES, canonical_dtype
from gemmbench.errors import InputError, one_line, unknown
from gemmbench.importers import cublaslt, hipblaslt, model, table, trace, tunableop
from gemmbench.importers.calls import ImportedCalls
from gemmbench.importers.emit import suite_text
from gemmbench.importers.source import Source
from gemmbench.suite.load import parse_suite
from gemmbench.suite.model import Suite

# Each has TITLE, recognises(text) and read(source, calls, its own options). The first that fits is used.
_LOGS = (cublaslt, hipblaslt, tunableop)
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
    dtype: str | None = None,
) -> Imported:
    """A suite from a model config, a profiler trace, a BLAS log or a table; gzipped or not."""
    for flag, numbers in (("tp", [tp]), ("ep", [ep]), ("tokens", tokens or [])):
        if any(number is not None and number < 1 for number in numbers):
            raise InputError(f"--{flag} must be at least 1")
    if dtype and canonical_dtype(dtype) not in DTYPES:
        raise InputError(unknown("dtype", dtype, DTYPES))
    given = {
        "tp": tp,
        "ep": ep,
        "tokens": tokens and list(dict.fromkeys(tokens)),
        "dtype": dtype and canonical_dtype(dtype),
    }
    options: dict[str, Any] = {flag: value for flag, value in given.items() if value}
    source, calls = Source(Path(path)), ImportedCalls()
    reader = _format_of(source)
    for flag in options.keys() - inspect.signature(reader.read).parameters.keys():
        raise InputError(f"--{flag} does not apply to {reader.TITLE}, which {source.path} is")
    reader.read(source, calls, **options)
    if not calls.counts:
        raise InputError(
            "; ".join([f"{source.path}: {reader.TITLE} with no GEMM to import", *calls.warnings()])
        )
    flags = "".join(
        f" --{flag} {','.join(map(str, value)) if flag == 'tokens' else value}"
        for flag, value in options.items()
    )
    description = one_line(f"From {reader.TITLE}, by gemmbench import {source.path.name}{flags}")
    text = suite_text(
        calls, one_line(name or re.sub(r"(\.\w+)?(\.gz)?$", "", source.path.name), 150), description
    )
    return Imported(parse_suite(text, f"the suite made from {source.path}"), text, calls.warnings())


def _format_of(source: Source) -> ModuleType:
    if found := next((reader for reader in _FORMATS if reader.recognises(source.head)), None):
        return found
    for _, line in source.lines():  # a program may print a great deal before its first GEMM
        if found := next((reader for reader in _LOGS if reader.recognises(line)), None):
            return found
    titles = ", ".join(reader.TITLE for reader in _FORMATS)
    raise source.error(1, f"not a format that can be imported: {titles} with a header that names m, n and k")
