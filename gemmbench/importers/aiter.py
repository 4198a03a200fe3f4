"""The lines in which AITER, under vLLM or SGLang on ROCm, looks up a shape's tuned config."""

import re

from gemmbench.core.dtypes import canonical_dtype
from gemmbench.importers.blas import dtype_of, read_log, row_major
from gemmbench.importers.calls import Call, ImportedCalls, LeftOut
from gemmbench.importers.source import Source

TITLE = "an AITER log"

_MARK = re.compile(r"shape\sis\s(?=[BM]:\s*\d)")


def recognises(text: str) -> bool:
    return "shape" in text and bool(_MARK.search(text))


def read(source: Source, calls: ImportedCalls) -> None:
    read_log(
        source, calls, lambda line: line[found.end() :] if (found := _MARK.search(line)) else None, _parse
    )
    calls.drop_counts("AITER")


def _parse(text: str) -> Call:
    fields = dict(re.findall(r"(\w+)[:=]\s*'?([\w.]+)", text))
    m, n, k = (int(fields[size]) for size in "MNK")
    # Where a line has no dtype, the name of the table that was searched tells it.
    table = found[0] if (found := re.search(r"\w+\.csv", text)) else "an unnamed table"
    element = canonical_dtype(fields.get("dtype") or fields.get("q_dtype_w", ""))
    if "a8w8_blockscale" in table:
        dtype = "fp8_block"
    elif "a8w8" in table and element in ("fp8", "int8"):
        dtype = f"{element}_row"
    elif "dtype" in fields:
        dtype = dtype_of(element, element)
    else:
        raise LeftOut(f"a shape from {table[:60]}, whose dtype is unknown")
    out, batch = canonical_dtype(fields.get("otype", "")), int(fields.get("B", 1))
    return row_major(m, n, k, dtype, out, "nt", batch, bias=fields.get("bias") == "True")
