"""Time a seeded draw of each provider's configs, and have it fit its cost model to those times."""

import random
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gemmbench.core.errors import InputError, NothingMeasuredError
from gemmbench.core.provider import Config, Timing, format_config
from gemmbench.plugins.specs import Entry
from gemmbench.runner.compiling import compile_on_hosts
from gemmbench.runner.job import Job
from gemmbench.runner.tuner import tuning_key, warn_of_wrong
from gemmbench.store.tuning import TuningFile, TuningKey
from gemmbench.workers.pool import WorkerPool, local_workers


def drawn(configs: Sequence[Config], share: float, seed: int) -> list[Config]:
    """The first, and a share of the others. A config's lot is the same in every problem, to spare builds."""
    first, others = configs[:1], configs[1:]
    return [*first, *(c for c in others if random.Random(f"{format_config(c)} {seed}").random() < share)]


def shares_of_best(timings: Sequence[Timing]) -> list[float]:
    """For each problem, the speed of its first config against its fastest."""
    times = defaultdict(list)
    for timing in timings:
        times[timing.problem].append(timing.latency_us)
    return [min(found) / found[0] for found in times.values()]


def fit(job: Job, device: str, share: float) -> list[dict[str, Any]]:
    """Returns a row for each provider. Problems whose times the tuning file has are not measured again."""
    assert job.tuning
    job.observer.phase("starting", None)
    store = TuningFile(job.tuning, job.observer.warn)
    with local_workers(device, job.settings.timeout) as workers:
        if len(workers) > 1:
            raise InputError("a fit is for one card; name it with --device")
        pool, card = WorkerPool(workers, job.observer.warn), workers[0].device()
        job.selection.identify([{plugin: workers[0].probe(plugin) for plugin in job.selection.distinct}])
        entries = (entry for case in job.suite.cases for entry in job.selection.entries(case))
        keyed = {key: e for e in entries if e.info.fits and (key := tuning_key(card.name, e))}
        due = {
            key: replace(e, coefficients=store.fit_for(key))
            for key, e in keyed.items()
            if key not in store.timings
        }
        _survey(job, pool, store, due, share)

        rows = []
        for name, entry in {key.provider: entry for key, entry in keyed.items()}.items():
            keys = [key for key in keyed if key.provider == name and key in store.timings]
            if timings := [timing for key in keys for timing in store.timings[key]]:
                store.add_fit(keys[0], workers[0].call("fit", entry, timings))
                rows.append({"provider": name, "device": card.name, **_summary(timings)})
    if not rows:
        raise NothingMeasuredError(f"no provider with a cost model ran any of these problems on {card.name}")
    return rows


def _summary(timings: Sequence[Timing]) -> dict[str, float]:
    shares = shares_of_best(timings)
    return {
        "problems": len(shares),
        "timings": len(timings),
        "first_mean": statistics.geometric_mean(shares),
        "first_worst": min(shares),
    }


def _survey(job: Job, pool: WorkerPool, store: TuningFile, due: dict[TuningKey, Entry], share: float) -> None:
    worker = pool.workers[0]
    offers = {
        key: drawn(worker.list_of("configs", entry), share, job.settings.seed) for key, entry in due.items()
    }
    work = {key: [replace(due[key], tuned=config) for config in offers[key]] for key in due if offers[key]}
    compile_on_hosts(job, pool, [entry for entries in work.values() for entry in entries])
    job.observer.phase("measuring", len(work))
    for key, entries in work.items():
        outcomes = worker.measure(entries, job.settings, "survey")
        warn_of_wrong(job.observer, entries[0], outcomes)
        if times := {o.config: statistics.median(o.samples_us) for o in outcomes if o.status == "ok"}:
            store.add_timings(key, times, worker.device())
        job.observer.advance(f"{key.provider} {key.problem}")
