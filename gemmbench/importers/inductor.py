"""What torch.compile prints with max-autotune: a product's sizes, strides and dtypes, a line for each."""

import re

from gemmbench.importers import aten
from gemmbench.importers.blas import read_log
from gemmbench.importers.calls import Call, ImportedCalls, LeftOut
from gemmbench.importers.source import Source

TITLE = "an Inductor autotuning log"

_MARK = re.compile(r"AUTOTUNE\s(\w+)\((?=[\d,])")
_RECORD = re.compile(r"(?P<op>\w+)\((?P<sizes>.*)\)\s*strides:(?P<strides>.*)\s*dtypes:(?P<types>.*)\s*")


def recognises(text: str) -> bool:
    return "AUTOTUNE" in text and bool(_MARK.search(text))


def read(source: Source, calls: ImportedCalls) -> None:
    record: list[str] = []

    def abandon() -> None:
        if record:
            calls.tally("left out: logged without strides and dtypes; use a later torch")
        record.clear()

    def essence(line: str) -> str | None:
        if found := _MARK.search(line):
            abandon()
            record.append(line[found.start(1) :])
        elif record and (key := ("strides:", "dtypes:")[len(record) - 1]) in line:
            record.append(line[line.index(key) :])
        if len(record) < 3:
            return None
        text = "".join(record)
        record.clear()
        return text

    read_log(source, calls, essence, _parse)
    abandon()
    calls.drop_counts("Inductor")


def _parse(text: str) -> Call:
    if not (found := _RECORD.fullmatch(text)):
        raise ValueError("expected sizes such as mm(384x128, 128x1000)")
    name = found["op"]
    if not (op := next((op for op in (name, f"_{name}") if op in aten.OPS), None)):
        raise LeftOut(f"{name[:60]}, which gemmbench cannot read")
    shapes = [[int(size) for size in shape.split("x") if size.strip()] for shape in found["sizes"].split(",")]
    # A stride that is a symbol is not 1, which is all that the layout depends on.
    strides = [
        [int(stride) if stride.strip().isdecimal() else -1 for stride in listed.split(",")]
        for listed in re.findall(r"\[(.*?)\]", found["strides"])
    ]
    try:
        call = aten.call_of(op, shapes, strides, found["types"].split(","), [])
    except IndexError:
        raise ValueError(f"too few inputs for {name}") from None
    return call.noting("the output's dtype is not in the log, so bf16 is assumed", op == "_scaled_mm")
