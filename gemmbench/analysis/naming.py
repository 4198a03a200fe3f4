"""What rows, times and counts are called, wherever a finding speaks of them."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

from gemmbench.core.problem import Problem


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def time_text(microseconds: float | None) -> str:
    if microseconds is None or math.isnan(microseconds):
        return "-"
    return f"{microseconds:.2f}" if microseconds < 100 else f"{microseconds:.1f}"


def problem_text(row: Mapping[Any, Any]) -> str:
    return f"{row['label']} {Problem.from_dict(row)}".strip()


def provider_text(row: Mapping[Any, Any]) -> str:
    return row["provider"] + (f" [{row['pins']}]" if row["pins"] else "")


def row_id(row: Mapping[Any, Any]) -> str:
    """Names a row in a link. It is the same in every run, whatever fields a later release adds."""
    text = "\n".join([row["suite"], problem_text(row), row["groups"], provider_text(row)])
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
