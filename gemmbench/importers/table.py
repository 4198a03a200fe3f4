"""A CSV or TSV with m, n and k columns, as people and spreadsheets save them."""

import csv
import difflib
import re
from collections.abc import Sequence

from gemmbench.core.errors import InputError
from gemmbench.core.problem import FIELDS
from gemmbench.importers.calls import Call, ImportedCalls
from gemmbench.importers.source import Source
from gemmbench.store.table import PROBLEM_COLUMNS
from gemmbench.suite.load import cases_of_entry
from gemmbench.suite.schema import split_shape

_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 100
_SYNONYMS = {
    **{field.plural: name for name, field in FIELDS.items() if field.plural},
    "name": "label",
    "layer": "label",
    "type": "dtype",
    "data_type": "dtype",
    "outdtype": "out_dtype",
    "output_dtype": "out_dtype",
    "batch_count": "batch",
    "calls": "count",
    "mxnxk": "shape",
}
# Ignoring one of these would measure another problem, or merge two.
_CHANGES_PROBLEM = re.compile(
    r"[abcd]|[abcdwx]_?type|\w*dtype\w*|precision|quant\w*|beta|(num_)?(expert|group)s?"
)
_KNOWN = [*PROBLEM_COLUMNS, "tokens", "shape"]
_NUMBERS = [*(name for name, kind in PROBLEM_COLUMNS.items() if kind is int), "tokens"]


def _names(cells: Sequence[str]) -> list[str]:
    plain = [re.sub(r"[\s-]+", "_", cell.strip("\ufeff#\"' \t\u00a0\u200b").lower()) for cell in cells]
    # Beside an A, a B is the other operand.
    return ["batch" if name == "b" and "a" not in plain else _SYNONYMS.get(name, name) for name in plain]


def _header(text: str) -> tuple[int, str] | None:
    """The header's line number and the delimiter."""
    for number, line in enumerate(text.splitlines()[:_LINES_ABOVE_HEADER], 1):
        for delimiter in _DELIMITERS:
            names = set(_names(line[:10_000].split(delimiter)))
            if len(names & set("mnk")) >= 2 or "shape" in names:
                return number, delimiter
    return None


def recognises(text: str) -> bool:
    return _header(text) is not None


def read(source: Source, calls: ImportedCalls, dtype: Sequence[str] = ()) -> None:
    top, delimiter = _header(source.head) or (1, ",")
    reader = csv.reader(
        (line for number, line in source.lines() if number >= top), delimiter=delimiter, skipinitialspace=True
    )
    try:
        names = _names(next(reader))
        _check_header(names, calls)
        if "dtype" not in names and not dtype:
            calls.notes.append("there is no dtype column, so all are bf16; choose another with --dtype")
        for cells in reader:
            filled = [cell.strip() for cell in cells if cell.strip()]
            if not filled or _names(cells) == names or (len(filled) == 1 and filled[0].startswith("#")):
                continue
            if (
                any(cell.strip() for cell in cells[len(names) :])
                or len(cells) < len([*filter(None, names)]) - 1
            ):
                raise InputError(
                    f"{len(cells)} cells under {len(names)} columns; quote any that holds a {delimiter!r}"
                )
            row = {
                name: cell.strip()
                for name, cell in zip(names, cells, strict=False)
                if name in _KNOWN and cell.strip()
            }
            if any("\ufffd" in cell for cell in row.values()):
                raise InputError(f"not {source.encoding} text; save the file as UTF-8")
            if "dtype" in names and "dtype" not in row and not dtype:
                raise InputError("the dtype is empty; fill it in, or give a default with --dtype")
            for case, tokens in cases_of_entry(_entry({"dtype": (*dtype, "bf16")[0], **row}, delimiter)):
                alternatives = tuple(dtype) if dtype[1:] and "dtype" not in row else ()
                calls.add(Call(case.problem, case.label, tokens, alternatives), case.count)
    except (InputError, csv.Error) as error:
        raise source.error(top + reader.line_num - 1, str(error)) from None


def _check_header(names: Sequence[str], calls: ImportedCalls) -> None:
    if "shape" not in names and (missing := [name for name in "mnk" if name not in names]):
        raise InputError(f"the header has no column {missing[0]}")
    for name in filter(None, names):
        if name in _KNOWN and names.count(name) > 1:
            raise InputError(f"the column {name} is there twice")
        if name in ("transa", "transb", "trans_a", "trans_b"):
            raise InputError(
                f"{name} could be row-major or column-major; give a layout column (nn, nt, tn, tt) instead"
            )
        absent = [known for known in _KNOWN if known not in names]
        if name not in _KNOWN and (close := difflib.get_close_matches(name, absent, n=1, cutoff=0.78)):
            raise InputError(f"unknown column {name!r} (did you mean {close[0]!r}?); rename it either way")
    if unread := [name for name in names if name not in _KNOWN and _CHANGES_PROBLEM.fullmatch(name)]:
        raise InputError(
            f"these columns change the problem, and cannot be read: {', '.join(unread)}; say the same with "
            "dtype, out_dtype, layout, accumulate or groups, or remove them"
        )
    if ignored := [name for name in names if name and name not in _KNOWN]:
        calls.notes.append(f"these columns were ignored: {', '.join(ignored)}")


def _entry(row: dict[str, str], delimiter: str) -> dict[str, str]:
    if (shape := row.pop("shape", None)) and not row.keys() & set("mnk"):
        row |= dict(zip("mnk", split_shape(shape), strict=True))
    if "label" in row:  # `cases --csv` writes an apostrophe before what a spreadsheet would run
        row["label"] = " ".join(re.sub(r"^'(?=\s*[-=+@'])", "", row["label"]).split())
    return {name: _digits(text, delimiter) if name in _NUMBERS else text for name, text in row.items()}


def _digits(text: str, delimiter: str) -> str:
    """Undo a spreadsheet's number format, where it can mean only one whole number."""
    text = re.sub(r"[.,]0{1,2}$", "", text.removeprefix("'"))
    # Where semicolons part the cells, the comma is the decimal mark.
    marks = "'\u2019 \u00a0\u202f" + ("" if delimiter == ";" else ",")
    return (
        re.sub(f"[{marks}]", "", text) if re.fullmatch(rf"[1-9]\d{{0,2}}([{marks}]\d{{3}})+", text) else text
    )
