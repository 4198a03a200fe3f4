"""Speed-ups over a baseline, and their geometric means."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from gemmbench.analysis.conditions import DISTURBANCES
from gemmbench.analysis.naming import count_text
from gemmbench.analysis.winners import CaseResult, case_results
from gemmbench.core.errors import InputError, NothingMeasuredError, unknown
from gemmbench.store.frames import Frame, to_frame
from gemmbench.store.reader import Run
from gemmbench.store.table import FAILURES, Row, case_of


class Gate(NamedTuple):
    state: str
    """As for a diff: regressed, inconclusive or fine."""
    text: str


@dataclass(frozen=True)
class Comparison:
    run: Run
    names: list[str]
    """The baseline, and then its rivals."""

    @cached_property
    def results(self) -> list[CaseResult]:
        """With only these providers' rows."""
        return [
            CaseResult(result.case, {name: result.rows[name] for name in self.names if name in result.rows})
            for result in case_results(self.run.rows)
        ]

    @cached_property
    def pairs(self) -> list[Row]:
        """One for each problem and rival. Without a `speedup`, `left_out` says why."""
        baseline, *rivals = self.names
        return [_pair(result, baseline, rival) for result in self.results for rival in rivals]

    @cached_property
    def means(self) -> list[Row]:
        return means_of(self.pairs)

    @property
    def failures(self) -> list[Row]:
        return [row for row in self.run.rows if row["provider"] in self.names and row["status"] in FAILURES]

    @property
    def wins(self) -> Counter[str]:
        """For each provider, the problems on which it beat every opponent."""
        return Counter(result.ranking[0]["provider"] for result in self.results if result.verdict == "win")

    def gate(self, min_speedup: float) -> Gate:
        """Times that were disturbed cannot show that nothing was lost, so they never pass.

        Nor does a loss that rests on such times, or on too few samples, fail it.
        """
        compared = [pair for pair in self.pairs if not pair["left_out"]]
        flags = sorted({flag for pair in compared for flag in pair["flags"].split()})
        doubt = f" Some times are flagged: {', '.join(flags)}." if flags else ""
        if faults := self._faults(min_speedup):
            return Gate("regressed", f"Failed: {'; '.join(faults)}.{doubt}")
        causes = [cause for flag, cause in DISTURBANCES.items() if flag in flags]
        if losses := [_loss_text(mean, min_speedup) for mean in self.means if mean["speedup"] < min_speedup]:
            why = " and ".join(causes) or "there are too few samples; raise --budget"
            return Gate(
                "inconclusive", f"Inconclusive: {'; '.join(losses)}, but {why}. Measure again.{doubt}"
            )
        if causes:
            return Gate("inconclusive", f"Inconclusive: {' and '.join(causes)}. Measure again.{doubt}")
        left_out = len(self.pairs) - len(compared)
        caveat = f", with {left_out} of {len(self.pairs)} pairs left out" if left_out else ""
        return Gate("fine", f"Passed: every geometric mean is at least {min_speedup:g}x{caveat}.{doubt}")

    def _faults(self, min_speedup: float) -> list[str]:
        """Why the gate fails. Every rival must reach `min_speedup` in each dtype, and no row may fail.

        Another version of the baseline, `name#2`, must run all that it ran, or declining would hide a loss.
        """
        faults = []
        for provider in self.names[1:]:
            compared = [mean for mean in self.means if mean["provider"] == provider and mean["problems"]]
            faults += [] if compared else [f"{provider} could not be compared on any problem"]
            faults += [
                _loss_text(mean, min_speedup)
                for mean in compared
                if max(mean["speedup"], self._sure_speedup(provider, mean["dtype"])) < min_speedup
            ]
        for pair in self.pairs:
            is_twin = pair["provider"].partition("#")[0] == pair["baseline"]
            if is_twin and pair["baseline_us"] and pair["left_out"]:
                faults.append(f"{pair['provider']} has lost {case_of(pair)}")
                break
        if failed := len(self.failures):
            faults.append(f"{count_text(failed, 'row')} failed")
        return faults

    def _sure_speedup(self, provider: str, dtype: str) -> float:
        """The mean over the problems whose times could show a loss. A busy host only ever adds time."""
        ratios = []
        for result in self.results:
            base, other = (result.rows.get(name, {}) for name in (self.names[0], provider))
            pair = _pair(result, self.names[0], provider)
            doubted = "shared" in pair["flags"].split() or "busy" in pair["provider_flags"].split()
            if pair["dtype"] == dtype and pair["speedup"] and not doubted:
                ratios += [pair["speedup"]] * bool(base["ci_low_us"] and other["ci_low_us"])
        return statistics.geometric_mean(ratios) if ratios else math.inf

    def frame(self) -> Frame:
        figures = ("baseline_us", "latency_us", "speedup")
        return to_frame(self.pairs, path=str(self.run.path)).astype(dict.fromkeys(figures, "float64"))


def _loss_text(mean: Row, min_speedup: float) -> str:
    return f"{mean['provider']} is at {mean['speedup']:.4f}x in {mean['dtype']}, under {min_speedup:g}x"


def compare_providers(run: Run, providers: Sequence[str] | None = None) -> Comparison:
    names = _names(run, providers)
    if len(names) < 2:
        raise InputError(f"{run.path} has only one provider, so there is nothing to compare")
    if not run.rows:
        raise NothingMeasuredError(f"{run.path} has no rows yet")
    return Comparison(run, names)


def _names(run: Run, providers: Sequence[str] | None) -> list[str]:
    stored, by_spec = run.specs, {spec: name for name, spec in reversed(run.specs.items())}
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


def geometric_means(comparison: Frame) -> Frame:
    """From the result of `compare`: for each dtype and provider, the mean over the problems that both ran."""
    return to_frame(means_of(comparison.to_dict("records")))


def means_of(pairs: Iterable[Mapping[Any, Any]]) -> list[Row]:
    groups: dict[tuple[str, ...], list[Mapping[Any, Any]]] = {}
    for pair in pairs:
        key = (pair[name] for name in ("dtype", "baseline", "provider", "run") if name in pair)
        groups.setdefault(tuple(key), []).append(pair)
    means = []
    for (dtype, baseline, provider, *run), group in groups.items():
        ratios = [pair["speedup"] for pair in group if not pair["left_out"]]
        means.append(
            {
                "dtype": dtype,
                "baseline": baseline,
                **({"run": run[0]} if run else {}),
                "provider": provider,
                "speedup": statistics.geometric_mean(ratios) if ratios else math.nan,
                "worst": min(ratios, default=math.nan),
                "best": max(ratios, default=math.nan),
                "problems": len(ratios),
                "left_out": len(group) - len(ratios),
            }
        )
    return means
