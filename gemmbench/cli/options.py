"""The flags that several commands share."""

import copy
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from gemmbench.core.errors import InputError, unknown
from gemmbench.core.files import write_atomically
from gemmbench.core.problem import OPTIONS
from gemmbench.core.provider import ConfigValue, parse_config_value


def _option(name: str, metavar: str | None, text: str, panel: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


_QUOTED = r'"(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u[0-9a-fA-F]{4})*"'
_VALUE = rf'\s*(?:{_QUOTED}\s*|[^\s,="][^,=]*)'

SUITES = "YAML files, or the names of shipped suites such as decode."
_WHAT, _SHAPE, _WHERE = (
    "Choose problems and providers",
    "Describe a shape, in place of a suite",
    "Choose devices",
)
_SAVE, _HOW, _LONG = "Save the results", "Change how calls are timed", "Limit how long it takes"
_TUNING, _WATCH, _SHOW = "Tune configs", "Watch for regressions", "Show or gate the comparison"

Providers = Annotated[
    str | None,
    _option(
        "--providers",
        "A,B",
        "Names, file.py:FUNCTION, file.py:CLASS or file.cu. Default: all installed.",
        _WHAT,
    ),
]
Shapes = Annotated[
    list[str] | None, _option("--shape", "MxNxK", "Measure this shape. Give it again for more.", _SHAPE)
]
Filters = Annotated[
    list[str] | None,
    _option(
        "--filter",
        "TERM",
        "Keep problems that match: dtype=bf16, m=1,10, 'm>10', label!=o, or plain text.",
        _WHAT,
    ),
]
Configs = Annotated[
    list[str] | None,
    _option("--config", "P.KEY=V", "Pin a config value, or sweep several: triton.block_n=64,128.", _WHAT),
]
DeviceName = Annotated[
    str | None,
    _option(
        "--device",
        "NAME",
        "cpu, cuda:N, a list of them, or all. Default: the first GPU, else the CPU.",
        _WHERE,
    ),
]
Out = Annotated[
    Path | None, _option("--out", "DIR", "The run folder. Default: results/DEVICE/SUITE/TIME.", _SAVE)
]
Resume = Annotated[bool, _option("--resume", None, "Measure only the rows that --out lacks.", _SAVE)]
Overwrite = Annotated[bool, _option("--overwrite", None, "Replace what is in --out.", _SAVE)]
NoPlots = Annotated[bool, _option("--no-plots", None, "Write no plots.", _SAVE)]
Jobs = Annotated[
    int | None, _option("--jobs", "N", "Processes that compile. Default: one a core, on a GPU.", _LONG)
]
Timer = Annotated[str | None, _option("--timer", "KIND", "graph (default), eager or kernel.", _HOW)]
Cache = Annotated[str | None, _option("--cache", "KIND", "rotate (default), flush or hot.", _HOW)]
Regime = Annotated[str | None, _option("--regime", "KIND", "burst (default) or sustained.", _HOW)]
RotationMib = Annotated[
    int | None, _option("--rotation-mib", "N", "The least size of all operand copies. Default: 512.", _HOW)
]
Precision = Annotated[
    float | None,
    _option("--precision", "PERCENT", "Stop when the median is known this well. Default: 0.5.", _LONG),
]
Budget = Annotated[
    float | None,
    _option("--budget", "SECONDS", "Or after this long a row. Default: 0.5, or 10 sustained.", _LONG),
]
Timeout = Annotated[
    float | None,
    _option("--timeout", "SECONDS", "Give up on a provider's step after this. Default: 120.", _LONG),
]
Seed = Annotated[int | None, _option("--seed", "N", "Seeds the operands. Default: 0.", _HOW)]
PeakTflops = Annotated[
    float | None, _option("--peak-tflops", "X", "The peak for mfu, in place of the published one.", _HOW)
]
Threshold = Annotated[
    str | None, _option("--threshold", "PERCENT", "The least change that counts. Default: 3.", _WATCH)
]
Baseline = Annotated[
    Path | None, _option("--baseline", "RUN", "Hold each row to its time in this run.", _WATCH)
]
ShardText = Annotated[
    str | None, _option("--shard", "I/N", "Measure the Ith of N parts of equal cost, from 1.", _WHERE)
]
Ray = Annotated[str | None, _option("--ray", "[ADDRESS]", "Use every GPU of a running Ray cluster.", _WHERE)]
EachModel = Annotated[
    bool, _option("--each-model", None, "With unlike GPUs, run the whole suite on each model.", _WHERE)
]
Tune = Annotated[
    bool, _option("--tune", None, "First search the configs of problems not yet tuned.", _TUNING)
]
TuneBudget = Annotated[
    float | None, _option("--tune-budget", "SECONDS", "For each problem and provider. Default: 10.", _TUNING)
]
Tuning = Annotated[
    Path | None,
    _option("--tuning", "FILE", "The winners. Default: ~/.cache/gemmbench/tuning.jsonl.", _TUNING),
]
MinSpeedup = Annotated[
    float | None, _option("--min-speedup", "X", "Exit 1 if a geometric mean is under this.", _SHOW)
]
Format = Annotated[str | None, _option("--format", "F", "text (default) or markdown.", _SHOW)]
AllRows = Annotated[bool | None, _option("--all", None, "Print every problem and table.", _SHOW)]
Untuned = Annotated[bool, _option("--untuned", None, "Ignore the stored winners.", _TUNING)]


def with_problem_flags(command: Callable[..., None]) -> Callable[..., None]:
    """After `shape`, give a command a flag for each of the problem's other fields. It takes them as `**`."""
    flags = []
    for name, field in OPTIONS.items():
        kind = bool if field.kind is bool else list[str] | None if field.listed else str | None
        option = _option(field.flag, field.metavar, field.help or f"The {name} of --shape.", _SHAPE)
        default = False if field.kind is bool else None
        flags.append(
            Parameter(
                name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=Annotated[kind, option]
            )
        )
    *own, _ = signature(command).parameters.values()
    place = [parameter.name for parameter in own].index("shape") + 1
    command.__signature__ = Signature([*own[:place], *flags, *own[place:]])  # type: ignore[attr-defined]
    return command


def hiding(command: Callable[..., None], names: Sequence[str]) -> Callable[..., None]:
    """The command without these flags in its help. It still reads them, to say where they belong."""

    def hidden(parameter: Parameter) -> Parameter:
        kind, option = get_args(parameter.annotation)
        (option := copy.copy(option)).hidden = True
        return parameter.replace(annotation=Annotated[kind, option])

    def variant(**flags: Any) -> None:
        command(**flags)

    parameters = [hidden(p) if p.name in names else p for p in signature(command).parameters.values()]
    variant.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return variant


def sources(suites: list[str] | None, shapes: list[str] | None, flags: dict[str, Any]) -> list[Any]:
    """The suites that were named, and one of `--shape` with the problem's other flags."""
    from gemmbench.suite.load import suite_from_flags

    options = {
        name: split_commas(value) if OPTIONS[name].listed else [str(value)]
        for name, value in flags.items()
        if value
    }
    if shapes:
        entry = {name: values if OPTIONS[name].listed else values[0] for name, values in options.items()}
        return [*(suites or ()), suite_from_flags(shapes, **entry)]
    for name, values in options.items():
        term = f"{name}={','.join(values)}"
        raise InputError(f"{OPTIONS[name].flag} goes with --shape; to narrow a suite, use --filter {term}")
    return list(suites or ())


def command() -> str:
    return shlex.join(["gemmbench", *sys.argv[1:]])


def check_choice(kind: str, value: str, known: Sequence[str]) -> None:
    if value not in known:
        raise InputError(unknown(kind, value, known))


def percentages(**flags: str | None) -> dict[str, Any]:
    """The flags that were given, as numbers: 3 or 3%."""
    numbers = {}
    for name, text in flags.items():
        if text is None:
            continue
        try:
            numbers[name] = number = float(text.strip().removesuffix("%"))
        except ValueError:
            raise InputError(f"--{name} takes a percentage such as 3%, not {text!r}") from None
        if 0 < number < 0.25 and "%" not in text:
            raise InputError(f"--{name} {text} is ambiguous; write {number:g}% or {100 * number:g}%")
    return numbers


def deliver(text: str, out: Path | None, overwrite: bool) -> None:
    """Print `text`, or write it to a file that is new or may be replaced."""
    if out is None:
        print(text, end="")
        return
    if os.path.lexists(out) and not overwrite:
        raise InputError(f"{out} exists; give --overwrite to replace it")
    write_atomically({out: text})


def with_ray_address(words: list[str]) -> list[str]:
    """Typer has no option whose value may be left out, so a bare --ray is given Ray's own default."""
    following = [*words[1:], ""]
    bare = (
        word == "--ray" and not re.fullmatch(r"auto|\S+://\S+|\S+:\d+", after)
        for word, after in zip(words, following, strict=False)
    )
    return ["--ray=auto" if is_bare else word for word, is_bare in zip(words, bare, strict=True)]


def split_commas(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",")]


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
