"""The terms of `--filter`. The pages' filter.js reads the same terms in the same way."""

import fnmatch
import operator
import re
from collections.abc import Mapping
from typing import Any

from gemmbench.core.errors import InputError
from gemmbench.core.problem import FIELDS

_TERM = re.compile(r"\s*(\w+(?:-\w+)*|)\s*(!=|<=|>=|==|=|<|>)(.*)", re.S)
_INNER_TERM = re.compile(r"[\s,](\w+(?:-\w+)*)\s*(?:!=|[<>=])")
_NUMBER = re.compile(r"\+?(0|[1-9][0-9_]{0,24})(\.[0-9]{1,2})?")  # 1.000 is a thousand in some countries
_WILDCARDS = re.compile(r"[0-9!\]-]*[*?\[][0-9*?!\[\]-]*")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COLUMN_OF_KEY = {field.key: name for name, field in FIELDS.items()}


def matches(term: str, columns: Mapping[str, Any]) -> bool | None:
    """Whether `column=a,b`, `column!=a` or `column>10` holds. None if the term is plain text."""
    if not (parts := _TERM.fullmatch(term.lower())):
        return None
    column, sign, text = _column(parts[1]), parts[2], parts[3]
    try:
        if column not in columns:
            raise ValueError(f"there is no column {column!r}; choose from: {', '.join(columns)}")
        if inner := next((key for key in _INNER_TERM.findall(text) if _column(key) in columns), None):
            raise ValueError(f"{inner} needs a term of its own")
        value = columns[column]
        if sign not in _COMPARISONS:
            found = [_fits(column, value, pattern.strip()) for pattern in text.split(",")]
            return any(found) != (sign == "!=")
        if type(value) is not int:
            raise ValueError(f"{column} is not a number, so it takes only = and !=")
        return _COMPARISONS[sign](value, _number(column, text.strip()))
    except ValueError as error:
        raise InputError(f"cannot filter by {term!r}: {error}") from None


def _column(key: str) -> str:
    name = key.replace("-", "_")
    return _COLUMN_OF_KEY.get(name, name)


def _number(column: str, text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{column} takes a number, not {text!r}")
    return float(text.replace("_", ""))


def _fits(column: str, value: object, pattern: str) -> bool:
    if type(value) is int and not _WILDCARDS.fullmatch(pattern):
        return value == _number(column, pattern)
    text, pattern = str(value).lower(), _respelt(column, pattern)
    return pattern == text or fnmatch.fnmatchcase(text, pattern)


def _respelt(column: str, pattern: str) -> str:
    """As the column would have it: `half` is fp16, and `yes` is true."""
    if column not in FIELDS:
        return pattern
    try:
        return str(FIELDS[column].parse(pattern) if pattern else "").lower()
    except InputError:  # it may have wildcards
        return FIELDS[column].spell(pattern)
