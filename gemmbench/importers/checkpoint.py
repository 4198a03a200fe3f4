"""A checkpoint's config files: in a folder, or on the Hugging Face hub."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from gemmbench.errors import InputError, one_line
from gemmbench.importers.model_plain import INSTALL
from gemmbench.importers.source import Source

_CONFIG, _SIDECAR = "config.json", "hf_quant_config.json"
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
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise InputError(f"{repository}: no such file; to fetch it as a hub id: {INSTALL}") from None
    try:
        config = Path(hf_hub_download(repository, _CONFIG))
        with contextlib.suppress(errors.EntryNotFoundError):
            hf_hub_download(repository, _SIDECAR, revision=config.parent.name)
    except Exception as error:  # those of the hub's HTTP client have no common base
        raise InputError(
            f"{repository}: no such file, and the hub did not give its config: {one_line(str(error), 400)}"
        ) from None
    return config


def sidecar_quantisation(config: Path) -> dict[str, Any]:
    """What ModelOpt wrote beside the config, if anything."""
    name = config.name.removesuffix(".gz")
    path = config.with_name(name.removesuffix(_CONFIG) + _SIDECAR)
    if not (name.endswith(_CONFIG) and os.path.exists(path)):
        return {}
    data = load_json(Source(path))
    if not isinstance(settings := data.get("quantization", data), dict):
        raise InputError(f"{path}: quantization must be a mapping")
    return settings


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
