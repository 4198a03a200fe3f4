"""For a provider whose library reads a table of configs, `tune` measures what an export must know.

Beside each winner it enters the library's own config, and the winners of the next smaller and larger M.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gemmbench.core.problem import Problem
from gemmbench.core.provider import Config, ConfigTable, format_config
from gemmbench.plugins.specs import Entry
from gemmbench.runner.job import Job
from gemmbench.workers.pool import WorkerPool

Subject = tuple[str, Problem]
"""A provider's name, and a problem."""


def subject(entry: Entry) -> Subject:
    return entry.info.name, entry.problem


class ConfigTables:
    """Those of the whole suite, so that a shard and a resumed run record the same."""

    def __init__(self, job: Job, pool: WorkerPool) -> None:
        cases = job.suite.cases if job.search else ()
        self._cases = [
            (index, entry) for index, case in enumerate(cases) for entry in job.selection.entries(case)
        ]
        self.entries = {subject(e): e for _, e in self._cases if e.info.status == "ok" and not e.pins}
        found = pool.share(
            self.entries, lambda worker, key: worker.list_of("config_tables", self.entries[key])
        )
        self.tables: dict[Subject, ConfigTable] = {key: tables[0] for key, _, tables in found if tables}
        self._sizes: dict[Subject, list[int]] = defaultdict(list)
        for key in sorted(self.tables, key=lambda key: key[1].m):
            self._sizes[_layer(key)].append(key[1].m)

    def to_manifest(self) -> list[dict[str, Any]]:
        records: dict[Subject, dict[str, Any]] = {}
        for index, entry in self._cases:
            if table := self.tables.get(subject(entry)):
                new = {"provider": entry.info.name, **table._asdict(), "cases": []}
                records.setdefault(_layer(subject(entry)), new)["cases"].append(index)
        return list(records.values())

    def with_rivals(self, entries: Sequence[Entry], winners: Mapping[Subject, Config]) -> Iterator[Entry]:
        for entry in entries:
            yield entry
            if not entry.pins and (table := self.tables.get(subject(entry))):
                others, m = self._sizes[_layer(subject(entry))], entry.problem.m
                near = others[max(0, others.index(m) - 1) : others.index(m) + 2]
                found = (winners.get((entry.info.name, replace(entry.problem, m=size))) for size in near)
                configs = {format_config(c): c for c in (table.own_at(m), *found) if c}
                yield from (Entry(entry.problem, entry.plugin, c, info=entry.info) for c in configs.values())


def _layer(key: Subject) -> Subject:
    return key[0], replace(key[1], m=1)
