"""Read YAML as text, lists and mappings, and remember the line of each.

No scalar is interpreted here, so `2:4` is not 124 and `no` is not false, and no tag builds an object.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from gemmbench.core.errors import InputError
from gemmbench.core.files import decode, read_bytes

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_NODES = 300_000

Place = tuple[str | int, ...]


def read_text(path: Path) -> str:
    data = read_bytes(path, MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    return decode(data, path)


class Document:
    """`data` has text, lists and dicts, and None for an empty value."""

    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self.data: Any = None
        self._lines: dict[Place, int] = {}
        self._anchors: dict[str, Any] = {}
        self._nodes = 0
        try:
            self._events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            for event in self._events:
                if isinstance(event, yaml.NodeEvent) and (root := self._value(event, ())) is not None:
                    if self.data is not None:
                        raise self._error(
                            _line(event), "a second YAML document; put each suite in its own file"
                        )
                    self.data, self._lines[()] = root, _line(event)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            message = f"not valid YAML: {error.problem}"
            if error.context_mark:
                message += f" ({error.context} from line {error.context_mark.line + 1})"
            if "\t" in "".join(text.splitlines()[line - 1 : line]):
                message += "; indent with spaces, not tabs"
            raise self._error(line, message) from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise self._error(line, f"not valid YAML: {error.reason}; save the file as UTF-8") from None

    def error(self, place: Place, message: str) -> InputError:
        """An error at the line of the deepest part of `place` that exists."""
        found: Place = ()
        for step in place:
            if (*found, step) in self._lines:
                found += (step,)
        return self._error(self._lines.get(found, 1), message)

    def _error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.source}:{line}: {message}")

    def _value(self, event: Any, place: Place) -> Any:
        line = _line(event)
        self._lines.setdefault(place, line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(line, f"*{event.anchor} refers to no finished &{event.anchor} above it")
            self._count(self._anchors[event.anchor], len(place), line)
            return self._anchors[event.anchor]
        self._count(None, len(place), line)
        if event.tag and event.tag.rpartition(":")[2] not in ("str", "int", "bool", "seq", "map"):
            raise self._error(line, f"the tag {event.tag} is not allowed in a suite")
        if isinstance(event, yaml.ScalarEvent):
            empty = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            value: Any = None if empty else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*place, index)) for index, item in enumerate(self._children())]
        else:
            value = self._mapping(place)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _count(self, value: Any, depth: int, line: int) -> None:
        """Hold a value, and all that is in it, against the limits."""
        self._nodes += 1
        if self._nodes > MAX_NODES:
            raise self._error(line, f"more than the limit of {MAX_NODES:,} values, aliases expanded")
        if depth > MAX_DEPTH:
            raise self._error(line, f"nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(value, list | dict):
            for item in [*value, *value.values()] if isinstance(value, dict) else value:
                self._count(item, depth + 1, line)

    def _children(self) -> Iterator[Any]:
        return itertools.takewhile(lambda event: not isinstance(event, yaml.CollectionEndEvent), self._events)

    def _mapping(self, place: Place) -> dict[str, Any]:
        items: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._children():
            name, line = self._value(event, (*place, "")), _line(event)
            if not isinstance(name, str):
                raise self._error(line, "a key must be plain text")
            # Under `configs` the keys belong to the providers, which may well spell them BLOCK_M.
            key = name.strip() if "configs" in place else name.strip().lower()
            first = self._lines.setdefault((*place, key), line)
            value = self._value(next(self._events), (*place, key))
            if key == "<<":
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise self._error(line, "<< can merge only mappings")
                    merged = base | merged
            elif key in items:
                raise self._error(line, f"duplicate key {key!r}, first given on line {first}")
            else:
                items[key] = value
        return merged | items


def _line(event: Any) -> int:
    return event.start_mark.line + 1
