"""A model as a list of its weight matrices, before they are split among GPUs or fused."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gemmbench.core.errors import InputError
from gemmbench.core.fields import MAX_SIZE

MOST_LAYERS = 10_000
EXPERT_COUNT = re.compile(r"(moe_)?(n|num)_((routed|local)_)?experts")
SHARED_COUNT = re.compile(r"(moe_)?(n|num)_shared_experts")
EXPERTS_PER_TOKEN = re.compile(
    r"(num_)?experts_per_tok(en)?|top_k_experts|moe_(top_?)?k|num_selected_experts"
)

_DRAFT_LAYERS = re.compile(r"nextn|mtp")
_SHAPING = re.compile(r"expert|moe|dense|latent|gate$|_(size|dim|heads|rank|layers)$")
_NOT_SHAPING = re.compile(
    r"window|chunk|rope|rotary|scal|norm|loss|bias|dtype|_act|conv|image|patch|embedding|time_step|ep_size|(expert|topk)_group"
)


@dataclass(frozen=True)
class Weight:
    path: str
    """As transformers names it: `model.layers.3.self_attn.q_proj`."""
    n: int
    k: int
    experts: int = 0
    batch: int = 1
    heads: int = 0
    """Tensor parallelism cuts only between heads."""
    plan: str = ""
    """Its entry in the model's own tensor-parallel plan."""
    bias: bool = False
    part: str = ""
    """Which projection it is, where the checkpoint stores several as one."""

    @property
    def name(self) -> str:
        return self.part or self.path.rpartition(".")[2]

    @property
    def parent(self) -> str:
        return self.path.rpartition(".")[0]

    @property
    def is_head(self) -> bool:
        return self.name in ("lm_head", "score", "classifier")

    @property
    def is_router(self) -> bool:
        return "router" in self.path.split(".") or (self.name == "gate" and "attn" not in self.parent)

    @property
    def is_compressor(self) -> bool:
        """DeepSeek-V4's. vLLM runs the two as one GEMM, unquantised and to fp32, on every GPU."""
        return ".compressor." in self.path and self.name in ("kv_proj", "gate_proj")

    @property
    def stays_wide(self) -> bool:
        """Whether servers leave it unquantised, unless a checkpoint names it."""
        small = self.name in ("shared_expert_gate", "weights_proj")
        return self.is_head or self.is_router or self.is_compressor or small


@dataclass
class Model:
    weights: list[Weight]
    experts_per_token: int = 0
    notes: list[str] = field(default_factory=list)


def size(config: Mapping[str, Any], key: str, default: int | None = None, least: int = 1) -> int:
    value = config.get(key)
    if value is None:
        if default is None:
            raise InputError(f"{key} is missing")
        return default
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value[:20])
    if type(value) not in (int, float) or not least <= value <= MAX_SIZE or value % 1:
        raise InputError(f"{key} must be a whole number from {least}, not {value!r}")
    return int(value)


def key_like(config: Mapping[str, Any], spellings: re.Pattern[str]) -> str | None:
    return next((key for key, value in config.items() if value and spellings.fullmatch(key)), None)


def unread_keys(config: Mapping[str, Any], is_read: Callable[[str], bool]) -> list[str]:
    """Notes on the keys that look as if they shape a layer, and that nothing has read."""
    keys = [key for key, value in config.items() if value]
    notes = ["not modelled: the multi-token prediction layers"] * any(map(_DRAFT_LAYERS.search, keys))
    others = (_NOT_SHAPING.search, _DRAFT_LAYERS.search, EXPERTS_PER_TOKEN.fullmatch, is_read)
    if unread := [key for key in keys if _SHAPING.search(key) and not any(test(key) for test in others)]:
        notes.append(f"these keys were not read, and may change the layers: {', '.join(unread)}")
    return notes


def is_served(key: str, config: Mapping[str, Any]) -> bool:
    """Whether `as_served` reads it."""
    if key == "moe_layer_freq":
        return config[key] == 1 or (isinstance(config[key], int) and "kv_lora_rank" in config)
    return key == "attn_output_gate"


def as_served(weights: list[Weight], config: Mapping[str, Any]) -> list[Weight]:
    """Apply the two keys that vLLM reads, and whose usual values transformers takes for granted."""
    if config.get("attn_output_gate") is False:
        outputs = {weight.parent: weight.k for weight in weights if weight.name == "o_proj"}
        weights = [
            replace(w, n=w.n // 2) if w.name == "q_proj" and w.n == 2 * outputs.get(w.parent, 0) else w
            for w in weights
        ]
    has_period = config.get("moe_layer_freq") and is_served("moe_layer_freq", config)
    period = size(config, "moe_layer_freq") if has_period else 1
    for router in [weight for weight in weights if weight.is_router and period > 1]:
        if int(re.findall(r"\d+", router.path)[0]) % period:
            mlp, hidden, width = router.parent, router.k, size(config, "intermediate_size")
            weights = [weight for weight in weights if not weight.path.startswith(f"{mlp}.")]
            weights += [Weight(f"{mlp}.{name}_proj", width, hidden) for name in ("gate", "up")]
            weights.append(Weight(f"{mlp}.down_proj", hidden, width))
    return weights
