"""Which dtype each layer of a checkpoint has, from its quantization_config or hf_quant_config.json."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from gemmbench.dtypes import SCALE_BLOCK
from gemmbench.errors import InputError
from gemmbench.importers.weights import Weight

_IGNORE_KEYS = ("ignore", "ignored_layers", "modules_to_not_convert", "exclude_modules")
# As Hopper runs them, which has no fp4 tensor cores.
_MODELOPT = {
    "FP8": "fp8",
    "FP8_PER_CHANNEL_PER_TOKEN": "fp8_row",
    "FP8_PB_WO": "bf16_fp8",
    "NVFP4": "bf16_nvfp4",
    "W4A16_NVFP4": "bf16_nvfp4",
    "MXFP4": "bf16_mxfp4",
    "W8A8_SQ_PER_CHANNEL": "int8_row",
}
# Checkpoints and transformers name the same modules differently.
_RESPELLINGS = [
    (re.compile(pattern), name)
    for pattern, name in (
        (r"^((model|language_model|backbone)\.)+|\.weight$", ""),
        (r"\b(block_sparse_moe|feed_forward|ffn|moe)\b", "mlp"),
        (r"\battn\b", "self_attn"),
        (r"^head$", "lm_head"),
        (r"\bindexers_proj\b", "indexer.weights_proj"),
        (r"\bindex_([qk]_proj)", r"indexer.\1"),
        (r"\bexperts\.(\d+|\*)(?=\.|$)", "experts"),
        (r"\b(gate_proj|gate_up_proj|w1|w3)\b", "up_proj"),  # fused layers share their format
        (r"\bw2\b", "down_proj"),
    )
]
_NO_LAYER = re.compile(r"norm|embed|bias|conv|vis(ion|ual)|audio|projector|merge|mtp|eh_proj|lm_head")


class Scheme(NamedTuple):
    dtype: str
    """It may be one that `DTYPES` lacks."""
    group: int | None = None
    """How much of K one scale covers, where the dtype's name leaves that open."""


def _respelt(name: str) -> str:
    for pattern, spelling in _RESPELLINGS:
        name = pattern.sub(spelling, name)
    return name


def _full_names(weight: Weight) -> Iterator[str]:
    """What a regular expression, which cannot be respelt, may expect."""
    tail = re.sub(r"^(model\.)?", "", weight.path)
    tails = [tail, tail.replace(".mlp.", ".block_sparse_moe.")]
    if weight.experts:
        tails += [name.replace(".experts.", ".experts.0.").replace("gate_up", "up") for name in tails]
    for prefix in ("", "model.", "model.language_model.", "language_model.model.", "backbone."):
        yield from (prefix + name for name in tails)


