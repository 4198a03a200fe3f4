"""Speed-ups over a baseline, and their geometric means."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from gemmbench.errors import InputError, NothingMeasuredError, unknown
from gemmbench.report.case_results import CaseResult, case_results
from gemmbench.report.dtype_digest import dtype_digest
from gemmbench.report.totals import step_totals
from gemmbench.report.wording import count_text, problem_text, ratio_text, time_text
from gemmbench.store.reader import Run
from gemmbench.store.table import FAILURES, Row

MEAN_HEADERS = ["dtype", "provider", "speed-up", "worst", "best", "problems", "left out"]


def speedups(run: Run, providers: Sequence[str] | None = None) -> pd.DataFrame:
    """A row for each problem and each provider after the first. Without a `speedup`, `left_out` says why."""
    baseline, *others = names = _names(run, providers)
    if not others:
        raise InputError(f"{run.path} has only one provider, so there is nothing to compare")
    results = case_results(run.rows)
    if not results:
        raise NothingMeasuredError(f"{run.path} has no rows yet")
    frame = pd.DataFrame([_pair(result, baseline, rival) for result in results for rival in others])
    frame = frame.astype(dict.fromkeys(("baseline_us", "latency_us", "speedup"), "float64"))
    compared = [row for row in run.rows if row["provider"] in names]
    frame.attrs = {
        "path": str(run.path),
        "device": run.manifest["device"]["name"],
        "failed_rows": sum(row["status"] in FAILURES for row in compared),
        "providers": [provider for provider in run.manifest["providers"] if provider["name"] in names],
        "totals": step_totals(run, names),
        "dtypes": dtype_digest(case_results(compared)),
    }
    return frame


def _names(run: Run, providers: Sequence[str] | None) -> list[str]:
    stored = [provider["name"] for provider in run.manifest["providers"]]
    by_spec = {provider["spec"]: provider["name"] for provider in reversed(run.manifest["providers"])}
    names: list[str] = []
    for provider in stored if providers is None else providers:
        name = provider if provider in stored else by_spec.get(provider, provider.lower())
        if name in names:
            name += "#2"
        if name not in stored:
            raise InputError(f"{run.path}: {unknown('provider', name, stored)}")
        names.append(name)
    return names


def _pair(result: CaseResult, baseline: str, rival: str) -> Row:
    base, other = result.rows.get(baseline, {}), result.rows.get(rival, {})
    excuses = [
        f"{name} {row['status']}: {row['reason']}" if row else f"{name} was not entered"
        for name, row in ((baseline, base), (rival, other))
        if row.get("status") != "ok"
    ]
    if not excuses and base["timer"] != other["timer"]:
        excuses = [f"timed differently: {baseline} by {base['timer']}, {rival} by {other['timer']}"]
    return {
        "suite": result.case.suite,
        **result.case.columns(),
        "baseline": baseline,
        "provider": rival,
        "baseline_us": base.get("latency_us"),
        "latency_us": other.get("latency_us"),
        "speedup": None if excuses else base["latency_us"] / other["latency_us"],
        "flags": " ".join(sorted({*base.get("flags", "").split(), *other.get("flags", "").split()})),
        "left_out": "; ".join(excuses),
        "baseline_flags": base.get("flags", ""),
        "provider_flags": other.get("flags", ""),
    }


def geometric_means(comparison: pd.DataFrame) -> pd.DataFrame:
    """From the result of `compare`: for each dtype and provider, the mean over the problems that both ran."""
    rows = []
    for (dtype, baseline, provider), group in comparison.groupby(
        ["dtype", "baseline", "provider"], sort=False
    ):
        ratios = group["speedup"].dropna()
        rows.append(
            {
                "dtype": dtype,
                "baseline": baseline,
                "provider": provider,
                "speedup": statistics.geometric_mean(ratios) if len(ratios) else float("nan"),
                "worst": ratios.min(),
                "best": ratios.max(),
                "problems": len(ratios),
                "left_out": len(group) - len(ratios),
            }
        )
    return pd.DataFrame(rows)


class SideBySide(NamedTuple):
    """A comparison in words, alike for a terminal and for Markdown."""

    title: str
    legend: list[str]
    headers: list[str]
    """The problem, the baseline's time, and then each other provider's time and speed-up."""
    rows: list[list[str]]
    flags: list[str]
    """Those of each time that is shown."""
    left_out: list[str]
    means_title: str
    means: list[list[str]]


def side_by_side(comparison: pd.DataFrame) -> SideBySide:
    pairs, baseline = comparison.to_dict("records"), comparison["baseline"].iloc[0]
    rivals = list(dict.fromkeys(comparison["provider"]))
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
    specs = {provider["name"]: provider["spec"] for provider in comparison.attrs["providers"]}
    namesakes = Counter(name.partition("#")[0] for name in specs)
    twins = [name for name in specs if namesakes[name.partition("#")[0]] > 1]
    return SideBySide(
        title=f"Speed-up over {baseline} on {comparison.attrs['device']}: above 1 is faster",
        legend=[f"{name} is {specs[name]}" for name in twins] if len({specs[n] for n in twins}) > 1 else [],
        headers=[
            "problem",
            f"{baseline} us",
            *(header for name in rivals for header in (f"{name} us", name)),
        ],
        rows=rows,
        flags=shown,
        left_out=[f"Left out, {count} in {dtype}: {why}" for (dtype, why), count in left_out.items()],
        means_title=f"Geometric-mean speed-up over {baseline}, on the problems that both ran",
        means=[
            [
                mean["dtype"],
                mean["provider"],
                *(ratio_text(mean[key]) for key in ("speedup", "worst", "best")),
                *(str(mean[key]) for key in ("problems", "left_out")),
            ]
            for mean in geometric_means(comparison).to_dict("records")
        ],
    )


def gate(comparison: pd.DataFrame, min_speedup: float) -> tuple[bool, str]:
    """Whether every later provider reaches `min_speedup` in each dtype, and a sentence that says so.

    Another version of the baseline, `name#2`, must run all that it ran, or declining would hide a loss.
    """
    means, faults = geometric_means(comparison).to_dict("records"), []
    for provider in dict.fromkeys(comparison["provider"]):
        compared = [m for m in means if m["provider"] == provider and not math.isnan(m["speedup"])]
        faults += [] if compared else [f"{provider} could not be compared on any problem"]
        faults += [
            f"{provider} is at {mean['speedup']:.4f}x in {mean['dtype']}, under {min_speedup:g}x"
            for mean in compared
            if mean["speedup"] < min_speedup
        ]
    for pair in comparison[comparison["baseline_us"].notna() & comparison["speedup"].isna()].to_dict(
        "records"
    ):
        if pair["provider"].partition("#")[0] == pair["baseline"]:
            faults.append(f"{pair['provider']} has lost {problem_text(pair)}")
            break
    if failed := comparison.attrs["failed_rows"]:
        faults.append(f"{count_text(failed, 'row')} failed")
    flags = sorted({flag for flags in comparison.dropna(subset="speedup")["flags"] for flag in flags.split()})
    doubt = f" Some times are flagged: {', '.join(flags)}." if flags else ""
    if faults:
        return False, f"Failed: {'; '.join(faults)}.{doubt}"
    left_out = comparison["speedup"].isna().sum()
    caveat = f", with {left_out} of {len(comparison)} pairs left out" if left_out else ""
    return True, f"Passed: every geometric mean is at least {min_speedup:g}x{caveat}.{doubt}"
