"""Which config a library's table should list for each M, by what `tune` measured."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gemmbench.analysis.conditions import DISTURBANCES
from gemmbench.analysis.winners import beats
from gemmbench.core.errors import InputError
from gemmbench.core.problem import Problem
from gemmbench.core.provider import Config, ConfigTable, format_config, parse_config
from gemmbench.store.reader import Run
from gemmbench.store.table import Row

_MARGIN = 1.01  # a smaller gain may be gone in the next run


class Size(NamedTuple):
    """A measured M."""

    m: int
    rows: Mapping[str, Row]
    """By their configs."""
    own: Row
    chosen: Row

    def no_slower(self, pins: str) -> bool:
        return pins in self.rows and self.rows[pins]["latency_us"] <= self.own["latency_us"]


class TunedTable(NamedTuple):
    table: ConfigTable
    layer: Problem
    sizes: Sequence[Size]

    def config_at(self, m: int) -> Config:
        """Between two measured sizes, a winner must have been no slower than the library's own at both.

        That says little if they are far apart, or if the library has a third config between them.
        """
        own, near = self.table.own_at(m), [size for size in self.sizes if size.m == m]
        for low, high in itertools.pairwise(self.sizes):
            known = format_config(own) in (low.own["pins"], high.own["pins"])
            if low.m < m < high.m <= 2 * low.m and known:
                near = sorted((low, high), key=lambda size: abs(size.m - m))
        winners = (size.chosen["pins"] for size in near if size.chosen is not size.own)
        safe = next((pins for pins in winners if all(size.no_slower(pins) for size in near)), None)
        return parse_config(safe) if safe else own

    def listed(self) -> dict[int, Config]:
        """Both ends of each run of one config, so that the nearest listed M is always in the run."""
        edges = {1, *(first for first, _ in self.table.own)}
        edges |= {edge for size in self.sizes for edge in (size.m, size.m + 1)}
        edges |= {(low.m + high.m) // 2 + 1 for low, high in itertools.pairwise(self.sizes)}
        listed = {1: self.config_at(1)}
        for edge in sorted(edges - {1}):
            if (before := self.config_at(edge - 1)) != (after := self.config_at(edge)):
                listed |= {edge - 1: before, edge: after}
        return listed


def tuned_tables(run: Run) -> list[TunedTable]:
    found: dict[str, TunedTable] = {}
    for record in run.manifest.get("config_tables", ()):
        table = ConfigTable(*(record[field] for field in ConfigTable._fields))
        rows = [r for r in run.rows if r["provider"] == record["provider"] and r["case"] in record["cases"]]
        if sizes := list(_sizes(table, rows)):
            tuned = TunedTable(table, Problem.from_dict(sizes[0].own), sizes)
            if (rival := found.setdefault(table.name, tuned)) is not tuned:
                raise InputError(
                    f"{rival.layer} and {tuned.layer} would share {table.name}; choose with --filter"
                )
    return list(found.values())


def _sizes(table: ConfigTable, rows: Sequence[Row]) -> Iterator[Size]:
    """Those at which the library's own config has a time that nothing disturbed."""
    sound = [r for r in rows if r["status"] == "ok" and not DISTURBANCES.keys() & r["flags"].split()]
    for m in sorted({row["m"] for row in sound}):
        by_pins = {
            row["pins"]: row for row in sound if row["m"] == m and table.entry(parse_config(row["pins"]))
        }
        if own := by_pins.get(format_config(table.own_at(m))):
            best = min(by_pins.values(), key=lambda row: row["latency_us"])
            yield Size(m, by_pins, own, best if beats(best, own, _MARGIN) else own)
