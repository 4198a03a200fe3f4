"""A model as a list of its weight matrices, before they are split among GPUs or fused."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gemmbench.core.errors import InputError
from gemmbench.core.fields import MAX_SIZE

MOST_LAYERS = 10_000
EXPERT_COUNT = re.compile(r"(moe_)?(n|num)_((routed|local)_)?experts")
SHARED_COUNT = re.compile(r"(moe_)?(n|num)_shared_experts")
EXPERTS_PER_TOKEN = re.compile(
    r"(num_)?experts_per_tok(en)?|top_k_experts|moe_(top_?)?k|num_selected_experts"
)

# The layers that vLLM runs as one GEMM, under its name for them.
_FUSED = {
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "gate_up_proj": ("gate_proj", "up_proj", "w1", "w3"),
    "fused_qkv_a_proj": ("q_a_proj", "kv_a_proj_with_mqa", "kv_proj"),
    "in_proj_qkvz": ("in_proj_qkv", "in_proj_z"),
    "in_proj_ba": ("in_proj_b", "in_proj_a"),
}
FUSED_AS = {name: fused for fused, names in _FUSED.items() for name in names}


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
