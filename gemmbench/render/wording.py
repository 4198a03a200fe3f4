"""How figures and rows are put into words, alike in the terminal, in Markdown and on pages."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gemmbench.analysis.naming import count_text, problem_text, provider_text, time_text

if TYPE_CHECKING:
    from gemmbench.analysis.diff import Diff
    from gemmbench.analysis.totals import StepTotal
    from gemmbench.analysis.winners import CaseResult


FLAGS = {
    "above_roofline": "over 10% faster than the measured floor, although the cache was cold",
    "busy": "delayed by other work on the host's CPUs",
    "fallback": "could not be captured, so the time includes the launch cost",
    "inexact": "less accurate than one rounding of the exact result",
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


SPARSE_HEADERS = ["problem", "fastest sparse", "us", "fastest dense", "us", "gain"]


def sparse_cells(sparse: "CaseResult", dense: "CaseResult") -> list[str]:
    cells = [str(sparse.case)]
    for result in (sparse, dense):
        best = result.ranking[0]
        cells += [winners_text(result.winners), "*" * bool(best["flags"]) + time_text(best["latency_us"])]
    return [*cells, ratio_text(dense.ranking[0]["latency_us"] / sparse.ranking[0]["latency_us"])]


def flags_text(rows: Iterable[Mapping[Any, Any]]) -> str:
    """For a chart, which has no room to mark each row."""
    flagged: dict[str, set[str]] = {}
    for row in rows:
        for flag in row["flags"].split():
            flagged.setdefault(flag, set()).add(row["provider"])
    listed = "; ".join(f"{flag} ({', '.join(sorted(flagged[flag]))})" for flag in sorted(flagged))
    return listed and f"Flagged rows: {listed}."


CHANGE_HEADERS = ["verdict", "problem", "provider", "old \u00b5s", "new \u00b5s", "change", "note"]


def change_cells(diff: "Diff", everything: bool = False) -> list[list[str]]:
    """The rows of a diff, by default without those that kept both their time and their kernels."""
    return [
        [
            row["verdict"],
            problem_text(row),
            provider_text(row),
            time_text(row["old_us"]),
            time_text(row["new_us"]),
            "-" if row["change"] is None else f"{row['change']:+.1%}",
            row["note"],
        ]
        for row in diff.rows
        if everything or row["verdict"] != "same" or row["switched"]
    ]


def change_summary(diff: "Diff") -> tuple[str, list[str]]:
    """A diff's headline, and the lines under it."""
    tally, count = diff.tally, diff.regressions
    finding = f"{count or 'No'} regression{'s' * (count > 1)}"
    counts = ", ".join(f"{number} {verdict}" for verdict, number in tally.items()) or "no measured rows"
    lines = [
        f"{diff.old.path} \u2192 {diff.new.path}: {counts}.",
        f"Threshold {diff.threshold:g}%; noise between the runs {diff.noise:.2g}%.",
    ]
    if diff.state == "inconclusive":
        finding = "Inconclusive"
        lines.append(_why_inconclusive(diff))
    lines += [
        f"{run.path} has only part of the other run's problems: {count} left out."
        for run, count in ((diff.old, diff.left_out["old"]), (diff.new, diff.left_out["new"]))
        if count
    ]
    lines += [f"{path} did not finish." for path in diff.unfinished]
    return f"{finding} on {diff.new.manifest['device']['name']}", lines


def _why_inconclusive(diff: "Diff") -> str:
    if diff.suspects:
        return f"Much slower, but undecided: {count_text(diff.suspects, 'row')}. Measure again."
    if not diff.tally["undecided"]:
        return "No row has a time in both runs."
    if 2 * diff.noise > diff.threshold:
        return f"Most rows are undecided. With this much noise, try --threshold {4 * diff.noise:.0f}%."
    return "Most rows are undecided. Measure again on a quiet machine, or raise --threshold."


def step_table(step: "StepTotal") -> tuple[list[str], list[list[str]], list[str]]:
    """A model step's headers, rows, and the lines under them. A cell has a time and its share."""
    names = list(dict.fromkeys([*step.totals_us, *(n for layer in step.layers for n in layer.times_us)]))

    def cell(time: float | None, total: float | None) -> str:
        return milliseconds_text(time) + (f" ({time / total:.0%})" if time and total else "")

    rows = [
        [
            layer.name,
            str(layer.count),
            *(cell(layer.times_us.get(name), step.totals_us.get(name)) for name in names),
            f"{winners_text(layer.winners)} {cell(layer.times_us[layer.best], step.best_us)}"
            if layer.best
            else "-",
        ]
        for layer in step.layers
    ]
    rows.append(
        ["total", "", *(cell(step.totals_us.get(name), None) for name in names), cell(step.best_us, None)]
    )
    if any(launches := [*map(step.launch_us, names), step.launch_us()]):
        rows.append(["host's launches", "", *(cell(time, None) for time in launches)])
    lines = [f"No total for {name}: {reason}" for name, reason in step.missing.items()]
    if (saving := step.saving_us) is not None:
        share = saving / step.totals_us[step.baseline]
        lines.insert(
            0,
            f"The best for each layer saves {saving / 1000:.3f} ms ({share:.1%}) over {step.baseline}.",
        )
    if step.best_us and (launches[-1] or 0) > step.best_us:
        lines.append("Without a CUDA graph, the host's launches would take longer than the best GEMMs.")
    if flagged := [f"{name} ({', '.join(flags)})" for name in names if (flags := step.flags(name))]:
        lines.append(f"Flagged rows: {'; '.join(flagged)}.")
    return ["layer", "calls", *names, "best"], rows, lines
