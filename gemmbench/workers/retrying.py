"""Measure one problem on a worker, so that a crash, a hang or a leak costs only its own row."""

from collections.abc import Sequence
from dataclasses import replace

from gemmbench.core.provider import format_config
from gemmbench.core.settings import Settings
from gemmbench.measure.outcome import Outcome
from gemmbench.plugins.specs import Entry
from gemmbench.workers.cuda_context import has_context
from gemmbench.workers.process import HARNESS_TIMEOUT, WorkerLost
from gemmbench.workers.worker import DeviceWorker


def measure(
    worker: DeviceWorker, entries: Sequence[Entry], settings: Settings, timed: bool = True
) -> list[Outcome]:
    """One outcome for each entry. None is out of memory unless it is so alone, in a new process."""
    outcomes = _together(worker, entries, settings, timed)
    starved = [index for index, outcome in enumerate(outcomes) if outcome.retry_alone]
    if not starved:
        return outcomes
    for index in starved:
        worker.stop_process()
        (outcomes[index],) = _together(worker, [entries[index]], settings, timed)
    worker.stop_process()
    cleared = [index for index, outcome in enumerate(outcomes) if outcome.status == "ok"]
    if len(cleared) > 1 and set(cleared) & set(starved):
        again = _together(worker, [entries[index] for index in cleared], settings, timed)
        if any(outcome.retry_alone for outcome in again):
            worker.stop_process()
            again = [_apart(outcomes[index]) for index in cleared]
        for index, outcome in zip(cleared, again, strict=True):
            outcomes[index] = outcome
    return outcomes


def _apart(outcome: Outcome) -> Outcome:
    note = "measured apart from some providers, since together they run out of memory"
    return replace(outcome, note="; ".join(filter(None, [outcome.note, note])))


def _together(
    worker: DeviceWorker, entries: Sequence[Entry], settings: Settings, timed: bool
) -> list[Outcome]:
    """After a crash the others start afresh, so that they still take turns."""
    outcomes = {
        i: Outcome(e.info.status, e.info.reason) for i, e in enumerate(entries) if e.info.status != "ok"
    }
    idle = int(has_context(worker.device()))  # the caller only waits, whatever it holds on the card
    patience = max(worker.timeout, HARNESS_TIMEOUT)
    while due := [i for i in range(len(entries)) if i not in outcomes]:
        try:
            found = worker.call(
                "measure", [entries[i] for i in due], settings, timed, idle, patience=patience
            )
            outcomes |= zip(due, found, strict=True)
        except WorkerLost as lost:
            reason = f"outside any provider's code: {lost}" if lost.blamed is None else str(lost)
            for i in due if lost.blamed is None else [due[lost.blamed]]:
                outcomes[i] = Outcome(
                    lost.status, reason, format_config(entries[i].fixed), retry_alone=lost.killed
                )
    return [outcomes[i] for i in range(len(entries))]
