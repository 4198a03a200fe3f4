"""Verdicts on one provider, without timing."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gemmbench.analysis.verdicts import Verdicts
from gemmbench.api.measuring import Suites, select
from gemmbench.core.errors import InputError, unknown
from gemmbench.core.observer import Observer
from gemmbench.core.provider import parse_config
from gemmbench.core.settings import Settings
from gemmbench.measure.outcome import Outcome
from gemmbench.nsight.sanitizer import TOOLS, find_sanitizer, sanitize
from gemmbench.nsight.tools import Calls
from gemmbench.plugins.specs import Entry, ProviderLike
from gemmbench.runner.build_ahead import building_ahead
from gemmbench.runner.compiling import precompile
from gemmbench.runner.selection import Selection
from gemmbench.store.frames import returning_frame
from gemmbench.store.ownership import check_picture
from gemmbench.store.table import FAILURES
from gemmbench.suite.model import Case, Sweep
from gemmbench.workers.worker import DeviceWorker


def check_provider(
    provider: ProviderLike,
    suites: Suites = "conformance",
    *,
    filter: str | Sequence[str] = (),
    configs: Mapping[str, Sweep] | None = None,
    device: str = "auto",
    picture: str | os.PathLike[str] | None = None,
    sanitizer: str | None = None,
    jobs: int | None = None,
    timeout: float = Settings.timeout,
    seed: int = Settings.seed,
    observer: Observer | None = None,
) -> Verdicts:
    """A `status` for each problem, by the checks of `run`. A wrong one also has `where` and `findings`.

    `picture` is a PNG to write if something is wrong. `sanitizer` is a tool of compute-sanitizer, such as
    memcheck, whose result is `attrs["sanitizer"]`.
    """
    suite, observer = select(suites, filter).pinned(configs or {}), observer or Observer()
    selection, settings = Selection(suite, [provider]), Settings(cache="flush", timeout=timeout, seed=seed)
    if sanitizer is not None and sanitizer not in TOOLS:
        raise InputError(unknown("sanitizer", sanitizer, TOOLS))
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs must be at least 1, not {jobs}")
    if picture is not None:
        check_picture(Path(picture))
    observer.phase("starting", None)
    (plugin,) = selection.plugins
    with building_ahead([plugin.module], device), contextlib.closing(DeviceWorker(device, timeout)) as worker:
        found = worker.device()
        program = find_sanitizer(found) if sanitizer else ""
        selection.identify([{plugin: (info := worker.probe(plugin))}])
        due = [(case, entry) for case in suite.cases for entry in selection.entries(case)]
        if info.status == "ok":
            observer.phase("compiling", len(due))
            precompile(worker, [entry for _, entry in due], jobs, done=observer.advance)
        observer.phase("checking", len(due))
        checked = []
        for case, entry in due:
            checked += [(case, entry, outcome) for outcome in _outcomes(worker, entry, settings)]
            observer.advance()
        log = worker.log().decode(errors="replace")

    verdicts = Verdicts(info, found.name, [_row(*parts) for parts in checked], log)
    maps = [(str(case), o.diagnosis) for case, _, o in checked if o.diagnosis and o.diagnosis.error_map]
    if picture is not None and maps:
        from gemmbench.render.plots.error_picture import write_picture

        write_picture(Path(picture), f"{info.name} on {found.name}", maps)
        verdicts.picture = Path(picture)
    if sanitizer and (calls := _worth_sanitizing(checked)):
        observer.phase("sanitizing", None)
        verdicts.sanitized = sanitize(program, sanitizer, Calls(calls, found.id, seed), timeout)
    return verdicts


check = returning_frame("check", check_provider, Verdicts.frame)


def _outcomes(worker: DeviceWorker, entry: Entry, settings: Settings) -> list[Outcome]:
    """One for the call as it stands; or if an autotuner chose for it, one for each config."""
    (whole,) = worker.measure([entry], settings, "check")
    if entry.plugin.installed or not (whole.searched or whole.status == "crashed"):
        return [whole]
    configs = worker.list_of("autotuned", entry) if entry.info.status == "ok" else []
    each = [worker.measure([replace(entry, tuned=config)], settings, "check")[0] for config in configs]
    # The search itself can be at fault, as when it adds onto the output once for each config.
    unexplained = whole.status in FAILURES and not any(outcome.status in FAILURES for outcome in each)
    return each + [whole] * (unexplained or not each)


def _row(case: Case, entry: Entry, outcome: Outcome) -> dict[str, Any]:
    return {
        **case.columns(),
        "provider": entry.info.name,
        **{name: getattr(outcome, name) for name in ("config", "status", "reason", "rel_error", "note")},
        "flags": " ".join(outcome.flags),
        "where": outcome.diagnosis.where if outcome.diagnosis else "",
        "findings": outcome.diagnosis.findings if outcome.diagnosis else [],
    }


def _worth_sanitizing(checked: Sequence[tuple[Case, Entry, Outcome]]) -> list[Entry]:
    """The calls that ran, the failed ones first: the tool stops at the first bad access."""
    ran = [c for c in checked if c[1].info.status == "ok" and c[2].status in ("ok", "wrong", "crashed")]
    return [
        Entry(case.problem, entry.plugin, parse_config(outcome.config))
        for case, entry, outcome in sorted(ran, key=lambda parts: parts[2].status not in FAILURES)
    ]
