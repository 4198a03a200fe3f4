"""The logs in which Inductor and AITER name each shape that they tune or look up."""

import re
from functools import partial

from gemmbench.core.dtypes import canonical_dtype
from gemmbench.importers.calls import Call, LeftOut, dtype_of, row_major
from gemmbench.importers.logs import Log, after
from gemmbench.importers.ops import ATEN_OPS, aten_call
from gemmbench.importers.source import Lines

# What torch.compile prints with max-autotune: a product's sizes, strides and dtypes, a line for each.
_AUTOTUNE = re.compile(r"AUTOTUNE\s(\w+)\((?=[\d,])")
_RECORD = re.compile(r"(?P<op>\w+)\((?P<sizes>.*)\)\s*strides:(?P<strides>.*)\s*dtypes:(?P<types>.*)\s*")


def _inductor_records(lines: Lines) -> Lines:
    last, record = 0, list[str]()
    for number, line in lines:
        if found := _AUTOTUNE.search(line):
            if record:
                yield last, "".join(record)
            last, record = number, [line[found.start(1) :]]
        elif 0 < len(record) < 3 and (key := ("strides:", "dtypes:")[len(record) - 1]) in line:
            last, record = number, [*record, line[line.index(key) :]]
    if record:
        yield last, "".join(record)


def _inductor_call(text: str) -> Call:
    if "dtypes:" not in text:
        raise LeftOut("logged without strides and dtypes; use a later torch")
    if not (found := _RECORD.fullmatch(text)):
        raise ValueError("expected sizes such as mm(384x128, 128x1000)")
    name = found["op"]
    if not (op := next((op for op in (name, f"_{name}") if op in ATEN_OPS), None)):
        raise LeftOut(f"{name[:60]}, which gemmbench cannot read")
    shapes = [[int(size) for size in shape.split("x") if size.strip()] for shape in found["sizes"].split(",")]
    # A stride that is a symbol is not 1, which is all that the layout depends on.
    strides = [
        [int(stride) if stride.strip().isdecimal() else -1 for stride in listed.split(",")]
        for listed in re.findall(r"\[(.*?)\]", found["strides"])
    ]
    try:
        call = aten_call(op, shapes, strides, found["types"].split(","), [])
    except IndexError:
        raise ValueError(f"too few inputs for {name}") from None
    return call.noting("the output's dtype is not in the log, so bf16 is assumed", op == "_scaled_mm")


INDUCTOR = Log(_AUTOTUNE.search, _inductor_records, _inductor_call, tuner="Inductor")

# The lines in which AITER, under vLLM or SGLang on ROCm, looks up a shape's tuned config.
_LOOKUP = re.compile(r"shape\sis\s(?=[BM]:\s*\d)")


def _aiter_call(text: str) -> Call:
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
    return row_major(m, n, k, dtype, out, batch=batch, bias=fields.get("bias") == "True")


AITER = Log(_LOOKUP.search, partial(after, _LOOKUP), _aiter_call, tuner="AITER")
