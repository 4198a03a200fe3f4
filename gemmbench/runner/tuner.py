"""Search each provider's configs, and keep the winners."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gemmbench.core.dtypes import cdiv
from gemmbench.core.observer import Observer
from gemmbench.core.provider import Config, ConfigTable
from gemmbench.core.settings import Settings
from gemmbench.measure.outcome import Outcome
from gemmbench.plugins.specs import Entry
from gemmbench.runner.compiling import compile_on_hosts
from gemmbench.runner.config_tables import ConfigTables, Subject, subject
from gemmbench.runner.job import Job
from gemmbench.store.tuning import TuningFile, TuningKey
from gemmbench.workers.pool import WorkerPool
from gemmbench.workers.worker import DeviceWorker

_ROUND = 12  # configs at a time, between looks at the clock
_FINALISTS, _CLOSE = 4, 1.05
_SHARE_FOR_COMPILING = 0.6
_VERBS = {"wrong": "is wrong", "crashed": "crashes", "timeout": "hangs"}


@dataclass
class _Search:
    key: TuningKey
    entry: Entry
    configs: list[Config]
    table: ConfigTable | None

    def entry_for(self, config: Config) -> Config | None:
        """With a table, the search is for the best config that it can hold."""
        return self.table.entry(config) if self.table else config


def tuning_key(device: str, entry: Entry) -> TuningKey | None:
    """None for one that is not tuned: pinned, not running, or with no source to tell versions apart."""
    info = entry.info
    if entry.pins or info.status != "ok" or not info.source_sha256:
        return None
    return TuningKey(device, info.name.partition("#")[0], info.version, info.source_sha256, entry.problem)


def tune(
    job: Job,
    pool: WorkerPool,
    run: Mapping[str, Any],
    store: TuningFile,
    work: Sequence[Entry],
    tables: ConfigTables,
) -> set[Subject]:
    """Returns what needs no more compiling: all that was searched or declined.

    `run` is the manifest. A resumed run does not repeat the searches that it has finished.
    """
    observer, settings, device = job.observer, job.settings, run["device"]["name"]
    for name in {entry.info.name for entry in work if not entry.info.source_sha256}:
        observer.warn(
            f"{name} is not tuned: it needs a file of its own, so that a change to it can be noticed"
        )
    keyed = {key: replace(e, coefficients=store.fit_for(key)) for e in work if (key := tuning_key(device, e))}
    done = {
        key for key, line in store.records.items() if job.search != "all" or line.get("run") == run["started"]
    }
    due = [key for key in keyed if key not in done]
    offers = list(pool.share(due, lambda worker, key: worker.list_of("configs", keyed[key])))
    searches = [
        _Search(key, keyed[key], configs, tables.tables.get(subject(keyed[key])))
        for key, _, configs in offers
        if len(configs) > 1
    ]
    settled = {subject(keyed[key]) for key, _, configs in offers if len(configs) != 1}
    own = {key.provider for key in due if not keyed[key].plugin.installed}
    for name in sorted(own - {search.key.provider for search in searches}):
        observer.warn(f"{name} is not tuned: it has no configs to choose from, and no autotuned kernel")

    # Best guesses first across all searches, so that a short budget cuts the same depth from each.
    ranked = [(rank, search) for search in searches for rank in range(len(search.configs))]
    ranked.sort(key=lambda pair: pair[0])
    kernels = [replace(search.entry, tuned=search.configs[rank]) for rank, search in ranked]
    start = time.monotonic()
    reached = compile_on_hosts(job, pool, kernels, _SHARE_FOR_COMPILING * job.tune_budget * len(searches))
    for rank, search in ranked[reached:]:
        del search.configs[max(1, rank) :]
    spent = (time.monotonic() - start) / max(1, len(searches))
    seconds = max(job.tune_budget - spent, (1 - _SHARE_FOR_COMPILING) * job.tune_budget)

    observer.phase("tuning", len(searches))
    # Always the cold, default method: a winner must not depend on the flags of the run that found it.
    cold = Settings(seed=settings.seed, timeout=settings.timeout, rotation_mib=settings.rotation_mib)
    for search, _, (ranking, wrong) in pool.share(
        searches,
        lambda worker, search: _rank(worker, search, cold, seconds),
        lambda search: search.key.problem,
    ):
        warn_of_wrong(observer, search.entry, wrong)
        if ranking:
            latency, config = ranking[0]
            entries = (search.entry_for(finalist) for _, finalist in ranking)
            listed = {"table_entry": next(filter(None, entries), {})} if search.table else {}
            store.add(search.key, config, latency_us=round(latency, 3), run=run["started"], **listed)
        observer.advance(f"{search.entry.info.name} {search.key.problem}")
    return settled


def warn_of_wrong(observer: Observer, entry: Entry, outcomes: Sequence[Outcome]) -> None:
    for status, verb in _VERBS.items():
        if found := [outcome for outcome in outcomes if outcome.status == status]:
            observer.warn(
                f"{entry.info.name} {verb} on {entry.problem} with {len(found)} of its "
                f"configs, such as [{found[0].config}]: {found[0].reason}"
            )


def _close(times: list[tuple[float, Config]]) -> list[Config]:
    """Those near the fastest, in order."""
    times.sort(key=lambda pair: pair[0])
    return [config for latency, config in times if latency <= _CLOSE * times[0][0]]


def _rank(
    worker: DeviceWorker, search: _Search, settings: Settings, seconds: float
) -> tuple[list[tuple[float, Config]], list[Outcome]]:
    """Three samples of each, and again of the faster half of the close ones, until a few are left.

    Those are measured in full, beside the provider's first choice.

    Returns the times and configs, fastest first, and the outcomes that were wrong.
    """
    wrong: list[Outcome] = []

    def ranking(configs: Sequence[Config], how: Settings) -> list[tuple[float, Config]]:
        outcomes = worker.measure([replace(search.entry, tuned=c) for c in configs], how)
        wrong.extend(outcome for outcome in outcomes if outcome.status in _VERBS)
        pairs = zip(outcomes, configs, strict=True)
        return [(statistics.median(o.samples_us), config) for o, config in pairs if o.status == "ok"]

    deadline, brief, field = time.monotonic() + seconds, replace(settings, budget=1e-9), []
    for first in range(0, len(search.configs), _ROUND):
        field += ranking(search.configs[first : first + _ROUND], brief)
        if time.monotonic() > deadline:
            break
    finalists = _close([pair for pair in field if search.entry_for(pair[1]) is not None] or field)
    while len(finalists) > 2 * _FINALISTS and time.monotonic() < deadline:
        finalists = _close(ranking(finalists[: min(_ROUND, cdiv(len(finalists), 2))], brief))
    del finalists[_FINALISTS:]
    if finalists and search.configs[0] not in finalists:
        finalists.append(search.configs[0])
    return sorted(ranking(finalists, settings), key=lambda pair: pair[0]), wrong