class _Names:
    """A checkpoint's list of modules: names or their parts, wildcards, and `re:` expressions."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._exact, self._wild, self._expressions = set[str](), {}, {}
        for pattern in patterns:
            if pattern.startswith("re:"):
                try:
                    self._expressions[pattern] = re.compile(pattern[3:])
                except re.error as error:
                    raise InputError(f"cannot read the pattern {pattern!r}: {error}") from None
            elif "*" in (name := _respelt(pattern)):
                self._wild[name] = re.compile(f"{fnmatch.translate(name)}|{fnmatch.translate(name + '.*')}")
            else:
                self._exact.add(name)
        self.unused = {*self._exact, *self._wild, *self._expressions}

    def has(self, weight: Weight) -> bool:
        name = _respelt(weight.path)
        parts = name.split(".")
        runs = {".".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end)}
        found = self._exact & runs
        found |= {key for key, wild in self._wild.items() if wild.match(name)}
        found |= {
            key for key, regex in self._expressions.items() if any(map(regex.match, _full_names(weight)))
        }
        self.unused -= found
        return bool(found)


class Quantisation:
    def __init__(self, settings: Mapping[str, Any], wide: str, expert_dtype: Any = None) -> None:
        """`wide` is the type of the activations."""
        self._wide, self._targets, self._default = wide, list[tuple[_Names, Scheme]](), None
        self._fp4_experts = expert_dtype == "fp4"
        ignored = [name for key in _IGNORE_KEYS for name in _listed(settings, key)]
        method = str(settings.get("quant_method") or "").lower()
        if layers := settings.get("quantized_layers"):
            names: dict[Scheme, list[str]] = {}
            for name, layer in layers.items():
                names.setdefault(self._modelopt(layer), []).append(name)
            self._targets = [(_Names(listed), scheme) for scheme, listed in names.items()]
            if method == "fp8":  # what ModelOpt skipped keeps the format that it had
                self._default, ignored = self._method(method, settings), []
        elif settings.get("quant_algo") not in (None, "MIXED_PRECISION"):
            self._default = self._modelopt(settings)
        elif groups := settings.get("config_groups"):
            for group in groups.values():
                targets = _listed(group, "targets") or ["Linear"]
                if group.get("weights"):
                    scheme = self._compressed(group["weights"], group.get("input_activations") or {})
                    self._targets.append((_Names(set(targets) - {"Linear"}), scheme))
                    self._default = scheme if "Linear" in targets else self._default
        elif settings.keys() - {"quant_algo", "kv_cache_quant_algo", "kv_cache_scheme", *_IGNORE_KEYS}:
            self._default = self._method(method, settings)
        # GPTQModel's `dynamic` marks the layers that it skips with a minus.
        dynamic = settings.get("dynamic") or {}
        ignored += [f"re:{name[2:]}" for name in dynamic if name.startswith("-:")]
        self._unread = [key for key in ("modules_in_block_to_quantize",) if settings.get(key)]
        self._unread += ["dynamic"] * any(not name.startswith("-:") for name in dynamic)
        self._unread += ["sparsity_config"] * bool(settings.get("sparsity_config"))
        self._ignored = _Names(ignored)

    def scheme(self, weight: Weight) -> Scheme | None:
        named = [scheme for names, scheme in self._targets if names.has(weight)]
        if self._ignored.has(weight):
            return None
        if named:
            return named[0]
        if weight.experts and self._fp4_experts:
            return Scheme("bf16_mxfp4")
        return None if weight.stays_wide else self._default

    def notes(self, depth: int) -> list[str]:
        """Once every weight has been asked about."""
        unused = self._ignored.unused.union(*(names.unused for names, _ in self._targets))
        strays = {
            re.sub(r"\.\d+\b", ".N", name)
            for name in unused
            if not _NO_LAYER.search(name) and all(int(n) < depth for n in re.findall(r"layers\.(\d+)", name))
        }
        lists = {"names modules that were not found": sorted(strays)[:8], "has unread keys": self._unread}
        return [
            f"the quantisation config {what}: {', '.join(names)}" for what, names in lists.items() if names
        ]

    def _modelopt(self, settings: Mapping[str, Any]) -> Scheme:
        algorithm = str(settings.get("quant_algo")).upper()
        if algorithm in ("W4A16_AWQ", "INT4_AWQ"):
            return Scheme(f"{self._wide}_int4", settings.get("group_size"))
        return Scheme(_MODELOPT.get(algorithm, algorithm))

    def _method(self, method: str, settings: Mapping[str, Any]) -> Scheme:
        if method in ("awq", "gptq", "auto-round"):
            bits = settings.get("bits") or settings.get("w_bit") or 4
            return Scheme(f"{self._wide}_int{bits}", settings.get("group_size"))
        if method == "fp8":
            return _fp8_blocks(block) if (block := settings.get("weight_block_size")) else Scheme("fp8")
        return Scheme(
            {"mxfp4": "bf16_mxfp4", "fbgemm_fp8": "fp8_row"}.get(method, method or "such quantisation")
        )

    def _compressed(self, weights: Mapping[str, Any], inputs: Mapping[str, Any]) -> Scheme:
        """One of compressed-tensors' groups."""
        element, group = _element(weights), weights.get("group_size")
        if element == "fp4":
            return Scheme("bf16_nvfp4" if group == 16 else "bf16_mxfp4")
        if not inputs:
            return Scheme(
                f"{self._wide}_{element}", group or (None if weights.get("block_structure") else -1)
            )
        if _element(inputs) != element or group or element not in ("fp8", "int8"):
            return Scheme(f"{_element(inputs)} x {element}" + f" in groups of {group}" * bool(group))
        if element == "int8":
            return Scheme("int8_row")
        if block := weights.get("block_structure"):
            return _fp8_blocks(block)
        by_tensor = all(part.get("strategy") in (None, "tensor") for part in (weights, inputs))
        return Scheme("fp8" if by_tensor else "fp8_row")


def _element(part: Mapping[str, Any]) -> str:
    return f"{'fp' if part.get('type') == 'float' else 'int'}{part.get('num_bits', 8)}"


def _fp8_blocks(block: Any) -> Scheme:
    return Scheme("fp8_block" if block == [SCALE_BLOCK] * 2 else f"fp8 in blocks of {block}")


def _listed(settings: Mapping[str, Any], key: str) -> list[str]:
    names = settings.get(key) or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"the quantisation config's {key} must be a list of names")
    return names
