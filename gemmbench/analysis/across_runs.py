"""Runs side by side: other cards, library versions or commits, on the problems that they share."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gemmbench.analysis.conditions import Difference, conditions, differences, timing_of
from gemmbench.analysis.winners import CaseResult, case_results
from gemmbench.core.errors import InputError, NothingMeasuredError, unknown
from gemmbench.core.problem import Problem
from gemmbench.store.frames import Frame, to_frame
from gemmbench.store.reader import Run
from gemmbench.store.table import Row

FASTEST = "fastest of each"
"""Stands for whichever of the shared providers is fastest in each run."""


@dataclass(frozen=True)
class RunComparison:
    runs: list[Run]
    """The baseline, and then its rivals."""
    providers: Sequence[str] | None = None

    @cached_property
    def names(self) -> list[str]:
        """The cards, where those tell the runs apart, or else the folders."""
        for names in ([run.device for run in self.runs], [str(run.path) for run in self.runs]):
            if len(set(names)) == len(names):
                return names
        return [f"{run.path} #{number}" for number, run in enumerate(self.runs, 1)]

    @cached_property
    def _results(self) -> list[dict[Problem, CaseResult]]:
        """A problem that a run has under several labels counts once."""
        rows = ([r for r in run.rows if r["provider"] in (self.providers or run.specs)] for run in self.runs)
        found: list[dict[Problem, CaseResult]] = []
        for own in rows:
            found.append({})
            for result in case_results(own):
                found[-1].setdefault(result.case.problem, result)
        return found

    @cached_property
    def pairs(self) -> list[Row]:
        """For each rival run, shared problem and provider. Without a `speedup`, `left_out` says why."""
        pairs = []
        for name, results in zip(self.names[1:], self._results[1:], strict=True):
            for problem, old in self._results[0].items():
                if new := results.get(problem):
                    pairs += _pairs(old, new, self.names[0], name)
        return pairs

    def unshared(self, index: int) -> int:
        """How many problems only one of the baseline and this run has."""
        return len(self._results[0].keys() ^ self._results[index].keys())

    def differences(self, index: int) -> list[Difference]:
        return differences(conditions(self.runs[0].manifest), conditions(self.runs[index].manifest))

    def other_method(self, index: int) -> list[Difference]:
        """The settings that change what a time means, where they are not the baseline's."""
        found = differences(timing_of(self.runs[0].manifest), timing_of(self.runs[index].manifest))
        return [difference for difference in found if difference.name != "device"]

    def by_m(self, name: str) -> dict[str, dict[str, dict[int, float]]]:
        """For a rival run, the geometric-mean speed-up by dtype, provider and M."""
        ratios = defaultdict(list)
        for pair in self.pairs:
            if pair["run"] == name and pair["speedup"]:
                ratios[pair["dtype"], pair["provider"], pair["m"]].append(pair["speedup"])
        found: dict[str, dict[str, dict[int, float]]] = {}
        for dtype, provider, m in sorted(ratios, key=lambda key: key[2]):
            mean = statistics.geometric_mean(ratios[dtype, provider, m])
            found.setdefault(dtype, {}).setdefault(provider, {})[m] = mean
        return found

    def frame(self) -> Frame:
        figures = dict.fromkeys(("baseline_us", "latency_us", "speedup"), "float64")
        changed = {
            name: [change._asdict() for change in self.differences(index)]
            for index, name in enumerate(self.names[1:], 1)
        }
        return to_frame(self.pairs, differences=changed).astype(figures)


def compare_runs(runs: Sequence[Run], providers: Sequence[str] | None = None) -> RunComparison:
    known = {spec: name for run in runs for name, spec in run.specs.items()}
    known |= {name: name for run in runs for name in run.specs}
    if strange := [name for name in providers or () if name not in known]:
        raise InputError(unknown("provider", strange[0], dict.fromkeys(known.values())))
    comparison = RunComparison(list(runs), providers and [known[name] for name in providers])
    for name in comparison.names[1:]:
        own = [pair for pair in comparison.pairs if pair["run"] == name]
        if not any(pair["speedup"] for pair in own):
            why = f" ({own[0]['left_out']})" if own else ""
            raise NothingMeasuredError(
                f"{comparison.names[0]} and {name} have no problem that one provider ran in both{why}"
            )
    return comparison


def _pairs(old: CaseResult, new: CaseResult, baseline: str, run: str) -> list[Row]:
    def pair(provider: str, before: Row, after: Row) -> Row:
        excuses = [
            f"{provider} {row['status'] if row else 'was not entered'} in {name}"
            for name, row in ((baseline, before), (run, after))
            if row.get("status") != "ok"
        ]
        if not excuses and before["timer"] != after["timer"]:
            excuses = [f"{provider} was timed by {before['timer']}, and then by {after['timer']}"]
        return {
            **old.case.columns(),
            "baseline": baseline,
            "run": run,
            "provider": provider,
            "baseline_us": before.get("latency_us"),
            "latency_us": after.get("latency_us"),
            "speedup": None if excuses else before["latency_us"] / after["latency_us"],
            "flags": " ".join(sorted({*before.get("flags", "").split(), *after.get("flags", "").split()})),
            "left_out": "; ".join(excuses),
        }

    ran = {row["provider"] for result in (old, new) for row in result.ranking}
    pairs = [pair(n, old.rows.get(n, {}), new.rows.get(n, {})) for n in {**old.rows, **new.rows} if n in ran]
    if both := {pair["provider"] for pair in pairs if pair["speedup"]}:
        best = [next(row for row in result.ranking if row["provider"] in both) for result in (old, new)]
        pairs += [pair(FASTEST, *best)] * (len(old.rows.keys() & new.rows.keys()) > 1)
    return pairs
