"""How figures and rows are put into words, alike in the terminal, in Markdown and on pages."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gemmbench.analysis.naming import count_text, time_text

COLOURS = {"regressed": "red", "inconclusive": "yellow", "uncompared": "yellow", "fine": "green"}
"""For the states of a diff, a gate and a history."""

FLAGS = {
    "above_roofline": "over 10% faster than the measured floor, although the cache was cold",
    "busy": "delayed by other work on the host's CPUs",
    "fallback": "could not be captured, so the time includes the launch cost",
    "inexact": "less accurate than the usual roundings would make it",
    "noisy": "the confidence interval is wide",
    "overlap": "calls overlap, by programmatic dependent launch",
    "shared": "measured while another process used the GPU",
    "throttled": "ran at a reduced clock",
}


def flag_lines(flags_of_rows: Iterable[str]) -> list[str]:
    """What each flag that occurs means, and how many rows have it."""
    counts = Counter(flag for flags in flags_of_rows for flag in flags.split())
    return [
        f"{flag} ({count_text(counts[flag], 'row')}): {FLAGS.get(flag, 'unknown to this release')}"
        for flag in sorted(counts)
    ]


def milliseconds_text(microseconds: float | None) -> str:
    return "-" if microseconds is None else f"{microseconds / 1000:.3f}"


def rate_text(rate: float, digits: int = 4) -> str:
    """With so many significant digits, all of its whole part, and never an exponent."""
    decimals = max(0, digits - 1 - math.floor(math.log10(rate))) if rate > 0 else 0
    text = f"{rate:.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def share_text(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 or not share else f"{rate_text(100 * share, 1)}%"


def ratio_text(ratio: float | None) -> str:
    if ratio is None or math.isnan(ratio):
        return "-"
    return f"{ratio:.3f}x" if ratio >= 0.01 else f"{rate_text(ratio, 2)}x"


def date_text(timestamp: str) -> str:
    return timestamp[:16].replace("T", " ")


def winners_text(rows: Sequence[Mapping[Any, Any]], names: Sequence[str] = ()) -> str:
    """Rows that lead, by default under their providers' names: `a = b` tie, `a or b` have too few samples."""
    joint = " = " if all(row["ci_low_us"] for row in rows) else " or "
    return joint.join(names or [row["provider"] for row in rows])


def starred_time(row: Mapping[Any, Any]) -> str:
    return "*" * bool(row["flags"]) + time_text(row["latency_us"])


def flags_text(rows: Iterable[Mapping[Any, Any]]) -> str:
    """For a chart, which has no room to mark each row."""
    flagged: dict[str, set[str]] = {}
    for row in rows:
        for flag in row["flags"].split():
            flagged.setdefault(flag, set()).add(row["provider"])
    listed = "; ".join(f"{flag} ({', '.join(sorted(flagged[flag]))})" for flag in sorted(flagged))
    return listed and f"Flagged rows: {listed}."
