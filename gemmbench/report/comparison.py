"""Speed-ups over a baseline, and their geometric means."""

import statistics
from collections.abc import Sequence

import pandas as pd

from gemmbench.errors import InputError, NothingMeasuredError, unknown
from gemmbench.report.case_results import CaseResult, case_results
from gemmbench.report.totals import step_totals
from gemmbench.store.reader import Run
from gemmbench.store.table import FAILURES, Row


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
    failed = sum(row["status"] in FAILURES for row in run.rows if row["provider"] in names)
    frame.attrs = {
        "path": str(run.path),
        "device": run.manifest["device"]["name"],
        "failed_rows": failed,
        "totals": step_totals(run, names),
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
