"""The parts of a text. It is put together once, and the terminal, Markdown and pages each lay it out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text


class Heading(NamedTuple):
    text: str
    style: str = ""


class Paragraph(NamedTuple):
    text: str
    style: str = ""
    lead: str = ""
    """Bold words in front of the text."""


class Line(NamedTuple):
    """Never broken, since it may hold a path, a command or another program's output."""

    text: str = ""
    style: str = ""


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[str | Text]]
    left: int = 1
    """So many of the first columns are flush left, and can wrap. The others are figures."""
    keys: int = 1
    """So many name a row, and are repeated where a terminal splits the table."""
    optional: Sequence[Sequence[int]] = ()
    """Sets of columns that a narrow terminal leaves out in turn."""
    elsewhere: str = ""
    """Where to find those."""
    footnotes: Sequence[str] = ()
    """One for each row, which may be empty."""


Block = Heading | Paragraph | Line | Table
Blocks = Iterator[Block]
