"""Fit a table to a terminal's width without cutting a figure short."""

from collections.abc import Sequence

GAP = 2


def span(widths: Sequence[int], columns: Sequence[int]) -> int:
    return sum(widths[column] + GAP for column in columns) - GAP


def panels(
    widths: Sequence[int], room: float, keys: int, optional: Sequence[Sequence[int]]
) -> list[list[int]]:
    """The columns of each of the tables that are printed in its place.

    Sets of `optional` columns are left out in turn. If that is not enough, the others go into several tables,
    each with the first `keys` columns.
    """
    kept = list(range(len(widths)))
    for columns in optional:
        if span(widths, kept) > room:
            kept = [column for column in kept if column not in columns]
    if span(widths, kept) <= room:
        return [kept]
    tables = [kept[:keys]]
    taken = min(2 * span(widths, tables[0]) // 3, room // 2)  # keys can wrap
    for column in kept[keys:]:
        if len(tables[-1]) > keys and taken + GAP + span(widths, [*tables[-1][keys:], column]) > room:
            tables.append(kept[:keys])
        tables[-1].append(column)
    return tables
