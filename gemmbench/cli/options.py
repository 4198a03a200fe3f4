"""How a flag is declared and read. A command gets only those that were given, so defaults stay in the API."""

import functools
import json
import re
from collections.abc import Callable, Collection, Sequence
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, NamedTuple, NoReturn

import typer

from gemmbench.core.errors import InputError, unknown
from gemmbench.core.provider import ConfigValue, parse_config_value

Command = Callable[..., None]

_QUOTED = r'"(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u[0-9a-fA-F]{4})*"'
_VALUE = rf'\s*(?:{_QUOTED}\s*|[^\s,="][^,=]*)'


class Flag(NamedTuple):
    usage: str
    """As in `--out -o DIR`: its spellings, and then the name of its value. Without one, it is a switch."""
    help: str
    kind: Any = str
    read: Callable[[Any], Any] | None = None
    """Turns the value into what the function takes."""
    keyword: str = ""
    """By default the flag's own name."""
    panel: str | None = None
    required: bool = False

    @property
    def name(self) -> str:
        return self.keyword or self.usage.split()[0].removeprefix("--").replace("-", "_")

    def parameter(self, hidden: bool) -> Parameter:
        spellings = [word for word in self.usage.split() if word.startswith("-")]
        metavar = " ".join(self.usage.split()[len(spellings) :]) or None
        option = typer.Option(
            *spellings, metavar=metavar, help=self.help, rich_help_panel=self.panel, hidden=hidden
        )
        return Parameter(
            self.name,
            Parameter.KEYWORD_ONLY,
            default=Parameter.empty if self.required else None,
            annotation=Annotated[(self.kind if metavar else bool) | None, option],
        )


def panel(title: str, *flags: Flag) -> list[Flag]:
    return [flag._replace(panel=title) for flag in flags]


def takes(*flags: Flag, hidden: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command these flags, after its positional arguments. `hidden` ones are left out of its help."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def reading_flags(**values: Any) -> None:
            for flag in flags:
                if (value := values.pop(flag.name)) is not None:
                    values[flag.name] = flag.read(value) if flag.read else value
            command(**values)

        arguments = [p for p in signature(command).parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
        parameters = [*arguments, *(flag.parameter(flag.name in hidden) for flag in flags)]
        reading_flags.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        reading_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return reading_flags

    return decorate


def choice(kind: str, known: Sequence[str], value: str) -> str:
    if value not in known:
        raise InputError(unknown(kind, value, known))
    return value


def refusal(message: str) -> Callable[[Any], NoReturn]:
    """Reads a flag that a command takes only to say where it belongs."""

    def refuse(value: Any) -> NoReturn:
        raise InputError(message)

    return refuse


def percentage(flag: str, text: str) -> float:
    """3 or 3%."""
    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        raise InputError(f"{flag} takes a percentage such as 3%, not {text!r}") from None
    if 0 < number < 0.25 and "%" not in text:
        raise InputError(f"{flag} {text} is ambiguous; write {number:g}% or {100 * number:g}%")
    return number


def split_commas(*values: str) -> list[str]:
    return [part.strip() for value in values for part in value.split(",")]


def with_ray_address(words: list[str]) -> list[str]:
    """Typer has no option whose value may be left out, so a bare --ray is given Ray's own default."""
    following = [*words[1:], ""]
    bare = (
        word == "--ray" and not re.fullmatch(r"auto|\S+://\S+|\S+:\d+", after)
        for word, after in zip(words, following, strict=False)
    )
    return ["--ray=auto" if is_bare else word for word, is_bare in zip(words, bare, strict=True)]


def parse_configs(flags: list[str]) -> dict[str, dict[str, list[ConfigValue]]]:
    """Each flag is PROVIDER.KEY=A,B. A key or value in double quotes is taken as it is, commas and all."""
    sweeps: dict[str, dict[str, list[ConfigValue]]] = {}
    for flag in flags:
        found = re.fullmatch(rf"([^=]+?)\.({_QUOTED}|[^.=]+)=((?:{_VALUE},)*{_VALUE})", flag.strip())
        if not found:
            raise InputError(
                f"cannot read --config {flag!r}; give one key a flag, as in triton.block_n=64,128"
            )
        provider, key = found[1], found[2].strip()
        key = json.loads(key) if re.fullmatch(_QUOTED, key) else key
        if key in sweeps.setdefault(provider, {}):
            raise InputError(f"--config gives {provider}.{key} twice; list its values with commas")
        values = map(str.strip, re.findall(_VALUE, found[3]))
        sweeps[provider][key] = [
            json.loads(v) if v.startswith('"') else parse_config_value(v) for v in values
        ]
    return sweeps
