"""Heat maps of a sweep over two config keys."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import matplotlib as mpl

from gemmbench.analysis.naming import problem_text
from gemmbench.core.provider import format_config, parse_config
from gemmbench.render.wording import starred_time
from gemmbench.store.table import Row

NOTE = (
    "Median latency in \u00b5s; a * marks a flagged row. The fastest is darkest, and twice its time is white."
)
_MOST_COLUMNS, _MOST_ROWS = 7, 32


class Cell(NamedTuple):
    column: int
    row: int
    text: str
    fill: str
    dark: bool


class HeatMap(NamedTuple):
    title: str
    subtitle: str
    keys: tuple[str, str]
    """Across, and down."""
    columns: list[str]
    rows: list[str]
    cells: list[Cell]

    @property
    def height(self) -> int:
        return 78 + 24 * len(self.rows)


def heat_maps(rows: Iterable[Row]) -> dict[str, list[HeatMap]]:
    """By heading: a map for each problem on which a provider's pins vary in just two keys."""
    sweeps, found = defaultdict(list), defaultdict(list)
    for row in rows:
        if row["pins"]:
            sweeps[row["case"], row["provider"]].append(row)
    for (_, provider), own in sweeps.items():
        for chart in _maps(own):
            found[f"{own[0]['suite']} {provider} sweep"].append(chart)
    return found


def _maps(rows: Sequence[Row]) -> Iterator[HeatMap]:
    """Several, if one would be too large."""
    pins = [parse_config(row["pins"]) for row in rows]
    texts = [{key: format_config({"": value})[1:] for key, value in own.items()} for own in pins]
    values = {key: list(dict.fromkeys(own.get(key, "") for own in texts)) for own in texts for key in own}
    swept = sorted((key for key in values if values[key][1:]), key=lambda key: len(values[key]))
    fastest = min((row["latency_us"] for row in rows if row["status"] == "ok"), default=None)
    if len(swept) != 2 or not fastest:
        return
    across, down = swept
    fixed = format_config({key: value for key, value in pins[0].items() if key not in swept})
    for left in range(0, len(values[across]), _MOST_COLUMNS):
        for top in range(0, len(values[down]), _MOST_ROWS):
            xs, ys = values[across][left : left + _MOST_COLUMNS], values[down][top : top + _MOST_ROWS]
            places = (
                (own.get(across, ""), own.get(down, ""), row) for own, row in zip(texts, rows, strict=True)
            )
            cells = [
                _cell(xs.index(x), ys.index(y), row, fastest) for x, y, row in places if x in xs and y in ys
            ]
            yield HeatMap(problem_text(rows[0])[:40], fixed[:48], (across, down), xs, ys, cells)


def _cell(x: int, y: int, row: Row, fastest: float) -> Cell:
    if row["status"] != "ok":
        declined = row["status"] == "unsupported"
        return Cell(x, y, "-" if declined else row["status"], "#dddddd" if declined else "#f4b6a6", False)
    depth = max(0.0, 1 - math.log2(row["latency_us"] / fastest)) ** 2
    return Cell(x, y, starred_time(row), mpl.colors.to_hex(mpl.colormaps["Blues"](0.9 * depth)), depth > 0.6)
