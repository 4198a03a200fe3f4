"""Each provider's GEMM time for one step of a model, and what choosing the best for each layer saves."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gemmbench.analysis.conditions import timer_used
from gemmbench.analysis.winners import CaseResult, case_results, leaders
from gemmbench.store.reader import Run
from gemmbench.store.table import Row
from gemmbench.suite.model import Case


@dataclass(frozen=True)
class LayerTotal:
    case: Case
    index: int
    """The case's, in the run."""
    count: int
    times_us: dict[str, float]
    """All its calls together, by provider."""
    launches_us: dict[str, float | None]
    """The host's time to issue those calls from Python."""
    flags: dict[str, str] = field(default_factory=dict)
    """Those of each provider's row."""
    winners: list[Row] = field(default_factory=list, repr=False)
    """The fastest row, and any that tie with it."""

    @property
    def name(self) -> str:
        return str(self.case)

    @property
    def best(self) -> str | None:
        return min(self.times_us, key=self.times_us.__getitem__, default=None)


@dataclass(frozen=True)
class StepTotal:
    title: str
    baseline: str
    layers: list[LayerTotal]
    totals_us: dict[str, float]
    """Only for the providers that ran every layer."""
    missing: dict[str, str]
    """For each of the others, why it has no total."""
    best_us: float | None
    """With the fastest provider for each layer."""
    absent: int = 0
    """How many of its layers the run lacks."""

    @property
    def saving_us(self) -> float | None:
        return (
            self.totals_us[self.baseline] - self.best_us
            if self.best_us and self.baseline in self.totals_us
            else None
        )

    def launch_us(self, provider: str | None = None) -> float | None:
        """The host's time to issue the step's calls without a CUDA graph; by default the best ones'."""
        times = [layer.launches_us.get(provider or layer.best or "") for layer in self.layers]
        has_total = provider in self.totals_us if provider else self.best_us
        return sum(filter(None, times)) if has_total and all(times) else None

    def flags(self, provider: str | None = None) -> list[str]:
        """Those of the rows behind a provider's total; by default behind the best ones'."""
        of_rows = (layer.flags.get(provider or layer.best or "", "") for layer in self.layers)
        return sorted({flag for flags in of_rows for flag in flags.split()})

    def share(self, layer: LayerTotal, provider: str) -> float | None:
        return layer.times_us[provider] / self.totals_us[provider] if provider in self.totals_us else None


def step_totals(run: Run, providers: Sequence[str] | None = None) -> list[StepTotal]:
    """Empty unless the suite has counts. The first provider is the baseline."""
    names = list(providers or run.specs)
    results = {row["case"]: result for result in case_results(run.rows) for row in result.rows.values()}
    timer = timer_used(run.manifest)
    totals = []
    for step in run.manifest["suite"].get("steps", []):
        found = [(case, results[case], count) for case, count in step["calls"] if case in results]
        if not found:
            continue
        absent = step["layers"] - len(found)
        partial = f"{absent} of {step['layers']} layers are not in this run"
        layers, missing = [], dict.fromkeys(names, partial) if absent else {}
        for index, result, count in found:
            gaps = {name: gap for name in names if (gap := _gap(result, name, timer))}
            missing = gaps | missing
            times = {name: count * result.rows[name]["latency_us"] for name in names if name not in gaps}
            launches = {name: (us := result.rows[name]["launch_us"]) and count * us for name in times}
            flags = {name: result.rows[name]["flags"] for name in times}
            winners = leaders(result.rows[name] for name in times)
            layers.append(LayerTotal(result.case, index, count, times, launches, flags, winners))
        whole = {name: sum(layer.times_us[name] for layer in layers) for name in names if name not in missing}
        covered = not absent and all(layer.times_us for layer in layers)
        best = sum(min(layer.times_us.values()) for layer in layers) if covered else None
        totals.append(StepTotal(step["title"], names[0], layers, whole, missing, best, absent))
    return totals


def _gap(result: CaseResult, provider: str, timer: str) -> str | None:
    row = result.rows.get(provider)
    if row is None:
        return f"it has no row for {result.case}"
    if row["status"] != "ok":
        return f"{row['status']} on {result.case}: {row['reason']}"
    return (
        f"{result.case} was timed by {row['timer']}, not {timer}" if row["timer"] not in ("", timer) else None
    )
