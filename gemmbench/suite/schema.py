"""The keys of a suite file, and how the text of each is understood."""

import re
from collections.abc import Collection
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, create_model, model_validator

from gemmbench.core.errors import InputError, unknown
from gemmbench.core.fields import Field, whole_number
from gemmbench.core.groups import GROUP_KINDS, Groups
from gemmbench.core.problem import OPTIONS
from gemmbench.core.provider import parse_config_value

SUITE_FORMAT = 1


class KeyProblem(ValueError):
    """An error about one key of a mapping, so that it can name that key's line."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("has no value" if value is None else "must be a single value, not a list or mapping")
    return value.strip()


def split_shape(text: str) -> list[str]:
    sizes = re.split(r"\s*[xX*\u00d7]\s*", text.strip())
    if len(sizes) != 3:
        raise InputError(f"cannot read the shape {text[:40]!r}; write MxNxK, as in 16x4096x4096")
    return sizes


def _printable(value: Any) -> str:
    text = "" if value is None else _text(value)
    if re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", text) or len(text) > 200:
        raise ValueError("must be one line of at most 200 characters")
    return text


def _choice(kind: str, known: Collection[str]) -> BeforeValidator:
    return _parsed(Field(kind, str, None, choices=known))


def _parsed(field: Field) -> BeforeValidator:
    def parse(value: Any) -> Any:
        return "" if value is None and field.default == "" else field.parse(_printable(_text(value)))

    return BeforeValidator(parse)


def _listed(value: Any) -> list[Any]:
    if value == []:
        raise ValueError("is an empty list")
    return value if isinstance(value, list) else [value]


def _tokens(value: Any) -> int | str:
    return "m" if _text(value).lower() == "m" else whole_number(_text(value))


Many = BeforeValidator(_listed)
Size = Annotated[int, BeforeValidator(lambda value: whole_number(_text(value)))]
Text = Annotated[str, BeforeValidator(_printable)]
Value = Annotated[Any, BeforeValidator(lambda value: parse_config_value(_printable(_text(value))))]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")
    synonyms: ClassVar[dict[str, str]] = {}

    @classmethod
    def _as_mapping(cls, data: Any) -> Any:
        return data

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        data = cls._as_mapping(data)
        if not isinstance(data, dict):
            raise ValueError(f"expected a mapping with keys such as {', '.join(list(cls.model_fields)[-3:])}")
        fields, known = {}, cls.model_fields
        for key, value in data.items():
            name = cls.synonyms.get(key, key)
            if name not in known:
                hint = "; put a space after the colon" if ":" in key else ""
                raise KeyProblem(key, unknown("key", key, known) + hint)
            if name in fields:
                raise KeyProblem(key, f"{name} is given twice, once as {key}")
            fields[name] = value
        return fields


class GroupsSpec(_Strict):
    kind: Annotated[list[Annotated[str, _choice("kind of groups", GROUP_KINDS)]], Many] = ["contiguous"]
    spread: Annotated[list[Annotated[str, _choice("spread", ("even", "skewed"))]], Many] = ["even"]
    count: Size | None = None
    rows: list[Annotated[int, BeforeValidator(lambda value: whole_number(_text(value), 0))]] | None = None

    @classmethod
    def _as_mapping(cls, data: Any) -> Any:
        if isinstance(data, str) and ":" in data:
            groups = Groups.parse(data)
            return {"kind": groups.kind, "rows": list(map(str, groups.rows))}
        return (
            {"rows": data} if isinstance(data, list) else {"count": data} if isinstance(data, str) else data
        )

    @model_validator(mode="after")
    def _one_way(self) -> "GroupsSpec":
        if (self.count is None) == (self.rows is None) or (self.rows and "spread" in self.model_fields_set):
            raise ValueError("give either count (with spread, if you like) or rows")
        return self

    def of(self, m: int, kind: str, spread: str) -> Groups:
        if self.rows is not None:
            return Groups(tuple(self.rows), kind)
        return Groups.spread(m, self.count or 1, kind, skewed=spread == "skewed")


AXES = [field for field in OPTIONS.values() if field.is_plain]
"""The fields for which a suite can list several values."""


class _Shared(_Strict):
    synonyms: ClassVar[dict[str, str]] = {"provider": "providers"} | {
        f.name: f.plural for f in AXES if f.plural
    }

    groups: GroupsSpec | None = None
    count: Size = 1
    tokens: Annotated[int | str, BeforeValidator(_tokens)] | None = None
    providers: Annotated[list[Text], Many] | None = None
    configs: dict[str, Annotated[list[dict[Text, Annotated[list[Value], Many]]], Many]] = {}


_AXIS_KEYS: dict[str, Any] = {
    field.key: (Annotated[list[Annotated[Any, _parsed(field)]], Many], [field.default]) for field in AXES
}
Options: Any = create_model("Options", __base__=_Shared, **_AXIS_KEYS)
"""The keys that may stand at the top and be overridden in a shape."""


class Shape(Options):
    step_dtypes: Annotated[list[Annotated[Any, _parsed(OPTIONS["dtype"])]], Many] = []  # noqa: RUF012
    label: Text = ""
    m: Annotated[list[Size], Many] | None = None
    n: Annotated[list[Size], Many]
    k: Annotated[list[Size], Many]

    @classmethod
    def _as_mapping(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = split_shape(data)
        if isinstance(data, list):
            if len(data) != 3:
                raise ValueError(f"a shape needs three sizes, [m, n, k], not {len(data)}")
            return dict(zip("mnk", data, strict=True))
        return data


class SuiteFile(Options):
    format_version: Size = SUITE_FORMAT
    name: Text = ""
    description: str | None = ""
    shapes: Annotated[list[Shape], Many]
