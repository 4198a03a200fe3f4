"""Accept open problems, so that each row is judged from where it stands now, and take that back."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gemmbench.analysis.naming import count_text
from gemmbench.core.errors import InputError, unknown
from gemmbench.core.problem import Problem
from gemmbench.history.open_problems import KINDS, Accepted, OpenProblem, by_urgency, newest_accepted
from gemmbench.history.review import Review
from gemmbench.history.runs import History
from gemmbench.store.acceptances import Acceptance, add_acceptances, remove_acceptances
from gemmbench.store.manifest import now
from gemmbench.store.table import case_of


@dataclass(frozen=True)
class Wanted:
    """Which problems a command is for. A part that is empty keeps them all."""

    terms: Sequence[str]
    provider: str | None
    kind: str | None
    ids: Sequence[str]

    def check(self, histories: Sequence[History]) -> None:
        names = dict.fromkeys(s.row["provider"].lower() for h in histories for s in h.series.values())
        if self.provider and self.provider.lower() not in names:
            raise InputError(unknown("provider", self.provider, names))
        if self.kind and self.kind not in KINDS:
            raise InputError(unknown("kind", self.kind, KINDS))

    def keeps(self, problem: OpenProblem, kind: str, id: str) -> bool:
        row = problem.series.row
        return (
            all(map(case_of(row).matches, self.terms))
            and (not self.provider or self.provider.lower() == row["provider"].lower())
            and (not self.kind or self.kind == kind)
            and (not self.ids or id in self.ids)
        )

    def check_found(self, ids: Sequence[str], what: str) -> None:
        if missing := [id for id in self.ids if id not in ids]:
            raise InputError(
                f"no {what} problem matches the id {missing[0]!r}; it may have changed since the page was "
                "built, so build the dashboard again"
            )
        if not ids:
            narrowed = self.terms or self.provider or self.kind
            raise InputError(f"no {what} problem matches" if narrowed else f"no problem is {what}")


def accept_problems(review: Review, wanted: Wanted, note: str) -> list[Accepted]:
    """A failure stays open unless it was asked for by its id or its kind."""
    wanted.check(review.histories)
    matching = [p for p in by_urgency(review.judgements) if wanted.keeps(p, p.kind, p.id)]
    wanted.check_found([problem.id for problem in matching], "open")
    named = bool(wanted.kind or wanted.ids)
    left = [problem for problem in matching if problem.kind == "failed" and not named]
    chosen = [problem for problem in matching if problem.acceptable and (named or problem.kind != "failed")]
    if left and not chosen:
        raise InputError(
            f"a failure is accepted only by name: give --id {left[0].id} for the first "
            f"({left[0].reason}), or --kind failed for all that match"
        )
    if not chosen:
        raise InputError(f"there is no time to accept, as {matching[0].reason}; measure again")
    if left:
        warnings.warn(
            f"left {count_text(len(left), 'failure')} open; a failure needs its --id, or --kind failed",
            RuntimeWarning,
            stacklevel=3,
        )
    when = now()
    accepted = [Accepted(p, len(p.history.runs) - 1, _record(p, note, when)) for p in chosen]
    add_acceptances(_by_folder(accepted))
    return accepted


def undo_acceptances(review: Review, wanted: Wanted) -> list[Accepted]:
    """Of the matching acceptances, take back those of the latest command, or each id's latest."""
    wanted.check(review.histories)
    standing = newest_accepted(review.judgements)
    matching = [a for a in standing if wanted.keeps(a.problem, a.record.kind, a.record.id)]
    wanted.check_found([accepted.record.id for accepted in matching], "accepted")
    if wanted.ids:
        chosen = list({accepted.record.id: accepted for accepted in reversed(matching)}.values())
    else:
        chosen = [
            accepted for accepted in matching if accepted.record.accepted == matching[0].record.accepted
        ]
    remove_acceptances(_by_folder(chosen))
    return chosen


def _by_folder(accepted: Sequence[Accepted]) -> dict[Path, list[Acceptance]]:
    records = defaultdict(list)
    for found in accepted:
        records[found.problem.history.runs[found.run].path].append(found.record)
    return records


def _record(problem: OpenProblem, note: str, when: str) -> Acceptance:
    row = problem.series.row
    return Acceptance(
        run_started=problem.history.runs[-1].started,
        accepted=when,
        id=problem.id,
        kind=problem.kind,
        note=note,
        problem=Problem.from_dict(row).to_dict(),
        **{name: row[name] for name in ("suite", "label", "provider", "pins")},
    )
