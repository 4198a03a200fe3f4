"""The columns of results.csv, and how cells are written so that they come back unchanged."""

import csv
import io
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from gemmbench.problem import Problem

STATUSES = ("ok", "wrong", "unsupported", "unavailable", "oom", "timeout", "crashed", "error")
FAILURES = ("wrong", "oom", "timeout", "crashed", "error")


def _typed(kind: type, names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), kind)


PROBLEM_COLUMNS = {
    "label": str,
    **_typed(int, "m n k"),
    **_typed(str, "dtype out_dtype layout sparsity"),
    "batch": int,
    "groups": str,
    "accumulate": bool,
    "count": int,
}
COLUMNS = {
    "suite": str,
    **PROBLEM_COLUMNS,
    **_typed(str, "provider config status reason"),
    **_typed(float, "latency_us p20_us p80_us"),
    "samples": int,
    **_typed(float, "tflops gbps mfu roofline rel_error"),
    **_typed(str, "device timer cache regime"),
    **_typed(float, "ci_low_us ci_high_us launch_us floor_us sm_clock_mhz power_w joules"),
    **_typed(str, "throttle flags stop note repacked config_source pins device_id"),
    **_typed(int, "copies case"),
}

Row = dict[str, Any]
RowKey = tuple[int, str, str]

_POSITIVE = ("m", "n", "k", "batch", "count")
_POSITIVE_IF_OK = ("latency_us", "p20_us", "p80_us", "tflops", "gbps")

# Spreadsheets run a cell that starts with one of these; the apostrophe is the escape itself.
_ESCAPED = ("=", "+", "-", "@", "'")


def row_key(row: Mapping[Any, Any]) -> RowKey:
    """What tells one row of a run from the others."""
    return int(row["case"]), row["provider"], row["pins"]


def _encode(value: Any) -> str:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        line = value.replace("\r", " ").replace("\n", " ")  # one line a row is what makes a torn row evident
        return "'" + line if line.lstrip().startswith(_ESCAPED) else line
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _decode(text: str, kind: type) -> Any:
    if kind is str:
        return text[1:] if text.startswith("'") else text
    if kind is bool:
        return text.lower() == "true"
    if text and not math.isfinite(float(text)):
        raise ValueError
    return kind(text) if text else None


def format_csv(rows: Iterable[Mapping[Any, Any]], columns: Iterable[str], header: bool = True) -> str:
    names, text = list(columns), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([names] if header else [])
    writer.writerows([_encode(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


def parse_csv(lines: Sequence[str], providers: Collection[str]) -> list[Row]:
    """Rows of results.csv. A ValueError starts with the number of the line at fault."""
    reader = csv.reader(lines)
    rows, keys, cases = [], set(), set()
    try:
        header = next(reader, [])
        if missing := [name for name in COLUMNS if name not in header]:
            raise ValueError(f"the header lacks the column {missing[0]}")
        for cells in filter(any, reader):
            rows.append(row := _parse_row(header, cells))
            if row["provider"] not in providers:
                raise ValueError(f"the provider {row['provider']!r} is not in run.json")
            if row["case"] not in cases:
                Problem.from_dict(row)
            cases.add(row["case"])
            keys.add(row_key(row))
            if len(keys) < len(rows):
                raise ValueError(f"a second row for {row['provider']} in case {row['case']}")
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{max(1, reader.line_num)}: {error}") from None
    return rows


def _parse_row(header: Sequence[str], cells: Sequence[str]) -> Row:
    if len(cells) != len(header):
        raise ValueError(f"{len(cells)} cells under {len(header)} columns")
    row = {}
    for name, cell in zip(header, cells, strict=True):
        try:
            row[name] = _decode(cell, COLUMNS.get(name, str))
        except ValueError:
            raise ValueError(f"{name} is {cell!r}, not a number") from None
    if row["status"] not in STATUSES:
        raise ValueError(f"unknown status {row['status']!r}")
    for name in _POSITIVE + (_POSITIVE_IF_OK if row["status"] == "ok" else ()):
        if row[name] is None or row[name] <= 0:
            raise ValueError(f"{name} is {'empty' if row[name] is None else row[name]}")
    if row["case"] is None:
        raise ValueError("case is empty")
    return row
