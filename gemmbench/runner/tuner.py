"""Search each provider's configs, and keep the winners."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemmbench.core.provider import Config
from gemmbench.core.settings import Settings
from gemmbench.measure.outcome import Outcome
from gemmbench.plugins.specs import Entry
from gemmbench.runner.compiling import compile_on_hosts
from gemmbench.runner.job import Job
from gemmbench.store.tuning import TuningFile, TuningKey
from gemmbench.workers.pool import WorkerPool
from gemmbench.workers.worker import DeviceWorker

_ROUND = 12  # configs at a time, between looks at the clock
_FINALISTS, _CLOSE = 4, 1.05
_SHARE_FOR_COMPILING = 0.6


@dataclass
class _Search:
    key: TuningKey
    entry: Entry
    configs: list[Config]


def tuning_key(device: str, entry: Entry) -> TuningKey | None:
    """None for one that is not tuned: pinned, not running, or with no source to tell versions apart."""
    info = entry.info
    if entry.pins or info.status != "ok" or not info.source_sha256:
        return None
    return TuningKey(device, info.name.partition("#")[0], info.version, info.source_sha256, entry.problem)


def tune(job: Job, pool: WorkerPool, device: str, store: TuningFile, work: Sequence[Entry]) -> None:
    observer, settings = job.observer, job.settings
    for name in {entry.info.name for entry in work if not entry.info.source_sha256}:
        observer.warn(
            f"{name} is not tuned: it needs a file of its own, so that a change to it can be noticed"
        )
    keyed = {key: entry for entry in work if (key := tuning_key(device, entry))}
    due = [key for key in keyed if job.search == "all" or key not in store.winners]
    offers = pool.share(due, lambda worker, key: worker.list_of("configs", keyed[key]))
    searches = [_Search(key, keyed[key], configs) for key, _, configs in offers if len(configs) > 1]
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
        if wrong:
            observer.warn(
                f"{search.entry.info.name} is wrong on {search.key.problem} with {len(wrong)} of its "
                f"configs, such as [{wrong[0].config}]: {wrong[0].reason}"
            )
        if ranking:
            latency, config = ranking[0]
            store.add(search.key, config, latency_us=round(latency, 3))
        observer.advance(f"{search.entry.info.name} {search.key.problem}")


def _rank(
    worker: DeviceWorker, search: _Search, settings: Settings, seconds: float
) -> tuple[list[tuple[float, Config]], list[Outcome]]:
    """Three samples of each, then a full measurement of the close ones beside the heuristic's choice.

    Returns the times and configs, fastest first, and the outcomes that were wrong.
    """
    wrong: list[Outcome] = []

    def ranking(configs: Sequence[Config], how: Settings) -> list[tuple[float, Config]]:
        outcomes = worker.measure([replace(search.entry, tuned=c) for c in configs], how)
        wrong.extend(outcome for outcome in outcomes if outcome.status == "wrong")
        pairs = zip(outcomes, configs, strict=True)
        return [(statistics.median(o.samples_us), config) for o, config in pairs if o.status == "ok"]

    deadline, screened = time.monotonic() + seconds, []
    for first in range(0, len(search.configs), _ROUND):
        screened += ranking(search.configs[first : first + _ROUND], replace(settings, budget=1e-9))
        if time.monotonic() > deadline:
            break
    screened.sort(key=lambda pair: pair[0])
    finalists = [config for latency, config in screened[:_FINALISTS] if latency <= _CLOSE * screened[0][0]]
    if finalists and search.configs[0] not in finalists:
        finalists.append(search.configs[0])
    return sorted(ranking(finalists, settings), key=lambda pair: pair[0]), wrong
