"""What a server makes of a model's weights: one GPU's share of each, with neighbours fused."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from gemmbench.core.dtypes import cdiv
from gemmbench.core.errors import InputError
from gemmbench.importers.fusing import activation_after
from gemmbench.importers.schemes import Scheme
from gemmbench.importers.weights import Weight

VOCABULARY_MULTIPLE = 64
"""vLLM and SGLang pad to it."""

_FUSED = {
    "qkv": ("q_proj", "k_proj", "v_proj"),
    "gate_up": ("gate_proj", "up_proj", "w1", "w3"),
    "qkv_a": ("q_a_proj", "kv_a_proj_with_mqa", "kv_proj"),
    "in_qkvz": ("in_proj_qkv", "in_proj_z"),
    "in_ba": ("in_proj_b", "in_proj_a"),
}
_FUSED_AS = {name: fused for fused, names in _FUSED.items() for name in names}
# transformers' plans leave some of these out, or gather where a server keeps the heads apart.
_SPLIT_N = re.compile(r"(q|k|v|qkv|q_b|kv_b|gate|up|gate_up)_proj|in_proj\w*|w[13]")
_SPLIT_K = re.compile(r"(o|o_b|out|down)_proj|w2")
_ON_EVERY_GPU = re.compile(r"q_a_proj|kv_a_proj_with_mqa|kv_proj|\w+_latent_proj|shared_expert_gate")
_SIDE_BRANCH = re.compile(r"\.(indexer|compressor)\b")
_PREFIXES = ("indexer", "compressor", "linear_attn", "shared", "experts")


@dataclass(frozen=True)
class Parallelism:
    """There are tp * dp GPUs. Each of the dp copies of the other layers has its own tokens."""

    tp: int = 1
    ep: int = 1
    dp: int = 1

    def __post_init__(self) -> None:
        if self.tp * self.dp % self.ep:
            raise InputError(
                f"--ep {self.ep} must divide the {self.tp * self.dp} GPUs, which are --tp times --dp"
            )

    @property
    def expert_tp(self) -> int:
        """GPUs that expert parallelism does not use up split each expert."""
        return self.tp * self.dp // self.ep


class Layer(NamedTuple):
    label: str
    n: int
    k: int
    scheme: Scheme | None
    """None if it is not quantised."""
    experts: int
    """On all GPUs together."""
    batch: int
    is_head: bool
    bias: bool
    activation: str
    to_fp32: bool

    @property
    def dtype(self) -> str | None:
        return self.scheme and self.scheme.dtype


def layers_of(schemes: Mapping[Weight, Scheme | None], gpus: Parallelism, notes: list[str]) -> Counter[Layer]:
    """How often a step calls each layer, for weights and how they are quantised."""
    parts: dict[tuple[str, str, int, Scheme | None], list[Weight]] = {}
    for weight, scheme in schemes.items():
        share = _share(weight, gpus, notes)
        name = "kv_gate" if weight.is_compressor else _FUSED_AS.get(weight.name, weight.name)
        if scheme and weight.experts:
            share = _padded_expert(share, *scheme.expert_multiples, notes)
        key = (weight.parent, name, share.k, scheme)
        parts.setdefault(key, []).append(share)
    fused = {
        key: replace(found[0], n=sum(part.n for part in found), bias=any(part.bias for part in found))
        for key, found in parts.items()
    }
    modules: dict[str, list[Weight]] = {}
    for weight in fused.values():
        modules.setdefault(weight.parent, []).append(weight)
    layers: Counter[Layer] = Counter()
    for key, weight in fused.items():
        parent, name, k, scheme = key
        label = _label(weight, name if parts[key][1:] else weight.name)
        neighbours = [w for w in modules[parent] if w is not weight]
        epilogue = weight.bias, activation_after(weight, neighbours), weight.is_compressor
        layers[
            Layer(label, weight.n, k, scheme, weight.experts, weight.batch, weight.is_head, *epilogue)
        ] += 1
    if gpus.tp > 1 and (
        whole := [_label(weight, weight.name) for weight in schemes if _side(weight) is None]
    ):
        notes.append(f"no rule splits these, so each GPU has them whole: {', '.join(dict.fromkeys(whole))}")
    if any(layer.label == "kv_b" for layer in layers):
        notes.append("kv_b is modelled as a plain GEMM; servers fold it into attention when decoding")
    return layers


def _label(weight: Weight, name: str) -> str:
    if weight.is_router:
        return "router"
    prefix = next((f"{word}_" for word in _PREFIXES if f".{word}" in weight.parent), "")
    return prefix + (
        name if name in ("c_proj", "in_proj", "out_proj") else re.sub(r"_proj(_with_mqa)?", "", name)
    )


def _side(weight: Weight) -> str | None:
    """What tensor parallelism splits: n, k, batch or nothing. None if that is not known."""
    if weight.name == "lm_head":
        return "n"
    if (
        weight.is_head
        or weight.is_router
        or ".compressor." in weight.path
        or _ON_EVERY_GPU.fullmatch(weight.name)
    ):
        return ""
    if weight.batch > 1:
        return "batch"
    if not _SIDE_BRANCH.search(weight.path):
        if _SPLIT_N.fullmatch(weight.name):
            return "n"
        if _SPLIT_K.fullmatch(weight.name):
            return "k"
    return "n" if "colwise" in weight.plan else "k" if "rowwise" in weight.plan else None


def _share(weight: Weight, gpus: Parallelism, notes: list[str]) -> Weight:
    if weight.name == "lm_head":
        padded = cdiv(weight.n, VOCABULARY_MULTIPLE) * VOCABULARY_MULTIPLE
        n = cdiv(padded, gpus.tp)
        if n * gpus.tp != weight.n:
            notes.append(f"the vocabulary of {weight.n} was padded to {n * gpus.tp}, as servers do")
        return replace(weight, n=n)
    if weight.experts:
        _divide("the number of experts", weight.experts, gpus.ep, "--ep")
    ways = gpus.expert_tp if weight.experts else gpus.tp
    if ways == 1 or not (side := _side(weight)):
        return weight
    is_kv = weight.name in ("k_proj", "v_proj")
    if is_kv and 0 < weight.heads < ways and ways % weight.heads == 0:
        notes.append(
            f"each of the {weight.heads} key-value heads is replicated on {ways // weight.heads} GPUs"
        )
        ways = weight.heads
    heads = "num_key_value_heads" if is_kv else "num_attention_heads"
    _divide(heads if weight.name[0] in "qkv" else f"the heads of {weight.name}", weight.heads, ways)
    part = _divide(f"the width of {_label(weight, weight.name)}", getattr(weight, side), ways)
    return replace(weight, **{side: part})  # type: ignore[arg-type]


def _padded_expert(weight: Weight, width: int, hidden: int, notes: list[str]) -> Weight:
    """`width` and `hidden` are what those sizes must be multiples of."""
    is_down = _SPLIT_K.fullmatch(weight.name)
    n, k = (hidden, width) if is_down else (width * (1 + (weight.name == "gate_up_proj")), hidden)
    padded = replace(weight, n=cdiv(weight.n, n) * n, k=cdiv(weight.k, k) * k)
    if is_down and padded != weight:
        notes.append(
            f"the experts were padded from {weight.n} by {weight.k} to {padded.n} by {padded.k}, as vLLM does"
        )
    return padded


def _divide(what: str, size: int, ways: int, flag: str = "--tp") -> int:
    if size % ways:
        raise InputError(f"{flag} gives {ways} parts, which does not divide {what} ({size})")
    return size // ways
