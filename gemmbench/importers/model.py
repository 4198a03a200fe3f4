"""A Hugging Face config.json: from its weights and their dtypes to the GEMMs of a step."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gemmbench.core.dtypes import DTYPES, canonical_dtype, cdiv
from gemmbench.core.errors import InputError
from gemmbench.core.groups import Groups
from gemmbench.core.problem import Problem
from gemmbench.importers.calls import Call, ImportedCalls
from gemmbench.importers.checkpoint import load_json, quantisation_settings
from gemmbench.importers.experts import BIASED, KEPT_APART, NOT_GATED, layer_share, share_notes
from gemmbench.importers.precision import as_served, backward_in, calls_for
from gemmbench.importers.quantisation import Quantisation
from gemmbench.importers.schemes import Scheme
from gemmbench.importers.serving import Layer, Parallelism, layers_of
from gemmbench.importers.source import Source
from gemmbench.importers.weights import MOST_LAYERS, Weight, size

_PLAIN = ("fp32", "tf32", "fp16", "bf16")
_TEXT_KEYS = ("text_config", "llm_config", "language_config")
_ACT_KEYS = ("hidden_activation", "hidden_act", "mlp_hidden_act", "activation_function", "activation")
_ALIKE = {"swiglu": ("silu", "swish", "swiglu"), "gelu": ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")}


def recognises(text: str) -> bool:
    return text.lstrip().startswith("{")


def read(
    source: Source,
    calls: ImportedCalls,
    tp: int = 1,
    ep: int = 1,
    dp: int | None = None,
    tokens: Sequence[int] = (1, 16, 128),
    logits: int | None = None,
    dtype: Sequence[str] = (),
    train: bool = False,
    fused: bool = False,
) -> None:
    top, notes = load_json(source), calls.notes
    text = next((top[key] for key in _TEXT_KEYS if isinstance(top.get(key), dict)), top)
    notes += [
        f"not modelled: the {part} encoder" for part in ("vision", "audio") if top.get(f"{part}_config")
    ]
    try:
        weights, top_k = _describe(top, text, notes)
        if not fused and any(weight.bias for weight in weights):
            notes.append("the biases were left out; --fused adds them")
        gpus = _parallelism(top_k > 0, tp, ep, dp, notes)
        config = {**top, **{key: value for key, value in text.items() if value is not None}}
        wide = _wide_dtypes(config, dtype, notes)
        arrange = partial(layers_of, gpus=gpus, notes=notes, pad=not train, join=fused or not train)
        if dtype:
            layers = arrange({w: None if w.stays_wide else Scheme(dtype[0]) for w in weights})
        else:
            settings = quantisation_settings(source.path, config, notes)
            quantisation = Quantisation(settings, config, wide[0], has_experts=top_k > 0)
            layers = _stored_layers(weights, quantisation, wide[0], arrange, notes)
        if any(layer.dtype not in (None, *wide) for layer in layers) or len(dtype) > len(wide):
            notes += [f"kept in {wide[0]}: {kept}" for kept in [_listing(layers, None)] if kept]
        notes += _activation_notes(config, layers) if fused else []
        choices = {layer: wide if layer.dtype is None else tuple(dtype) or (layer.dtype,) for layer in layers}
        whole: dict[Layer, list[Call]] = {}
        for up, down in _expert_pairs(layers, train, notes) if fused else ():
            if moe := _moe_calls(up, choices[up], tokens, top_k, gpus, notes):
                whole |= {up: moe, down: []}
        for layer, count in layers.items():
            if layer in whole:
                for call in whole[layer]:
                    calls.add(call, count)
                continue
            dtypes = choices[layer]
            for step in tokens:
                plain = _forward(layer, step, logits, top_k, gpus, notes)
                forward = [_in_dtype(plain, layer, name, dtypes, wide[0], fused, notes) for name in dtypes]
                calls.add(Call.of_alternatives(forward, layer.label, step), count)
                for ending, problem in _backward(plain, notes) if train else ():
                    backward = {name: backward_in(problem, name, wide[0], notes) for name in dtypes}
                    for call in calls_for(backward, layer.label + ending, step):
                        calls.add(call, count)
    except (InputError, TypeError, AttributeError) as error:
        raise InputError(f"{source.path}: {error}") from None


def _describe(top: Mapping[str, Any], text: Mapping[str, Any], notes: list[str]) -> tuple[list[Weight], int]:
    if not (text.get("model_type") or top.get("model_type")):
        raise InputError("model_type is missing, so this is not a model's config.json")
    if size(text, "num_hidden_layers", 1) > MOST_LAYERS:
        raise InputError(f"num_hidden_layers is above the limit of {MOST_LAYERS:,}")
    for key in ("hidden_size", "vocab_size"):  # transformers builds empty layers from a 0
        size(text, key, default=1)
    if text.get("use_mla") is False or text.get("qk_nope_head_dim") == text.get("qk_rope_head_dim") == 0:
        raise InputError(
            "transformers cannot build this model without latent attention (use_mla is false, or the "
            "qk head dims are 0); import a trace of it"
        )
    from gemmbench.importers import model_meta  # it loads torch and transformers

    return model_meta.describe(top, text, notes)


def _parallelism(has_experts: bool, tp: int, ep: int, dp: int | None, notes: list[str]) -> Parallelism:
    if not has_experts:
        if ep > 1 or (dp or 1) > 1:
            raise InputError(f"--{'ep' if ep > 1 else 'dp'} needs a model with experts")
        return Parallelism(tp)
    gpus = Parallelism(tp, ep, dp or max(1, ep // tp))
    notes.append("tokens go to experts by a seeded, uniform draw")
    if gpus.dp > 1:
        notes.append(f"attention is data-parallel: the experts get the tokens of {gpus.dp} copies of it")
    return gpus


def _wide_dtypes(config: Mapping[str, Any], chosen: Sequence[str], notes: list[str]) -> tuple[str, ...]:
    """The dtype of the layers that are not quantised; several only if `chosen` has nothing else."""
    if chosen and all(name in _PLAIN for name in chosen):
        return tuple(chosen)
    stored = canonical_dtype(str(config.get("dtype") or config.get("torch_dtype") or ""))
    if stored not in _PLAIN and not chosen:
        notes.append("the config names no known dtype, so bf16 is used; choose another with --dtype")
    return (stored if stored in _PLAIN else "bf16",)


def _stored_layers(
    weights: list[Weight],
    quantisation: Quantisation,
    wide: str,
    arrange: Callable[..., Counter[Layer]],
    notes: list[str],
) -> Counter[Layer]:
    """The layers in the checkpoint's own dtypes, or in `wide` where gemmbench lacks one."""
    schemes = {weight: quantisation.scheme(weight) for weight in weights}
    notes += quantisation.notes()
    stored = arrange(schemes)
    layers: Counter[Layer] = Counter()
    for layer, count in stored.items():
        if (name := layer.dtype) and name not in DTYPES:
            notes.append(
                f"gemmbench has no {name}, so these are measured in {wide}: {_listing(stored, name)}"
            )
            layer = layer._replace(scheme=Scheme(wide))
        layers[layer] += count
    return layers


