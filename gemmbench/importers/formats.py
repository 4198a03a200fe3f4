"""Tell a file's format by its content, and turn it into a suite."""

import inspect
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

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

if TYPE_CHECKING:
    import torch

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
    path: "str | os.PathLike[str] | torch.nn.Module",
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
    inputs: Any = None,
) -> Imported:
    """A suite from a model (its config, folder or hub id), a profiler trace, a BLAS log or a table.

    Or from a torch module, or `file.py:NAME`, which is run once on `inputs`: a tensor, a tuple or a dict.
    """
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
    reader, calls = _module_reader(path) or _file_reader(os.fspath(path)), ImportedCalls()  # type: ignore[arg-type]
    given_inputs = {} if inputs is None else {"inputs": inputs}
    for flag in (options | given_inputs).keys() - inspect.signature(reader.read).parameters.keys():
        raise InputError(f"--{flag} does not apply to {reader.title}, which {reader.place} is")
    reader.read(calls, **options, **given_inputs)
    if not calls.counts:
        empty = f"{reader.place}: {reader.title} with no GEMM to import"
        raise InputError("; ".join([empty, *calls.warnings()]))
    options |= given_inputs if isinstance(inputs, str) else {}
    flags = "".join(_flag(flag, value) for flag, value in options.items())
    description = one_line(f"From {reader.title}, by gemmbench import {reader.origin}{flags}")
    text = suite_text(calls, one_line(name or reader.stem, 150), description)
    return Imported(parse_suite(text, f"the suite made from {reader.place}"), text, calls.warnings())


class _Reader(NamedTuple):
    title: str
    read: Callable[..., None]
    place: str
    """For messages."""
    origin: str
    """For the suite's description, which has no folders."""
    stem: str


def _module_reader(given: object) -> _Reader | None:
    if isinstance(given, str | os.PathLike):
        given = place = os.fspath(given)
        if place.endswith(".py"):
            raise InputError(f"name the module in it, or a function that makes it: {place}:NAME")
        if not re.search(r"\.py:\w+$", place):
            return None
    else:
        place = getattr(given, "__name__", type(given).__name__)
    from gemmbench.importers import torch_module  # it loads torch

    read = partial(torch_module.read, given)
    return _Reader("a torch module", read, place, Path(place).name, place.rpartition(":")[2])


def _file_reader(path: str) -> _Reader:
    source = Source(locate(path))
    title, origin = _format_of(source), Path(os.path.abspath(path)).name
    stem = re.sub(r"(\.\w+)?(\.gz)?$", "", origin) if source.path == Path(path) else origin
    return _Reader(title, partial(_FORMATS[title].read, source), str(source.path), origin, stem)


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
