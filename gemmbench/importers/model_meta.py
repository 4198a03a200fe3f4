"""The weights of the model that transformers builds, and what they leave out or assume."""

import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from gemmbench.core.errors import InputError
from gemmbench.importers.model_build import build, explained, respelt_counts
from gemmbench.importers.weights import EXPERT_COUNT, EXPERTS_PER_TOKEN, SHARED_COUNT, Weight, key_like, size

_COUNTS = ("num_hidden_layers", "num_attention_heads", "num_key_value_heads")
_WIDTHS = ("hidden_size", "intermediate_size", "moe_intermediate_size", "vocab_size", "q_lora_rank")
_NO_GEMM = re.compile(r"bias|embed|conv|norm|A_log")
_OTHER_TOWER = re.compile(r"vision|visual|image|audio|\bmtp\b")
_LISTED_EXPERT = re.compile(r"(?<=\.experts)\.(expert_)?\d+(?=\.)")
_DRAFT_LAYERS = re.compile(r"nextn|mtp")
_SHAPING = re.compile(r"expert|moe|dense|latent|gate$|_(size|dim|heads|rank|layers)$")
_NOT_SHAPING = re.compile(
    r"window|chunk|rope|rotary|scal|norm|loss|bias|dtype|_act|conv|image|patch|embedding|time_step|ep_size|(expert|topk)_group"
)


def describe(top: Mapping[str, Any], text: Mapping[str, Any], notes: list[str]) -> tuple[list[Weight], int]:
    """The weights, and the experts for each token. `text` is the language model's part of the file `top`."""
    names = top.get("architectures") or [""]
    architecture = str(names[0] if isinstance(names, list) else names)
    module, text = build(top, text, architecture, notes)
    config = module.config
    with explained(top, text):
        weights = _weights(module, config)
    is_trunk = module.base_model is module and not architecture.endswith(("Model", "Classification"))
    if is_trunk and not any(weight.is_head for weight in weights):  # of a model that generates text
        weights.append(Weight("lm_head", config.vocab_size, config.hidden_size))
    notes += _left_out(module, weights) + _unread_keys(module, text) + _assumptions(config, text, weights)
    return _as_served(weights, text), _experts_per_token(text, config.to_dict(), weights)


def _text_modules(model: Any) -> dict[str, Any]:
    modules = model.named_modules(remove_duplicate=False)
    return {path: module for path, module in modules if not _OTHER_TOWER.search(path)}


def _weights(model: Any, config: Any) -> list[Weight]:
    plan, weights = config.base_model_tp_plan or {}, []
    listed: dict[str, Weight] = {}
    modules = _text_modules(model)
    for full_path, module in modules.items():
        path = re.sub(r"(?<=[a-z])\.linear$", "", full_path)  # its wrapper has the telling name
        for weight in _own_weights("lm_head" if module is model.get_output_embeddings() else path, module):
            if (stacked := _LISTED_EXPERT.sub("", path)) != path:
                before = listed[stacked].experts if stacked in listed else 0
                listed[stacked] = replace(weight, path=stacked, experts=before + 1)
                continue
            in_plan = re.sub(r"\.\d+\.", ".*.", path.removeprefix(f"{model.base_model_prefix}."))
            weight = replace(weight, plan=str(plan.get(in_plan, "")))
            weights += _with_heads(weight, modules[weight.parent])
    return [*weights, *listed.values()]


