"""What a server makes of a model's weights: one GPU's share of each, with neighbours fused."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gemmbench.core.dtypes import cdiv
from gemmbench.core.errors import InputError
from gemmbench.importers.schemes import Scheme
from gemmbench.importers.weights import FUSED_AS, Weight

VOCABULARY_MULTIPLE = 64
"""vLLM and SGLang pad to it."""

_FIRST_OF_AN_MLP = re.compile(r"(gate_up|gate|up)_proj|w[13]|fc1|c_fc|fc_in|dense_h_to_4h|input_linear")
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


def layers_of(
    schemes: Mapping[Weight, Scheme | None], gpus: Parallelism, notes: list[str], pad: bool, join: bool
) -> Counter[Layer]:
    """How often a step calls each layer, for weights and how they are quantised.

    Without `pad` and `join`, the layers stay as the model itself has them.
    """
    parts: dict[tuple[str, str, int, Scheme | None], list[Weight]] = {}
    for weight, scheme in schemes.items():
        share = _share(weight, gpus, pad, notes)
        name = "kv_gate" if weight.is_compressor else FUSED_AS.get(weight.name, weight.name)
        name = name if join else weight.path.rpartition(".")[2]
        if pad and scheme and weight.experts:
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
        epilogue = weight.bias, _activation_after(weight, modules[parent]), weight.is_compressor
        layer = Layer(label, weight.n, k, scheme, weight.experts, weight.batch, weight.is_head, *epilogue)
        layers[layer] += 1
    whole = [_label(weight, weight.name) for weight in schemes if gpus.tp > 1 and _side(weight) is None]
    if whole:
        notes.append(f"no rule splits these, so each GPU has them whole: {', '.join(dict.fromkeys(whole))}")
    if pad and any(layer.label == "kv_b" for layer in layers):
        notes.append("kv_b is modelled as a plain GEMM; servers fold it into attention when decoding")
    return layers


def _label(weight: Weight, name: str) -> str:
    if weight.is_router:
        return "router"
    prefix = next((f"{word}_" for word in _PREFIXES if f".{word}" in weight.parent), "")
    short = re.sub(r"^fused_(?=qkv_a)|_proj(_with_mqa)?", "", name)
    return prefix + (name if name in ("c_proj", "in_proj", "out_proj") else short)


def _activation_after(layer: Weight, module: Sequence[Weight]) -> str:
    """An MLP is gated if its second layer takes half as many columns as its first gives."""
    if [weight for weight in module if _FIRST_OF_AN_MLP.fullmatch(weight.name)] != [layer]:
        return "none"  # it is no first layer, or its gate is a GEMM of its own, in another dtype
    depths = {weight.k for weight in module if weight is not layer and weight.n == layer.k}
    return "swiglu" if layer.n / 2 in depths else "gelu" if layer.n in depths else "none"


def _side(weight: Weight) -> str | None:
    """What tensor parallelism splits: n, k, batch or nothing. None if that is not known."""
    if weight.name == "lm_head":
        return "n"
    is_small = weight.is_head or weight.is_router or _ON_EVERY_GPU.fullmatch(weight.name)
    if is_small or ".compressor." in weight.path:
        return ""
    if weight.batch > 1:
        return "batch"
    if not _SIDE_BRANCH.search(weight.path):
        if _SPLIT_N.fullmatch(weight.name):
            return "n"
        if _SPLIT_K.fullmatch(weight.name):
            return "k"
    return "n" if "colwise" in weight.plan else "k" if "rowwise" in weight.plan else None


def _share(weight: Weight, gpus: Parallelism, pad: bool, notes: list[str]) -> Weight:
    if weight.name == "lm_head":
        padded = cdiv(weight.n, VOCABULARY_MULTIPLE) * VOCABULARY_MULTIPLE if pad else weight.n
        n = cdiv(padded, gpus.tp)
        if n * gpus.tp != weight.n:
            why = "as servers do" if pad else "for the GPUs to share it"
            notes.append(f"the vocabulary of {weight.n} was padded to {n * gpus.tp}, {why}")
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
