"""Tell a file's format by its content, and turn it into a suite."""

import inspect
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemmbench.core.dtypes import DTYPES, canonical_dtype
from gemmbench.core.errors import InputError, one_line, unknown
from gemmbench.core.fields import MAX_SIZE
from gemmbench.importers import blas_logs, model, table, trace, tuner_logs
from gemmbench.importers.calls import ImportedCalls
from gemmbench.importers.checkpoint import locate
from gemmbench.importers.emit import suite_text
from gemmbench.importers.logs import Log
from gemmbench.importers.source import Source
from gemmbench.suite.load import parse_suite
from gemmbench.suite.model import Suite

# Each has recognises(text) and read(source, calls, its own options). The first that fits is used.
_FORMATS: dict[str, Any] = {
    "a torch.profiler trace": trace,
    "a cuBLASLt log": blas_logs.CUBLASLT,
    "a hipBLASLt or rocBLAS log": blas_logs.ROCM,
    "a TunableOp CSV": blas_logs.TUNABLEOP,
    "hipblaslt-bench's results": blas_logs.BENCH_RESULTS,
    "an Inductor autotuning log": tuner_logs.INDUCTOR,
    "an AITER log": tuner_logs.AITER,
    "a model config": model,
    "a table of shapes": table,
}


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
    sizes = {"tp": tp, "ep": ep, "dp": dp, "tokens": list(dict.fromkeys(tokens or [])), "logits": logits}
    for flag, given in sizes.items():
        numbers = given if isinstance(given, list) else [given]
        if any(number is not None and not 1 <= number <= MAX_SIZE for number in numbers):
            raise InputError(f"--{flag} must be at least 1, and at most {MAX_SIZE}")
    dtypes = dtype.split(",") if dtype and isinstance(dtype, str) else dtype or []
    for spelling in dtypes:
        if canonical_dtype(spelling) not in DTYPES:
            raise InputError(unknown("dtype", spelling, DTYPES))
    others = {"dtype": list(dict.fromkeys(map(canonical_dtype, dtypes))), "train": train, "fused": fused}
    options = {flag: value for flag, value in {**sizes, **others}.items() if value}
    source, calls = Source(locate(os.fspath(path))), ImportedCalls()
    title = _format_of(source)
    read = _FORMATS[title].read
    for flag in options.keys() - inspect.signature(read).parameters.keys():
        raise InputError(f"--{flag} does not apply to {title}, which {source.path} is")
    read(source, calls, **options)
    if not calls.counts:
        raise InputError("; ".join([f"{source.path}: {title} with no GEMM to import", *calls.warnings()]))
    is_file = source.path == Path(path)
    origin = Path(os.path.abspath(path)).name
    flags = "".join(_flag(flag, value) for flag, value in options.items())
    description = one_line(f"From {title}, by gemmbench import {origin}{flags}")
    stem = re.sub(r"(\.\w+)?(\.gz)?$", "", origin) if is_file else origin
    text = suite_text(calls, one_line(name or stem, 150), description)
    return Imported(parse_suite(text, f"the suite made from {source.path}"), text, calls.warnings())


def _flag(name: str, value: Any) -> str:
    if value is True:
        return f" --{name}"
    return f" --{name} {','.join(map(str, value)) if isinstance(value, list) else value}"


def _format_of(source: Source) -> str:
    for title, reader in _FORMATS.items():
        if reader.recognises(source.head):
            return title
    for _, line in source.lines():  # a program may print a great deal before its first GEMM
        for title, reader in _FORMATS.items():
            if isinstance(reader, Log) and reader.recognises(line):
                return title
    titles = ", ".join(_FORMATS)
    raise source.error(1, f"not a format that can be imported: {titles} with a header that names m, n and k")
