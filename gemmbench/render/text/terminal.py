"""Lay text out for a terminal. It all goes into a `Text`, so that a user's label is never read as markup."""

import io
import math
import os
from collections.abc import Iterable, Sequence

import rich.table
from rich.console import Console
from rich.text import Text

from gemmbench.render.blocks import Block, Heading, Line, Paragraph, Table

_GAP = 2


def show(blocks: Iterable[Block], console: Console | None = None) -> None:
    console, has_heading = console or Console(highlight=False), False
    for block in blocks:
        match block:
            case Heading(text, style):
                if has_heading:
                    console.line()
                _wrapped(console, Text(text, f"bold {style}"))
                has_heading = True
            case Paragraph(text, style, lead):
                _wrapped(console, Text.assemble((lead, "bold"), text, style=style))
            case Line(text, style):
                console.print(Text(text, style), soft_wrap=True)
            case Table():
                _table(console, block)


def plain_text(blocks: Iterable[Block]) -> str:
    show(blocks, Console(file=(text := io.StringIO()), highlight=False))
    return text.getvalue()


def _room(console: Console) -> float:
    """A file or a pipe has any width, unless $COLUMNS is set."""
    return console.width if console.file.isatty() or os.environ.get("COLUMNS") else math.inf


def _wrapped(console: Console, text: Text) -> None:
    """Broken between words, with the later lines indented."""
    room = _room(console)
    lines = [text] if text.cell_len <= room else text.wrap(console, max(1, int(room) - 2))
    for number, line in enumerate(lines):
        line.rstrip()
        console.print(Text("  " * bool(number)) + line, soft_wrap=True)


def _table(console: Console, table: Table) -> None:
    head, *body = ([Text.assemble(cell) for cell in row] for row in [table.headers, *table.rows])
    widths = [max(cell.cell_len for cell in column) for column in zip(head, *body, strict=True)]
    room = _room(console)
    parts = panels(widths, room, table.keys, table.optional)
    for number, columns in enumerate(parts):
        width = int(min(span(widths, columns), room))
        part = rich.table.Table(box=None, pad_edge=False, header_style="bold", width=width)
        for index in columns:
            is_text = index < table.left
            part.add_column(
                head[index], justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold"
            )
        for row in body:
            part.add_row(*(row[index] for index in columns))
        if number:
            console.line()
        console.print(part, crop=False)
    if len(set().union(*parts)) < len(head):
        show([Line(f"Too narrow for every column. {table.elsewhere}", "dim")], console)
    show((Line(note, "dim") for note in table.footnotes if note), console)


def span(widths: Sequence[int], columns: Sequence[int]) -> int:
    return sum(widths[column] + _GAP for column in columns) - _GAP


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
        if len(tables[-1]) > keys and taken + _GAP + span(widths, [*tables[-1][keys:], column]) > room:
            tables.append(kept[:keys])
        tables[-1].append(column)
    return tables
