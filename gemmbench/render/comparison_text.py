"""A comparison in words, alike for a terminal and for Markdown."""

from collections import Counter
from typing import NamedTuple

from gemmbench.analysis.comparison import Comparison
from gemmbench.analysis.naming import count_text, problem_text, time_text
from gemmbench.analysis.winners import wins
from gemmbench.render.wording import ratio_text

MEAN_HEADERS = ["dtype", "provider", "speed-up", "worst", "best", "problems", "left out"]


class SideBySide(NamedTuple):
    title: str
    lines: list[str]
    """Who won how often, and which file each namesake is."""
    means: list[list[str]]
    headers: list[str]
    """The problem, the baseline's time, and then each other provider's time and speed-up."""
    rows: list[list[str]]
    flags: list[str]
    """Those of each time that is shown."""
    left_out: list[str]


def side_by_side(comparison: Comparison) -> SideBySide:
    pairs, (baseline, *rivals) = comparison.pairs, comparison.names
    rows, shown = [], []
    for start in range(0, len(pairs), len(rivals)):
        first, *_ = own = pairs[start : start + len(rivals)]
        if all(pair["left_out"] for pair in own):
            continue
        cells = [problem_text(first), "*" * bool(first["baseline_flags"]) + time_text(first["baseline_us"])]
        for pair in own:
            mark = "*" * bool(pair["provider_flags"])
            cells += [mark + time_text(pair["latency_us"]), mark + ratio_text(pair["speedup"])]
        rows.append(cells)
        shown += [first["baseline_flags"], *(pair["provider_flags"] for pair in own)]
    left_out = Counter((pair["dtype"], pair["left_out"]) for pair in pairs if pair["left_out"])
    device = comparison.run.manifest["device"]["name"]
    return SideBySide(
        title=f"Speed-up over {baseline} on {device}: above 1 is faster",
        lines=[*_wins(comparison), *_namesakes(comparison), *_without_means(comparison)],
        means=[
            [
                mean["dtype"],
                mean["provider"],
                *(ratio_text(mean[key]) for key in ("speedup", "worst", "best")),
                *(str(mean[key]) for key in ("problems", "left_out")),
            ]
            for mean in comparison.means
            if mean["problems"]
        ],
        headers=["problem", f"{baseline} us", *(text for name in rivals for text in (f"{name} us", name))],
        rows=rows,
        flags=shown,
        left_out=[f"Left out, {count} in {dtype}: {why}" for (dtype, why), count in left_out.items()],
    )


def _wins(comparison: Comparison) -> list[str]:
    verdicts = Counter(result.verdict for result in comparison.results)
    others = {"a tie": "tie", "too few samples": "undecided", "no opponent": "alone"}
    counts = [*wins(comparison.results).most_common(), *((text, verdicts[v]) for text, v in others.items())]
    listed = ", ".join(f"{name} on {count}" for name, count in counts if count)
    return [f"Fastest, of {count_text(len(comparison.results), 'problem')}: {listed}."] * bool(listed)


def _namesakes(comparison: Comparison) -> list[str]:
    specs = {provider["name"]: provider["spec"] for provider in comparison.run.manifest["providers"]}
    namesakes = Counter(name.partition("#")[0] for name in comparison.names)
    twins = [name for name in comparison.names if namesakes[name.partition("#")[0]] > 1]
    return [f"{name} is {specs[name]}" for name in twins] if len({specs[n] for n in twins}) > 1 else []


def _without_means(comparison: Comparison) -> list[str]:
    """The dtypes and providers that the table of means would otherwise drop without a word."""
    names: list[str] = []
    for column in ("dtype", "provider"):
        shown = {mean[column] for mean in comparison.means if mean["problems"]}
        names += dict.fromkeys(mean[column] for mean in comparison.means if mean[column] not in shown)
    return [f"Nothing to set against {comparison.names[0]} for {', '.join(names)}."] * bool(names)


def gate_text(comparison: Comparison, min_speedup: float) -> str:
    compared = [pair for pair in comparison.pairs if not pair["left_out"]]
    flags = sorted({flag for pair in compared for flag in pair["flags"].split()})
    doubt = f" Some times are flagged: {', '.join(flags)}." if flags else ""
    if faults := comparison.faults(min_speedup):
        return f"Failed: {'; '.join(faults)}.{doubt}"
    left_out = len(comparison.pairs) - len(compared)
    caveat = f", with {left_out} of {len(comparison.pairs)} pairs left out" if left_out else ""
    return f"Passed: every geometric mean is at least {min_speedup:g}x{caveat}.{doubt}"
