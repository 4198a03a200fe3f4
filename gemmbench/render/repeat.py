"""The command that measures one row again."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from gemmbench.analysis.conditions import on_cpu
from gemmbench.core.problem import OPTIONS
from gemmbench.core.provider import ConfigValue, parse_config, parse_config_value
from gemmbench.core.settings import Settings
from gemmbench.store.table import Row


def setting_flags(settings: Mapping[str, Any]) -> list[str]:
    """Flags for the settings that are not at their defaults."""
    changed = (
        field.name for field in fields(Settings) if settings.get(field.name, field.default) != field.default
    )
    return [f"--{name.replace('_', '-')}={settings[name]}" for name in changed]


def config_flag(provider: str, key: str, values: Sequence[ConfigValue]) -> str:
    """Text that the flag would split, or take for a number, goes in double quotes."""

    def spelt(value: ConfigValue) -> str:
        bare = (
            isinstance(value, str)
            and re.fullmatch(r"[\w.+/:-]+", value)
            and parse_config_value(value) == value
        )
        return str(value) if bare else json.dumps(value, ensure_ascii=False, default=str)

    name = key if re.fullmatch(r"[\w-]+", key) else json.dumps(key, ensure_ascii=False)
    return f"--config={provider}.{name}={','.join(map(spelt, values))}"


def repeat_command(row: Row, manifest: Mapping[str, Any]) -> str:
    """It needs no file but the provider's, and pins the very config that ran."""
    spec = next(provider["spec"] for provider in manifest["providers"] if provider["name"] == row["provider"])
    words = ["gemmbench", "run", f"--shape={row['m']}x{row['n']}x{row['k']}"]
    for name, field in OPTIONS.items():
        if name == "dtype" or row[name] != field.to_cell(field.default):
            words.append(field.flag if field.kind is bool else f"{field.flag}={row[name]}")
    words.append(f"--providers={spec}")
    name = row["provider"].partition("#")[0]
    words += [config_flag(name, key, [value]) for key, value in parse_config(row["config"]).items()]
    words += ["--device=cpu"] * on_cpu(manifest)
    return shlex.join(words + setting_flags(manifest["settings"]))