def _own_weights(path: str, module: Any) -> Iterator[Weight]:
    own = {name: tuple(value.shape) for name, value in module.named_parameters(recurse=False)}
    bias = any(name.endswith("bias") and "correction" not in name for name in own)
    if isinstance(module, Conv1D):
        yield Weight(path, own["weight"][1], own["weight"][0], bias=bias)
    elif len(own.get("weight", ())) == 2 and (
        isinstance(module, torch.nn.Linear) or re.search("Router|Gat(e|ing)$", type(module).__name__)
    ):
        n, k = own["weight"]
        batch = getattr(module, "n_groups", 1) if "Linear" in type(module).__name__ else 1
        yield from [Weight(path, n // batch, k, batch=batch, bias=bias)] * bool(n and k)
    elif len(down := own.get("down_proj", ())) == 3:
        stacks = {name: shape for name, shape in own.items() if len(shape) == 3}
        up = next(shape for name, shape in stacks.items() if name != "down_proj")
        transposed = getattr(module, "is_transposed", up[2] != down[1])
        for name, (experts, *sides) in stacks.items():
            n, k = sides[::-1] if transposed else sides
            if "shared" not in path:
                yield Weight(f"{path}.{name}", n, k, experts=experts, bias=bias)
            elif name == "down_proj":  # every token meets all shared experts, so they make one wide one
                yield Weight(f"{path}.{name}", n, k * experts, bias=bias)
            else:
                yield Weight(f"{path}.{name}", n * experts, k, bias=bias)


def _with_heads(weight: Weight, parent: Any) -> list[Weight]:
    width = getattr(parent, "qk_head_dim", None) or getattr(parent, "head_dim", None)
    if weight.name.startswith("in_proj"):  # linear attention and Mamba
        return [replace(weight, heads=getattr(parent, "num_k_heads", None) or getattr(parent, "n_groups", 0))]
    if not width:
        return [weight]
    if weight.name == "qkv_proj" and (ratio := getattr(parent, "num_key_value_groups", None)):
        kv_heads = weight.n // width // (ratio + 2)
        parts = {"q_proj": ratio * kv_heads, "k_proj": kv_heads, "v_proj": kv_heads}
        if sum(parts.values()) * width == weight.n:
            return [replace(weight, part=part, n=heads * width, heads=heads) for part, heads in parts.items()]
    if weight.name in ("k_proj", "v_proj"):
        keys = getattr(getattr(parent, "k_proj", None), "out_features", weight.n)
        return [replace(weight, heads=keys // width)]
    if weight.name in ("q_proj", "q_b_proj"):
        # Gated attention doubles the queries' width, so the output's says how many heads there are.
        output = getattr(getattr(parent, "o_proj", None), "in_features", weight.n)
        return [replace(weight, heads=(output if weight.n == 2 * output else weight.n) // width)]
    return [weight]


def _left_out(model: Any, weights: list[Weight]) -> list[str]:
    covered, others = {weight.path for weight in weights}, dict[str, int]()
    for path, module in _text_modules(model).items():
        if isinstance(module, torch.nn.Embedding | torch.nn.Linear) or path in covered:
            continue
        for name, value in module.named_parameters(path, recurse=False):
            if value.ndim > 1 and name not in covered and not _NO_GEMM.search(name):
                short = re.sub(r"^.*?\.\d+\.", "", name)
                others[short] = others.get(short, 0) + value.numel()
    if not others:
        return []
    found = sum(weight.n * weight.k * weight.batch * (weight.experts or 1) for weight in weights)
    share = sum(others.values()) / (found + sum(others.values()))
    what = f"{', '.join(others)}, with {share:.2%} of the weights"
    if share > 0.05:
        raise InputError(f"cannot tell how the model multiplies by {what}; import a trace of it")
    return [f"not modelled: {what}"]


def _unread_keys(model: Any, text: Mapping[str, Any]) -> list[str]:
    """Notes on the keys that look as if they shape a layer, and that nothing has read."""
    code = "".join(inspect.getsource(sys.modules[type(part).__module__]) for part in (model.config, model))
    read = {*re.findall(r"\w+", code), *respelt_counts(model.config, text)}
    keys = [key for key, value in text.items() if value]
    notes = ["not modelled: the multi-token prediction layers"] * any(map(_DRAFT_LAYERS.search, keys))
    others = (_NOT_SHAPING.search, _DRAFT_LAYERS.search, EXPERTS_PER_TOKEN.fullmatch)
    shaping = [key for key in keys if _SHAPING.search(key) and not any(test(key) for test in others)]
    if unread := [key for key in shaping if key not in read and not _is_served(key, text)]:
        notes.append(f"these keys were not read, and may change the layers: {', '.join(unread)}")
    return notes


def _assumptions(config: Any, text: Mapping[str, Any], weights: list[Weight]) -> list[str]:
    values, notes = config.to_dict(), []
    # A width that no weight has is not in use, and a class's default is None where it derives a size.
    widths = [width for weight in weights for width in (weight.n, weight.n / 2, weight.k)]
    keys = [*_COUNTS, *(key for key in _WIDTHS if values.get(key) in widths)]
    keys += ["head_dim"] * ("kv_lora_rank" not in values)
    keys += [key for key in values if key not in keys and re.search(r"_(head_dim|heads|lora_rank)$", key)]
    if any(weight.experts for weight in weights):
        keys += [key for key in values if EXPERT_COUNT.fullmatch(key) or SHARED_COUNT.fullmatch(key)]
    given = {*text, *respelt_counts(config, text).values()}
    unset = [key for key in keys if key not in given and values.get(key)]
    defaults = [f"{key} {values[key]}" for key in unset if values[key] == getattr(type(config), key, None)]
    if defaults:
        notes.append(f"not in the config, so transformers' defaults are used: {', '.join(defaults)}")
    built = {found[0] for weight in weights if (found := re.findall(r"\.(\d+)\.", weight.path))}
    if len(built) < (depth := values.get("num_hidden_layers") or 0):
        notes.append(f"{depth} layers have {len(built)} sets of weights, and each set is counted once")
    return notes


def _experts_per_token(text: Mapping[str, Any], values: Mapping[str, Any], weights: list[Weight]) -> int:
    if not any(weight.experts for weight in weights):
        return 0
    for config in (text, values):
        if key := key_like(config, EXPERTS_PER_TOKEN):
            return size(config, key)
    raise InputError("the number of experts for each token is missing; give it as num_experts_per_tok")


def _is_served(key: str, config: Mapping[str, Any]) -> bool:
    """Whether `_as_served` reads it."""
    if key == "moe_layer_freq":
        return config[key] == 1 or (isinstance(config[key], int) and "kv_lora_rank" in config)
    return key == "attn_output_gate"


def _as_served(weights: list[Weight], config: Mapping[str, Any]) -> list[Weight]:
    """Apply the two keys that vLLM reads, and whose usual values transformers takes for granted."""
    if config.get("attn_output_gate") is False:
        outputs = {weight.parent: weight.k for weight in weights if weight.name == "o_proj"}
        weights = [
            replace(w, n=w.n // 2) if w.name == "q_proj" and w.n == 2 * outputs.get(w.parent, 0) else w
            for w in weights
        ]
    has_period = config.get("moe_layer_freq") and _is_served("moe_layer_freq", config)
    period = size(config, "moe_layer_freq") if has_period else 1
    for router in [weight for weight in weights if weight.is_router and period > 1]:
        if int(re.findall(r"\d+", router.path)[0]) % period:
            mlp, hidden, width = router.parent, router.k, size(config, "intermediate_size")
            weights = [weight for weight in weights if not weight.path.startswith(f"{mlp}.")]
            weights += [Weight(f"{mlp}.{name}_proj", width, hidden) for name in ("gate", "up")]
            weights.append(Weight(f"{mlp}.down_proj", hidden, width))
    return weights
