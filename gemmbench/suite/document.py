"""Read YAML as text, lists and mappings, and remember the line of each.

No scalar is interpreted here, so `2:4` is not 124 and `no` is not false, and no tag builds an object.
"""

from dataclasses import dataclass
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


@dataclass
class _Node:
    value: Any
    """Text, None for an empty value, or a list or dict of nodes."""
    line: int
    size: int = 1
    """The nodes in it, aliases expanded."""
    depth: int = 0


class Document:
    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self._anchors: dict[str, _Node] = {}
        self._nodes = 0
        try:
            self._events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            roots = [
                self._node(next(self._events), 0)
                for e in self._events
                if isinstance(e, yaml.DocumentStartEvent)
            ]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            start = (
                f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
            )
            tabs = (
                "; indent with spaces, not tabs"
                if "\t" in "".join(text.splitlines()[line - 1 : line])
                else ""
            )
            raise self._error(line, f"not valid YAML: {error.problem}{start}{tabs}") from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise self._error(line, f"not valid YAML: {error.reason}; save the file as UTF-8") from None
        roots = [root for root in roots if root.value is not None]
        if len(roots) > 1:
            raise self._error(roots[1].line, "a second YAML document; put each suite in its own file")
        self._root = roots[0] if roots else _Node(None, 1)
        self.data = _plain(self._root)

    def error(self, place: Place, message: str) -> InputError:
        """An error at the line of the deepest part of `place` that exists."""
        node = self._root
        for step in place:
            steps = range(len(node.value)) if isinstance(node.value, list) else node.value
            if isinstance(steps, range | dict) and step in steps:
                node = node.value[step]
        return self._error(node.line, message)

    def _error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.source}:{line}: {message}")

    def _node(self, event: Any, depth: int, keep_case: bool = False) -> _Node:
        line, before = event.start_mark.line + 1, self._nodes
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(line, f"*{event.anchor} refers to no finished &{event.anchor} above it")
            node = self._anchors[event.anchor]
            self._count(line, node.size, depth + node.depth)
            return node
        self._count(line, 1, depth)
        if event.tag and event.tag.rpartition(":")[2] not in ("str", "int", "bool", "seq", "map"):
            raise self._error(line, f"the tag {event.tag} is not allowed in a suite")
        value: Any
        children: Any
        if isinstance(event, yaml.ScalarEvent):
            empty = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            value, children = None if empty else event.value, []
        elif isinstance(event, yaml.SequenceStartEvent):
            value = children = [
                self._node(item, depth + 1, keep_case) for item in self._until(yaml.SequenceEndEvent)
            ]
        else:
            value = self._mapping(depth, keep_case)
            children = value.values()
        node = _Node(
            value, line, self._nodes - before, max((child.depth + 1 for child in children), default=0)
        )
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _count(self, line: int, nodes: int, depth: int) -> None:
        self._nodes += nodes
        if self._nodes > MAX_NODES:
            raise self._error(line, f"more than the limit of {MAX_NODES:,} values, aliases expanded")
        if depth > MAX_DEPTH:
            raise self._error(line, f"nested deeper than the limit of {MAX_DEPTH} levels")

    def _until(self, end: type) -> Any:
        while not isinstance(event := next(self._events), end):
            yield event

    def _mapping(self, depth: int, keep_case: bool) -> dict[str, _Node]:
        items: dict[str, _Node] = {}
        merged: dict[str, _Node] = {}
        for event in self._until(yaml.MappingEndEvent):
            name = self._node(event, depth + 1)
            if not isinstance(name.value, str):
                raise self._error(name.line, "a key must be plain text")
            key = name.value.strip() if keep_case else name.value.strip().lower()
            # Under `configs` the keys belong to the providers, which may well spell them BLOCK_M.
            value = self._node(next(self._events), depth + 1, keep_case or key == "configs")
            if key == "<<":
                for base in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(base.value, dict):
                        raise self._error(name.line, "<< can merge only mappings")
                    merged = base.value | merged
            elif key in items:
                raise self._error(name.line, f"duplicate key {key!r}, first given on line {items[key].line}")
            else:
                items[key] = _Node(value.value, name.line, value.size, value.depth)
        return merged | items


def _plain(node: _Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _plain(item) for key, item in node.value.items()}
    return [_plain(item) for item in node.value] if isinstance(node.value, list) else node.value
