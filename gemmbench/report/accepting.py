"""Accept open problems, so that each row is judged from where it stands now."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from gemmbench.errors import InputError, unknown
from gemmbench.problem import Problem
from gemmbench.report.history import History
from gemmbench.report.open_problems import KINDS, OpenProblem, by_urgency, judge_history
from gemmbench.report.status import Entry, entry, history_title
from gemmbench.store.acceptances import Acceptance, add_acceptances, check_acceptances, load_acceptances
from gemmbench.store.manifest import now
from gemmbench.suite.model import Case


def accept_problems(
    histories: Sequence[History],
    threshold: float,
    terms: Sequence[str],
    provider: str | None,
    kind: str | None,
    note: str,
) -> list[Entry]:
    names = dict.fromkeys(s.row["provider"].lower() for history in histories for s in history.series.values())
    if provider and provider.lower() not in names:
        raise InputError(unknown("provider", provider, names))
    if kind and kind not in KINDS:
        raise InputError(unknown("kind", kind, KINDS))
    matching = [
        problem
        for history in histories
        for problem in by_urgency(judge_history(history, threshold / 100).values())
        if (not kind or problem.kind == kind) and _matches(problem, terms, provider)
    ]
    if not matching:
        raise InputError("no open problem matches" if terms or provider or kind else "no problem is open")
    if not (chosen := [problem for problem in matching if problem.acceptable]):
        raise InputError(f"there is no time to accept, as {matching[0].reason}; measure again")
    records: dict[Path, list[Acceptance]] = defaultdict(list)
    for problem in chosen:
        records[problem.history.runs[-1].path].append(_record(problem, note))
    for folder in records:
        check_acceptances(folder)
        load_acceptances(folder, "")  # lines that are added to a damaged file would never be read
    for folder, acceptances in records.items():
        add_acceptances(folder, acceptances)
    return [entry(problem, history_title(problem.history, histories)) for problem in chosen]


def _matches(problem: OpenProblem, terms: Sequence[str], provider: str | None) -> bool:
    row = problem.series.row
    case = Case(Problem.from_dict(row), row["suite"], row["label"], row["count"])
    return all(map(case.matches, terms)) and (not provider or provider.lower() == row["provider"].lower())


def _record(problem: OpenProblem, note: str) -> Acceptance:
    row = problem.series.row
    return Acceptance(
        run_started=problem.history.runs[-1].started,
        accepted=now(),
        kind=problem.kind,
        note=note,
        problem=Problem.from_dict(row).to_dict(),
        **{name: row[name] for name in ("suite", "label", "provider", "pins")},
    )
