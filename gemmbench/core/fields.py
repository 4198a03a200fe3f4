"""How a field of `Problem` is declared, read from text and put into words."""

import dataclasses
import re
from collections.abc import Callable, Collection
from typing import Any

from gemmbench.core.errors import InputError, unknown

MAX_SIZE = 2**31 - 1
TRUE = ("true", "yes", "on", "t", "y", "1", "1.0")
FALSE = ("false", "no", "off", "f", "n", "0", "0.0")


def whole_number(text: str, least: int = 1) -> int:
    # 1.000 and 1,000 mean different things in different countries, and 010 in different YAMLs.
    if re.fullmatch(r"\+?(0|[1-9][0-9_]{0,24})(\.0)?", text):
        number = int(text.removesuffix(".0").replace("_", ""))
        if least <= number <= MAX_SIZE:
            return number
    hint = (
        "; write it in plain digits, and several as [1, 2]" if re.search(r"^0\d|\d[,.' ]\s*\d", text) else ""
    )
    raise InputError(f"must be a whole number from {least} to {MAX_SIZE}, not {text[:40]!r}{hint}")


def boolean(text: str) -> bool:
    if text.lower() not in TRUE + FALSE:
        raise InputError(f"must be true or false, not {text[:40]!r}")
    return text.lower() in TRUE


@dataclasses.dataclass(frozen=True)
class Field:
    """A suite key, a column, a flag and a filter term. All but the first three attributes are optional."""

    name: str
    kind: Any
    """bool, int or str; or a class that has `parse`, and `str` as its inverse, whose default is None."""
    default: Any
    help: str = ""
    """Of the flag."""
    metavar: str | None = None
    choices: Collection[str] = ()
    spell: Callable[[str], str] = str.lower
    """Turns any usual spelling of a text value into gemmbench's."""
    plural: str = ""
    """A second name, which suites prefer."""
    listed: bool = False
    """Whether the flag takes several values."""
    trait: Callable[[Any], str] | None = None
    """Words for a value other than the default."""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def key(self) -> str:
        return self.plural or self.name

    @property
    def is_plain(self) -> bool:
        return self.kind in (bool, int, str)

    @property
    def least(self) -> int:
        return 0 if self.default == 0 else 1

    def parse(self, text: str) -> Any:
        """A value as a user writes it."""
        if self.kind is bool:
            return boolean(text)
        if self.kind is int:
            return whole_number(text, self.least)
        value = self.spell(text)
        if self.choices and value not in self.choices:
            raise InputError(unknown(self.name, text, self.choices))
        return self.from_cell(value)

    def check(self, value: Any) -> None:
        if self.kind is int and (type(value) is not int or not self.least <= value <= MAX_SIZE):
            raise InputError(
                f"{self.name} must be a whole number from {self.least} to {MAX_SIZE}, not {value!r}"
            )
        if self.choices and value != self.default and value not in self.choices:
            raise InputError(unknown(self.name, value, self.choices))

    def to_cell(self, value: Any) -> Any:
        return value if self.is_plain else str(value or "")

    def from_cell(self, cell: Any) -> Any:
        if self.is_plain:
            return self.kind(cell)
        return self.kind.parse(cell) if cell else None

    def describe(self, value: Any) -> str:
        if self.trait:
            return self.trait(value)
        return {bool: self.name, int: f"{self.name} {value}"}.get(self.kind, str(value))


def option(default: Any, help: str, metavar: str | None = None, **more: Any) -> Any:
    """A dataclass field with more of `Field` than its default."""
    return dataclasses.field(default=default, metadata={"help": help, "metavar": metavar, **more})


def fields_of(cls: type) -> dict[str, Field]:
    return {
        field.name: Field(field.name, **{"kind": field.type, **field.metadata}, default=field.default)
        for field in dataclasses.fields(cls)
    }
