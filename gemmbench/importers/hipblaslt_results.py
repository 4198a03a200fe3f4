"""What hipblaslt-bench prints, and its tuning files: CSV rows, each under a header, among other text."""

import re

from gemmbench.importers import hipblaslt
from gemmbench.importers.blas import read_log
from gemmbench.importers.calls import ImportedCalls
from gemmbench.importers.source import Source

TITLE = "hipblaslt-bench's results"

_MARKS = {"transA", "transB", "grouped_gemm"}


def recognises(text: str) -> bool:
    return "grouped_gemm" in text and any(map(_is_header, text.splitlines()))


def read(source: Source, calls: ImportedCalls) -> None:
    header: list[str] = []

    def essence(line: str) -> str | None:
        """A row in the form of a profile's line. Other text has few delimiters."""
        cells = _cells(line)
        if _is_header(line):
            header[:] = cells
        elif header and sum(map(bool, cells)) > len(header) / 2:
            pairs = (f"{name}: {cell}, " for name, cell in zip(header, cells, strict=False))
            return "".join(pairs) + "}" * (len(cells) >= len(header))
        return None

    read_log(source, calls, essence, hipblaslt.parse)
    calls.drop_counts("hipblaslt-bench")


def _is_header(line: str) -> bool:
    return "grouped_gemm" in line and set(_cells(line)) >= _MARKS


def _cells(line: str) -> list[str]:
    """Without what stands before the first, such as `[0]:` or a log's prefix."""
    delimiter = max(",;\t|", key=line.count)
    first, *rest = (cell.strip().strip("\"'") for cell in line.rstrip(f"{delimiter}\n").split(delimiter))
    return [re.split(r"[\s\]:]", first)[-1], *rest]
