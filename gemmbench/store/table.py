"""The columns of results.csv, and how cells are written so that they come back unchanged."""

import csv
import io
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from gemmbench.core.fields import boolean
from gemmbench.core.problem import FIELDS, Problem
from gemmbench.suite.model import Case

STATUSES = ("ok", "wrong", "unsupported", "unavailable", "oom", "timeout", "crashed", "error")
FAILURES = ("wrong", "oom", "timeout", "crashed", "error")


def _typed(kind: type, names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), kind)


# What results.csv has had from the start. A file that lacks any other column has its default.
_REQUIRED = (
    "suite label m n k dtype out_dtype layout sparsity batch groups accumulate count provider config status "
    "reason latency_us p20_us p80_us samples tflops gbps mfu roofline rel_error device timer cache regime "
    "ci_low_us ci_high_us launch_us floor_us sm_clock_mhz power_w joules throttle flags stop note repacked "
    "config_source pins device_id copies case"
)
_SINCE_0_2 = "scale_block bias activation quantize kernels"


def _newer_last(columns: dict[str, type]) -> dict[str, type]:
    """So that a script which takes columns by their position keeps working."""
    return {name: columns[name] for name in f"{_REQUIRED} {_SINCE_0_2}".split() if name in columns} | columns


PROBLEM_COLUMNS = _newer_last(
    {
        "label": str,
        **{name: field.kind if field.is_plain else str for name, field in FIELDS.items()},
        "count": int,
    }
)
COLUMNS = _newer_last(
    {
        "suite": str,
        **PROBLEM_COLUMNS,
        **_typed(str, "provider config status reason"),
        **_typed(float, "latency_us p20_us p80_us"),
        "samples": int,
        **_typed(float, "tflops gbps mfu roofline rel_error"),
        **_typed(str, "device timer cache regime"),
        **_typed(float, "ci_low_us ci_high_us launch_us floor_us sm_clock_mhz power_w joules"),
        **_typed(str, "throttle flags stop note repacked config_source pins device_id kernels"),
        **_typed(int, "copies rank"),
        "first_us": float,
    }
) | {"case": int}  # last, so that a row cut short shows by disagreeing with run.json

Row = dict[str, Any]
RowKey = tuple[int, str, str]

_POSITIVE_IF_OK = ("latency_us", "p20_us", "p80_us", "tflops", "gbps")

# Spreadsheets run a cell that starts with one of these; the apostrophe is the escape itself.
_ESCAPED = ("=", "+", "-", "@", "'")


def row_key(row: Mapping[Any, Any]) -> RowKey:
    """What tells one row of a run from the others."""
    return int(row["case"]), row["provider"], row["pins"]


def case_of(row: Mapping[Any, Any]) -> Case:
    return Case(Problem.from_dict(row), row["suite"], row["label"], row["count"])


def _encode(value: Any) -> str:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        line = value.replace("\r", " ").replace("\n", " ")  # one line a row is what makes a torn row evident
        return "'" + line if line.lstrip().startswith(_ESCAPED) else line
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _decode(text: str, kind: type, delimiter: str) -> Any:
    """Also as pandas and spreadsheets save a cell again: 7.0 for 7, 1 for true, 2,5 between semicolons."""
    if kind is str:
        return text.removeprefix("'")
    if not (text := text.strip()):
        return None
    if kind is bool:
        return boolean(text)
    number = float(text.replace(",", ".") if delimiter == ";" else text)
    if not math.isfinite(number) or kind(number) != number:
        raise ValueError
    return kind(number)


def format_csv(
    rows: Iterable[Mapping[Any, Any]], columns: Iterable[str], header: bool = True, added: Sequence[str] = ()
) -> str:
    """The columns that a user has `added` come last, and their cells stay as they were."""
    names, text = list(columns), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([[*names, *added]] if header else [])
    writer.writerows([*(_encode(row.get(name)) for name in names), *map(row.get, added)] for row in rows)
    return text.getvalue()


def parse_csv(text: str, providers: Collection[str], cases: Sequence[Mapping[str, Any]]) -> list[Row]:
    """Rows of results.csv, checked against run.json. A ValueError starts with the line number at fault."""
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    rows, keys = [], set()
    try:
        header = _parse_header(next(reader, []))
        newer = {name: "" if kind is str else None for name, kind in COLUMNS.items() if name not in header}
        described = cache(lambda i: {"suite": cases[i]["suite"], **Case.from_dict(cases[i]).columns()})
        for cells in (cells for cells in reader if "".join(cells).strip()):
            rows.append(row := _parse_row(header, cells, delimiter))
            if row["provider"] not in providers:
                raise ValueError(f"the provider {row['provider']!r} is not in run.json")
            if row["case"] not in range(len(cases)):
                raise ValueError(f"case is {row['case']}, but run.json has cases 0 to {len(cases) - 1}")
            case = described(row["case"])
            for name in FIELDS:
                if name in row and row[name] != case[name]:
                    raise ValueError(
                        f"{name} is {row[name]!r}, but run.json has {case[name]!r} for this case"
                    )
            row |= newer | case  # spreadsheets turn labels such as 007 into something else
            keys.add(row_key(row))
            if len(keys) < len(rows):
                raise ValueError(f"a second row for {row['provider']} in case {row['case']}")
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{max(1, reader.line_num)}: {error}") from None
    return rows


def _parse_header(cells: Sequence[str]) -> list[str]:
    names = (cell.strip() or f"column {number}" for number, cell in enumerate(cells, 1))
    header = [name.lower() if name.lower() in COLUMNS.keys() - set(cells) else name for name in names]
    if missing := [name for name in _REQUIRED.split() if name not in header]:
        raise ValueError(f"the header lacks the column {missing[0]}")
    if doubled := [name for name in header if header.count(name) > 1]:
        raise ValueError(f"the column {doubled[0]} is there twice")
    return header


def _parse_row(header: Sequence[str], cells: Sequence[str], delimiter: str) -> Row:
    if len(cells) != len(header):
        raise ValueError(f"{len(cells)} cells under {len(header)} columns")
    row: Row = {}
    for name, cell in zip(header, cells, strict=True):
        try:
            row[name] = _decode(cell, COLUMNS[name], delimiter) if name in COLUMNS else cell
        except ValueError:
            wanted = {bool: "true or false", int: "a whole number", float: "a number"}[COLUMNS[name]]
            raise ValueError(f"{name} is {cell!r}, not {wanted}") from None
    if row["status"] not in STATUSES:
        raise ValueError(f"unknown status {row['status']!r}")
    for name in _POSITIVE_IF_OK if row["status"] == "ok" else ():
        if row[name] is None or row[name] <= 0:
            raise ValueError(f"{name} is {'empty' if row[name] is None else row[name]}")
    if row["case"] is None:
        raise ValueError("case is empty")
    return row
