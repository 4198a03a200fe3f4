"""The weights of the commonest architectures, for an install without transformers."""

from collections.abc import Iterator, Mapping
from typing import Any

from gemmbench.errors import InputError
from gemmbench.importers.weights import EXPERT_COUNT, SHARED_COUNT, Model, Weight, key_like, size, unread_keys

_DENSE = ("llama", "mistral", "ministral", "qwen2", "qwen3", "phi3", "olmo2", "granite")
_GEMMA = ("gemma", "gemma2", "gemma3_text")
_GATED_ATTENTION = ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text")
_LATENT = ("deepseek_v2", "deepseek_v3", "deepseek_v32", "kimi_k2")
_ROUTED = ("mixtral", "qwen2_moe", "qwen3_moe", "qwen3_next", "qwen3_5_moe_text")
MODEL_TYPES = frozenset((*_DENSE, *_GEMMA, *_GATED_ATTENTION, *_LATENT, *_ROUTED))
"""Configs of other types use the same keys for other things."""

INSTALL = "pip install 'transformers>=5.17'"


def describe(config: Mapping[str, Any], architecture: str) -> Model:
    return _Reader(config).model(architecture)


class _Reader:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config, self._type = config, config["model_type"]
        # The latter two only restate what other keys say.
        self._read = {"attn_output_gate", "mlp_only_layers", "num_key_value_heads", "intermediate_size"}
        self._hidden, self._depth = self._size("hidden_size"), self._size("num_hidden_layers")
        experts = key_like(config, EXPERT_COUNT)
        if not experts and (self._type in _ROUTED or config.get("num_experts_per_tok")):
            raise InputError("the number of experts is missing; give it as num_experts")
        self._experts = self._size(experts) if experts else 0

    def _size(self, key: str, default: int | None = None, least: int = 1) -> int:
        self._read.add(key)
        return size(self._config, key, default, least)

    def model(self, architecture: str) -> Model:
        kinds, weights = self._layer_types(), list[Weight]()
        attention = self._latent_attention if self._type in _LATENT else self._attention
        others = [str(kind) for kind in kinds if kind not in ("full_attention", "sliding_attention")]
        for index, kind in enumerate(kinds):
            if str(kind) not in others:
                weights += attention(f"model.layers.{index}.self_attn")
            weights += self._feed_forward(f"model.layers.{index}.mlp", index)
        if architecture.endswith("Classification"):
            labels = len(self._config.get("id2label") or ()) or self._size("num_labels", 2)
            weights.append(Weight("score", labels, self._hidden))
        else:
            weights.append(Weight("lm_head", self._size("vocab_size"), self._hidden))
        absent = [f"the projections of {others.count(kind)} {kind} layers" for kind in dict.fromkeys(others)]
        absent += ["the sparse-attention indexer"] * bool(self._config.get("index_n_heads"))
        notes = [f"not modelled without transformers: {what}; {INSTALL}" for what in absent]
        notes += unread_keys(
            self._config, lambda key: key in self._read or key.startswith(("linear", "index"))
        )
        return Model(weights, self._size("num_experts_per_tok") if self._experts else 0, notes)

    def _layer_types(self) -> list[Any]:
        kinds = self._config.get("layer_types")
        if kinds is None:
            period = self._size("full_attention_interval", 4) if self._type in _GATED_ATTENTION else 1
            kinds = ["linear_attention" if (i + 1) % period else "full_attention" for i in range(self._depth)]
        if not isinstance(kinds, list) or len(kinds) != self._depth:
            raise InputError(f"layer_types must list {self._depth} layers")
        return kinds

    def _attention(self, path: str) -> Iterator[Weight]:
        heads = self._size("num_attention_heads")
        # Only some families derive these where a config leaves them out; others have their own defaults.
        derives = not self._type.startswith(("gemma", "qwen3")) or self._type == "qwen3_moe"
        width = self._size("head_dim", self._hidden // heads if derives else None)
        kv_heads = self._size(
            "num_key_value_heads", heads if self._type in ("llama", "phi3", "olmo2", "granite") else None
        )
        gated = self._type in _GATED_ATTENTION and bool(self._config.get("attn_output_gate", True))
        everywhere = bool(self._config.get("attention_bias"))
        bias = everywhere or bool(self._config.get("qkv_bias", self._type in ("qwen2", "qwen2_moe")))
        yield Weight(f"{path}.q_proj", heads * width * (1 + gated), self._hidden, heads=heads, bias=bias)
        yield Weight(f"{path}.k_proj", kv_heads * width, self._hidden, heads=kv_heads)
        yield Weight(f"{path}.v_proj", kv_heads * width, self._hidden, heads=kv_heads)
        yield Weight(f"{path}.o_proj", self._hidden, heads * width, bias=everywhere)

    def _latent_attention(self, path: str) -> Iterator[Weight]:
        heads = self._size("num_attention_heads")
        plain, rotary, value = (self._size(f"{name}_head_dim") for name in ("qk_nope", "qk_rope", "v"))
        q_rank, kv_rank = self._size("q_lora_rank", 0), self._size("kv_lora_rank")
        if q_rank:
            yield Weight(f"{path}.q_a_proj", q_rank, self._hidden)
        query = "q_b_proj" if q_rank else "q_proj"
        yield Weight(f"{path}.{query}", heads * (plain + rotary), q_rank or self._hidden, heads=heads)
        yield Weight(f"{path}.kv_a_proj_with_mqa", kv_rank + rotary, self._hidden)
        yield Weight(f"{path}.kv_b_proj", heads * (plain + value), kv_rank)
        yield Weight(f"{path}.o_proj", self._hidden, heads * value)

    def _gated(self, path: str, width: int, experts: int = 0) -> Iterator[Weight]:
        bias = bool(self._config.get("mlp_bias")) and not experts
        yield Weight(f"{path}.gate_proj", width, self._hidden, experts, bias=bias)
        yield Weight(f"{path}.up_proj", width, self._hidden, experts, bias=bias)
        yield Weight(f"{path}.down_proj", self._hidden, width, experts, bias=bias)

    def _is_routed(self, index: int) -> bool:
        if self._type in _LATENT:
            first, period = self._size("first_k_dense_replace", least=0), self._size("moe_layer_freq", 1)
            return index >= first and index % period == 0
        period, dense = self._size("decoder_sparse_step", 1), self._config.get("mlp_only_layers") or []
        return (index + 1) % period == 0 and index not in dense

    def _feed_forward(self, path: str, index: int) -> Iterator[Weight]:
        if not (self._experts and self._is_routed(index)):
            yield from self._gated(path, self._size("intermediate_size"))
            return
        width = self._size("intermediate_size" if self._type == "mixtral" else "moe_intermediate_size")
        yield Weight(f"{path}.gate", self._experts, self._hidden)
        yield from self._gated(f"{path}.experts", width, self._experts)
        if shared := key_like(self._config, SHARED_COUNT):
            yield from self._gated(f"{path}.shared_experts", self._size(shared, least=0) * width)
        if gated := self._size("shared_expert_intermediate_size", 0, least=0):
            yield from self._gated(f"{path}.shared_expert", gated)
            yield Weight(f"{path}.shared_expert_gate", 1, self._hidden)