def _listing(layers: Counter[Layer], dtype: str | None) -> str:
    """The labels of the layers in `dtype`, with a count where it is only some of them."""
    own, every = Counter[str](), Counter[str]()
    for layer, count in layers.items():
        every[layer.label] += count
        own[layer.label] += count * (layer.dtype == dtype)
    return ", ".join(name + f" ({n} of {every[name]})" * (n < every[name]) for name, n in own.items() if n)


def _activation_notes(config: Mapping[str, Any], layers: Counter[Layer]) -> list[str]:
    if not (found := [name for name in _ALIKE if any(layer.activation == name for layer in layers)]):
        return ["no layer was recognised as the first of an MLP, so no activation is fused"]
    own = next((str(config[key])[:40] for key in _ACT_KEYS if config.get(key)), None)
    return [
        f"the activation {own} is measured as {name}" for name in found if own not in (None, *_ALIKE[name])
    ]


def _expert_pairs(layers: Counter[Layer], train: bool, notes: list[str]) -> Iterator[tuple[Layer, Layer]]:
    """Each gate_up and down that together have the form of an MoE layer."""
    experts = {layer._replace(label=""): layer for layer in layers if layer.experts}
    gated = [up for up in experts.values() if up.activation == "swiglu"]
    notes += [KEPT_APART + NOT_GATED] * bool(experts and not gated)
    for up in gated:
        down = experts.get(up._replace(label="", n=up.k, k=up.n // 2, activation="none"))
        if train or up.bias:
            notes.append(KEPT_APART + ("op: moe has no backward pass" if train else BIASED))
        elif down and layers[down] == layers[up]:
            yield up, down
        else:
            notes.append(KEPT_APART + "op: moe has one dtype for gate_up and down")


def _moe_calls(
    up: Layer, dtypes: Sequence[str], tokens: Sequence[int], top_k: int, gpus: Parallelism, notes: list[str]
) -> list[Call]:
    """Empty unless every dtype has the layer: two GEMMs alone would have an unfair lead over it."""
    n, remarks = up.n // 2, share_notes(top_k, gpus.ep)
    blocks = {name: _scale_block(up, name, math.gcd(n, up.k), remarks, may_pad=False) for name in dtypes}
    share = partial(layer_share, experts=up.experts, top_k=top_k, gpus=gpus.ep)
    try:
        steps = {step: [share(step * gpus.dp, n, up.k, *pair) for pair in blocks.items()] for step in tokens}
    except InputError as reason:
        notes.append(f"{KEPT_APART}{reason}")
        return []
    notes += remarks
    return [Call.of_alternatives(problems, "experts", step) for step, problems in steps.items()]


def _forward(
    layer: Layer, tokens: int, logits: int | None, top_k: int, gpus: Parallelism, notes: list[str]
) -> Problem:
    """Only the shape."""
    rows, groups = min(tokens, logits or tokens) if layer.is_head else tokens, None
    if layer.experts:
        groups = Groups.routed(tokens * gpus.dp, layer.experts, top_k, gpus.ep)
        rows = sum(groups.rows)
        notes += ["the experts' groups are those of the busiest GPU"] * (gpus.ep > 1)
    try:
        return Problem(rows, layer.n, layer.k, batch=layer.batch, groups=groups)
    except InputError as error:
        raise InputError(f"{layer.label}: {error}") from None


def _in_dtype(
    plain: Problem, layer: Layer, dtype: str, dtypes: Sequence[str], wide: str, fused: bool, notes: list[str]
) -> Problem:
    """`dtype` is one of the alternatives `dtypes`, which must all have the same shape."""
    recipe, alone = DTYPES[dtype], len(dtypes) == 1
    out = wide if wide == "fp16" and alone and recipe.scaled and wide in recipe.outputs else ""
    fields: dict[str, Any] = {"dtype": dtype, "out_dtype": "fp32" if layer.to_fp32 and alone else out}
    fields |= as_served(dtype) | {"scale_block": _scale_block(layer, dtype, layer.k, notes, may_pad=True)}
    block = fields["scale_block"] or recipe.b_format.block[1]
    if alone and recipe.b_format.bits < 8 and block and layer.k % block:
        fields["k"] = cdiv(layer.k, block) * block
        notes.append(
            f"k of {layer.label} was padded from {layer.k} to {fields['k']}, to hold whole scale blocks"
        )
    if fused:
        fields |= {"bias": layer.bias, "activation": layer.activation}
    try:
        return replace(plain, **fields)
    except InputError as error:
        raise InputError(f"{layer.label}: {error}") from None


def _scale_block(layer: Layer, dtype: str, depth: int, notes: list[str], may_pad: bool) -> int:
    """The checkpoint's own, or else the largest that divides `depth`. 0 if the dtype leaves no choice."""
    weights, group = DTYPES[dtype].b_format, layer.scheme and layer.scheme.group
    fitting = [size for size in weights.scale_blocks if depth % size == 0]
    usual = max(fitting, default=min(weights.scale_blocks, default=0))
    chosen = group if group and group in (weights.scale_blocks if may_pad else fitting) else usual
    if group and group != (block := chosen or weights.block[1]):
        notes.append(
            f"a scale covers {'all' if group == -1 else group} of K in the checkpoint, but {block} in {dtype}"
        )
    return chosen


def _backward(forward: Problem, notes: list[str]) -> Iterator[tuple[str, Problem]]:
    """For y = x W': dx = dy W, and dW = dy' x."""
    m, n, k, batch = forward.m, forward.n, forward.k, forward.batch
    yield "_dgrad", Problem(m, k, n, layout="nn", batch=batch, groups=forward.groups)
    if forward.groups:
        notes.append("the experts' wgrad is a batch over the experts in use, each with their mean row count")
        batch = sum(map(bool, forward.groups.rows))
        m = cdiv(m, batch)
    yield "_wgrad", Problem(n, k, m, layout="tn", batch=batch)
