"""A user's file, as text that is read a piece at a time."""

import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TextIO

from gemmbench.core.errors import InputError

_HEAD, _LONGEST_LINE = 2**20, 2**20
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")  # in a log captured from a terminal

Lines = Iterator[tuple[int, str]]
"""Each with its number."""


class Source:
    """Gzip and the encoding are told by content."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a plain file")
        with self.binary() as file:
            start = file.read(_HEAD)
        self.encoding = json.detect_encoding(start)
        self.head = start.decode(self.encoding, errors="replace")

    @contextlib.contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") as file:
                yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file  # type: ignore[misc]
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{self.path}: {getattr(error, 'strerror', None) or error}") from None

    @contextlib.contextmanager
    def text(self) -> Iterator[TextIO]:
        with self.binary() as file:
            yield io.TextIOWrapper(file, self.encoding, errors="replace")

    def lines(self) -> Lines:
        with self.text() as text:
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                if len(line) == _LONGEST_LINE:
                    raise self.error(number, f"a line longer than the limit of {_LONGEST_LINE:,} characters")
                yield number, _COLOUR.sub("", line) if "\x1b" in line else line

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.path}:{line}: {message}")
