"""A checkpoint's config files: in a folder, or on the Hugging Face hub."""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gemmbench.core.errors import InputError, one_line
from gemmbench.importers.source import Source

_CONFIG, _SIDE_FILES = "config.json", "*quant*.json"
# The files that quantisers write beside the config, and the method of one that names none.
_METHODS = {
    "hf_quant_config.json": None,
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "quantization_config.json": None,
}
_INLINE = ("quantization_config", "compression_config", "quantization")  # the last is MLX's
_LARGEST = 16 * 2**20  # a quantisation config may list every expert of every layer
_HUB_ID = re.compile(r"\w[\w-]*/\w[\w.-]*")
_FILE_ENDING = re.compile(r"\.(json|gz|csv|tsv|txt|log|ya?ml)$", re.I)


def locate(given: str) -> Path:
    """The file that a path, a checkpoint's folder or a hub id stands for."""
    path = Path(given)
    if os.path.isdir(path):
        return path / _CONFIG
    # A mistyped path is not sent to the hub.
    if _HUB_ID.fullmatch(given) and not _FILE_ENDING.search(given) and not os.path.exists(path.parent):
        return _download(given)
    return path


def _download(repository: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        config = Path(hf_hub_download(repository, _CONFIG))
        for name in _METHODS:  # by name, as a mirror may not list a repository
            with contextlib.suppress(errors.EntryNotFoundError):
                hf_hub_download(repository, name, revision=config.parent.name)
    except Exception as error:  # those of the hub's HTTP client have no common base
        raise InputError(
            f"{repository}: no such file, and the hub did not give its config: {one_line(str(error), 400)}"
        ) from None
    return config


def quantisation_settings(path: Path, config: Mapping[str, Any], notes: list[str]) -> dict[str, Any]:
    """From the config at `path` and the files beside it. The config's own keys come first."""
    settings: dict[str, Any] = {}
    name = path.name.removesuffix(".gz")
    prefix = name.removesuffix(_CONFIG)
    for file in sorted(path.parent.glob(_SIDE_FILES)) if name.endswith(_CONFIG) else ():
        if (kind := file.name.removeprefix(prefix)) in _METHODS and file.name.startswith(prefix):
            data = load_json(Source(file))
            if not isinstance(found := data.get("quantization", data), dict):
                raise InputError(f"{file}: quantization must be a mapping")
            settings |= {"quant_method": _METHODS[kind]} | found
        elif file != path and file.name.startswith(prefix):
            notes.append(f"{file.name} was not read, and may say that the model is quantised")
    key = next((key for key in _INLINE if config.get(key)), _INLINE[0])
    if not isinstance(inline := config.get(key) or {}, dict):
        raise InputError(f"{key} must be a mapping")
    if unread := [k for k, value in config.items() if value and "quant" in k and k not in _INLINE]:
        notes.append(
            f"these keys were not read, and may say that the model is quantised: {', '.join(unread)}"
        )
    return settings | inline


def load_json(source: Source) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) is not value and found[key] != value:
                raise InputError(f"{source.path}: the key {key!r} is there twice, with different values")
        return found

    with source.text() as file:
        text = file.read(_LARGEST + 1)
    if len(text) > _LARGEST:
        raise InputError(
            f"{source.path}: larger than the limit of {_LARGEST // 2**20} MiB for a model config"
        )
    try:
        data = json.loads(text, object_pairs_hook=unique, parse_int=lambda digits: int(digits[:30]))
    except json.JSONDecodeError as error:
        raise source.error(error.lineno, f"not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{source.path}: nested too deeply") from None
    if not isinstance(data, dict):
        raise InputError(f"{source.path}: expected a JSON object")
    return data
