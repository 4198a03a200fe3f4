"""Markdown for a pull request or a job summary."""

import re
from collections.abc import Iterable, Iterator

from gemmbench.render.blocks import Block, Heading, Line, Paragraph, Table

_MOST_ROWS = 150  # keeps a diff within the size of a GitHub comment
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def escape(text: str) -> str:
    """An underscore inside a word, as in fp8_block, is no markup and stays as it is."""
    text = re.sub(
        r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", " ".join(text.split())
    )
    return re.sub("[&<>]", lambda found: _ENTITIES[found[0]], text)


def markdown(blocks: Iterable[Block], whole: bool = False) -> str:
    """Long tables are cut short, unless it is to be `whole`."""
    parts = (part for block in blocks for part in _parts(block, None if whole else _MOST_ROWS))
    return "\n\n".join(filter(None, parts)) + "\n"


def _parts(block: Block, most: int | None) -> Iterator[str]:
    match block:
        case Heading(text):
            yield f"### {escape(text)}"
        case Paragraph(text, _, lead):
            yield f"**{escape(lead)}** {escape(text)}".rstrip() if lead else escape(text)
        case Line(text):
            yield escape(text)
        case Table(headers, rows, left):
            rule = ["---"] * left + ["--:"] * (len(headers) - left)
            head, *body = ([escape(str(cell)) for cell in row] for row in [headers, *rows[:most]])
            yield "\n".join(f"| {' | '.join(cells)} |" for cells in [head, rule, *body])
            yield "\n".join(f"- {escape(note)}" for note in block.footnotes[:most] if note)
            if len(rows) > len(body):
                yield f"And {len(rows) - len(body)} more rows."
