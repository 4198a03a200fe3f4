"""The one list of what is wrong in a history. The pages, the summary and the exit status all come from it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gemmbench.analysis.conditions import differences
from gemmbench.analysis.naming import count_text, row_id
from gemmbench.history.fit import LASTING, Fit
from gemmbench.history.runs import History, Series
from gemmbench.history.stretch import Step
from gemmbench.store.acceptances import Acceptance, short_id

SLOWDOWNS = ("slower", "drift")
REGRESSIONS = ("failed", "lost", *SLOWDOWNS)
KINDS = (*REGRESSIONS, "uncompared")
STATES = ("regressed", "uncompared", "new", "fine")


@dataclass(frozen=True)
class OpenProblem:
    history: History
    series: Series
    kind: str
    start: int
    """The index of the run in which it began; of several steps, that of the largest."""
    reason: str
    changed: list[str]
    """What changed then."""
    change: float | None = None
    acceptable: bool = True
    """False where only a better measurement can settle it."""
    steps: tuple[Step, ...] = ()
    """Those that make up a slowdown."""

    @property
    def id(self) -> str:
        """Another failure or a further step has another id, so an old page's command cannot accept it."""
        runs = self.history.runs
        starts = [step.first for step in self.steps if step.kind == "step"] if self.steps else [self.start]
        row = row_id(self.series.row)
        return short_id(self.history.method, row, self.kind, [runs[start].started for start in starts])


@dataclass(frozen=True)
class Accepted:
    problem: OpenProblem
    """As it stood in that run."""
    run: int
    record: Acceptance


@dataclass(frozen=True)
class Judgement:
    """Where one row stands after the latest run."""

    problem: OpenProblem | None
    accepted: list[Accepted]
    """The acceptances that set its levels, and last the one that waives its lack of a time."""
    waived: bool
    compared: bool
    """Whether a time by the latest timing method has been set against a level."""
    level_us: float | None
    fits: list[Fit]
    steps: list[Step]
    """Those past the threshold, those of its open problem, and the changes of method."""

    @property
    def verdict(self) -> str:
        if self.problem:
            return self.problem.kind
        if self.waived:
            return "accepted"
        return "fine" if self.compared else "new" if self.level_us else ""


def causes(history: History, series: Series, step: Step) -> list[str]:
    """No single change explains a drift, so it gets only the commits that it spans."""
    old, new = history.runs[step.before], history.runs[step.last]
    if step.kind == "drift":
        return [str(found) for found in differences(old.conditions, new.conditions) if found.name == "commit"]
    if step.kind == "method":
        timers = ({"timer": series.readings[run].timer} for run in (step.before, step.last))
        return list(map(str, differences(old.timing, new.timing) or differences(*timers)))
    return history.changed(series, step.before, step.last)


def is_confirmed(series: Series, step: Step) -> bool:
    """False while the history ends too soon to tell a new level from an outlier."""
    return step.kind != "step" or sum(reading.run >= step.first for reading in series.undisturbed) >= LASTING


def by_urgency(judgements: Iterable[Judgement]) -> list[OpenProblem]:
    problems = (judgement.problem for judgement in judgements if judgement.problem)
    return sorted(problems, key=lambda problem: (KINDS.index(problem.kind), -(problem.change or 0)))


def newest_accepted(judgements: Iterable[Judgement]) -> list[Accepted]:
    """Newest first, and each record once, though it may both set a level and waive a missing time."""
    found = {id(accepted): accepted for judgement in judgements for accepted in judgement.accepted}
    return sorted(found.values(), key=lambda accepted: accepted.record.accepted, reverse=True)


def overall(histories: Sequence[tuple[History, Mapping[Hashable, Judgement]]]) -> tuple[str, str]:
    """One of `STATES`, and a headline for it."""
    judgements = [judgement for _, judged in histories for judgement in judged.values()]
    kinds = Counter(problem.kind for problem in by_urgency(judgements))
    regressions, unknown = sum(kinds[kind] for kind in REGRESSIONS), kinds["uncompared"]
    rest = f"{count_text(unknown, 'row')} could not be compared"
    if regressions:
        return "regressed", count_text(regressions, "regression") + f"; {rest}" * bool(unknown)
    if unknown:
        return "uncompared", rest
    # An older history does not vouch for a run that began a new one.
    _, newest = max(histories, key=lambda pair: pair[0].runs[-1].started)
    if not any(judgement.compared for judgement in newest.values()):
        return "new", "Nothing to compare yet"
    failures = sum(accepted.record.kind == "failed" for accepted in newest_accepted(judgements))
    return "fine", "No regression" + f"; {count_text(failures, 'accepted failure')}" * bool(failures)
