"""A Hugging Face config.json."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from gemmbench.dtypes import canonical_dtype, cdiv
from gemmbench.errors import InputError
from gemmbench.groups import Groups
from gemmbench.importers.calls import Call, ImportedCalls
from gemmbench.importers.model_layers import Model
from gemmbench.importers.source import Source
from gemmbench.problem import Problem
from gemmbench.suite.document import MAX_BYTES

TITLE = "a model config"
_PLAIN = ("fp32", "tf32", "fp16", "bf16")


def recognises(text: str) -> bool:
    return text.lstrip().startswith("{")


def read(
    source: Source,
    calls: ImportedCalls,
    tp: int = 1,
    ep: int = 1,
    tokens: Sequence[int] = (1, 16, 128),
    dtype: str | None = None,
) -> None:
    top = _load(source)
    config = top["text_config"] if isinstance(top.get("text_config"), dict) else top
    calls.notes += [
        f"not modelled: the {part} encoder" for part in ("vision", "audio") if top.get(f"{part}_config")
    ]
    try:
        model = Model(config, tp, ep, calls.notes)
        layers = model.layers()
        weights, plain = _dtypes({**top, **config}, dtype, calls.notes)
        for layer in layers:
            for count in tokens:
                rows = cdiv(count * model.experts_per_token, ep) if layer.experts else count
                groups = Groups.spread(rows, layer.experts) if layer.experts else None
                problem = Problem(
                    rows, layer.n, layer.k, weights if layer.quantised else plain, groups=groups
                )
                calls.add(Call(problem, layer.label, count), layer.count)
    except (InputError, TypeError, AttributeError) as error:
        raise InputError(f"{source.path}: {error}") from None
    if weights != plain:
        calls.notes.append(
            f"kept in {plain}, as servers do: {', '.join(x.label for x in layers if not x.quantised)}"
        )
    if model.experts_per_token:
        calls.notes.append("tokens are spread evenly over the experts; for uneven loads, set spread: skewed")


def _load(source: Source) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) is not value and found[key] != value:
                raise InputError(f"{source.path}: the key {key!r} is there twice, with different values")
        return found

    with source.text() as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise InputError(
            f"{source.path}: larger than the limit of {MAX_BYTES // 2**20} MiB for a model config"
        )
    try:
        return json.loads(text, object_pairs_hook=unique, parse_int=lambda digits: int(digits[:30]))
    except json.JSONDecodeError as error:
        raise source.error(error.lineno, f"not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{source.path}: nested too deeply") from None


def _dtypes(config: Mapping[str, Any], chosen: str | None, notes: list[str]) -> tuple[str, str]:
    """The dtype of most layers, and of those that stay unquantised."""
    stored = canonical_dtype(str(config.get("dtype") or config.get("torch_dtype") or ""))
    plain = stored if stored in _PLAIN else "bf16"
    if chosen:
        return chosen, chosen if chosen in _PLAIN else plain
    quantisation = config.get("quantization_config") or {}
    if quantisation.get("quant_method") == "fp8" and quantisation.get("weight_block_size") in (
        None,
        [128, 128],
    ):
        return "fp8_block" if quantisation.get("weight_block_size") else "fp8", plain
    if quantisation:
        notes.append(
            f"not modelled: the {quantisation.get('quant_method')} quantisation; choose a dtype with --dtype"
        )
    if stored not in _PLAIN:
        notes.append("the config names no known dtype, so bf16 is used; choose another with --dtype")
    return plain, plain
