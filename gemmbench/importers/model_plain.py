"""The weight matrices that one GPU holds of a transformer, from its Hugging Face config."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gemmbench.dtypes import cdiv
from gemmbench.errors import InputError, unknown
from gemmbench.fields import MAX_SIZE

_DENSE = (
    "llama",
    "mistral",
    "ministral",
    "qwen2",
    "qwen3",
    "gemma",
    "gemma2",
    "gemma3_text",
    "phi3",
    "olmo2",
    "granite",
)
_GATED_ATTENTION = ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text")
_LATENT = ("deepseek_v2", "deepseek_v3", "deepseek_v32", "kimi_k2")
MODEL_TYPES = (*_DENSE, "mixtral", "qwen2_moe", "qwen3_moe", *_GATED_ATTENTION, *_LATENT)
"""The architectures whose layers are known. Configs of others use the same keys for other things."""

_MOST_LAYERS = 10_000


@dataclass(frozen=True)
class Layer:
    label: str
    n: int
    k: int
    count: int
    quantised: bool = True
    experts: int = 0
    """On this GPU; 0 for an ordinary layer."""


class Model:
    def __init__(self, config: Mapping[str, Any], tp: int, ep: int, notes: list[str]) -> None:
        self._config, self._tp, self._ep, self._notes = config, tp, ep, notes
        self._type = str(config.get("model_type"))
        if self._type not in MODEL_TYPES:
            raise InputError(
                f"{unknown('model_type', self._type, MODEL_TYPES)}; or import a trace of the model"
            )
        self._hidden, self._depth = self._size("hidden_size"), self._size("num_hidden_layers")
        if self._depth > _MOST_LAYERS:
            raise InputError(f"num_hidden_layers is above the limit of {_MOST_LAYERS:,}")
        experts = next(
            (key for key in ("n_routed_experts", "num_experts", "num_local_experts") if config.get(key)), None
        )
        self._experts = self._size(experts) if experts else 0
        self.experts_per_token = self._size("num_experts_per_tok") if experts else 0
        if ep > 1 and not experts:
            raise InputError("--ep needs a model with experts")

    def _size(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self._config.get(key)
        if value is None and default is not None:
            return default
        if isinstance(value, str) and value.strip().isdecimal():
            value = int(value[:20])
        if (
            isinstance(value, bool)
            or not isinstance(value, int | float)
            or not least <= value <= MAX_SIZE
            or value % 1
        ):
            raise InputError(
                f"{key} is missing"
                if value is None
                else f"{key} must be a whole number from {least}, not {value!r}"
            )
        return int(value)

    def _split(self, what: str, size: int, ways: int, flag: str = "--tp") -> int:
        if size % ways:
            raise InputError(f"{flag} gives {ways} parts, which does not divide {what} ({size})")
        return size // ways

    def layers(self) -> list[Layer]:
        config = self._config
        for key, what in (
            ("index_n_heads", "the sparse-attention indexer"),
            ("num_nextn_predict_layers", "the multi-token prediction layers"),
            ("mtp_num_hidden_layers", "the multi-token prediction layers"),
        ):
            self._notes += [f"not modelled: {what}"] * bool(config.get(key))
        if self._type == "qwen2" or any(
            config.get(key) for key in ("attention_bias", "mlp_bias", "qkv_bias")
        ):
            self._notes.append("the biases were left out")
        vocabulary = self._size("vocab_size")
        if vocabulary % self._tp:
            self._notes.append(f"the vocabulary was padded to a multiple of {self._tp}")
        head = Layer("lm_head", cdiv(vocabulary, self._tp), self._hidden, 1, quantised=False)
        attention = self._latent_attention() if self._type in _LATENT else self._attention()
        return [layer for layer in (*attention, *self._feed_forward(), head) if layer.count]

    def _attending_layers(self) -> int:
        kinds = self._config.get("layer_types")
        if kinds is None:
            period = self._size("full_attention_interval", 4) if self._type in _GATED_ATTENTION else 1
            kinds = ["linear_attention" if (i + 1) % period else "full_attention" for i in range(self._depth)]
        if not isinstance(kinds, list) or len(kinds) != self._depth:
            raise InputError(f"layer_types must list {self._depth} layers")
        others = [str(kind) for kind in kinds if kind not in ("full_attention", "sliding_attention")]
        self._notes += [
            f"not modelled: the projections of {others.count(k)} {k} layers" for k in dict.fromkeys(others)
        ]
        return self._depth - len(others)

    def _attention(self) -> Iterator[Layer]:
        heads = self._size("num_attention_heads")
        # Only some families derive these where a config leaves them out; others have their own defaults.
        derives = not self._type.startswith(("gemma", "qwen3")) or self._type == "qwen3_moe"
        width = self._size("head_dim", self._hidden // heads if derives else None)
        kv_heads = self._size(
            "num_key_value_heads", heads if self._type in ("llama", "phi3", "olmo2", "granite") else None
        )
        queries = self._split("num_attention_heads", heads, self._tp) * width
        if self._tp > kv_heads and self._tp % kv_heads == 0:
            self._notes.append(
                f"each of the {kv_heads} key-value heads is replicated on {self._tp // kv_heads} GPUs"
            )
            kv_heads = self._tp
        keys = self._split("num_key_value_heads", kv_heads, self._tp) * width
        gate = queries if self._type in _GATED_ATTENTION and self._config.get("attn_output_gate", True) else 0
        count = self._attending_layers()
        yield Layer("qkv", queries + gate + 2 * keys, self._hidden, count)
        yield Layer("o", self._hidden, queries, count)

    def _latent_attention(self) -> Iterator[Layer]:
        heads = self._split("num_attention_heads", self._size("num_attention_heads"), self._tp)
        plain, rotary, value = (self._size(f"{name}_head_dim") for name in ("qk_nope", "qk_rope", "v"))
        q_rank, kv_rank, count = self._size("q_lora_rank", 0), self._size("kv_lora_rank"), self._depth
        self._notes.append("kv_b is modelled as a plain GEMM; servers fold it into attention when decoding")
        yield Layer(
            "qkv_a" if q_rank else "kv_a", q_rank + kv_rank + rotary, self._hidden, count
        )  # on every GPU
        yield Layer("q_b" if q_rank else "q", heads * (plain + rotary), q_rank or self._hidden, count)
        yield Layer("kv_b", heads * (plain + value), kv_rank, count)
        yield Layer("o", self._hidden, heads * value, count)

    def _gated(
        self, prefix: str, what: str, width: int, ways: int, count: int, experts: int = 0
    ) -> Iterator[Layer]:
        part = self._split(what, width, ways)
        yield Layer(f"{prefix}gate_up", 2 * part, self._hidden, count, experts=experts)
        yield Layer(f"{prefix}down", self._hidden, part, count, experts=experts)

    def _routed_layers(self) -> int:
        if self._type in _LATENT:
            first, period = self._size("first_k_dense_replace", least=0), self._size("moe_layer_freq", 1)
            return sum(index % period == 0 for index in range(first, self._depth))
        period, plain = self._size("decoder_sparse_step", 1), self._config.get("mlp_only_layers") or []
        return sum((index + 1) % period == 0 and index not in plain for index in range(self._depth))

    def _feed_forward(self) -> Iterator[Layer]:
        routed = self._routed_layers() if self._experts else 0
        if routed < self._depth:
            yield from self._gated(
                "", "intermediate_size", self._size("intermediate_size"), self._tp, self._depth - routed
            )
        if not routed:
            return
        key = "intermediate_size" if self._type == "mixtral" else "moe_intermediate_size"
        yield Layer("router", self._experts, self._hidden, routed, quantised=False)
        # GPUs that expert parallelism does not use up split each expert, as tensor parallelism does.
        if max(self._tp, self._ep) % min(self._tp, self._ep):
            raise InputError(f"one of --tp {self._tp} and --ep {self._ep} must divide the other")
        local = self._split("the number of experts", self._experts, self._ep, "--ep")
        yield from self._gated("experts_", key, self._size(key), max(1, self._tp // self._ep), routed, local)
        shared = self._size("n_shared_experts", 0, least=0) * self._size(key)
        if gated := self._size("shared_expert_intermediate_size", 0, least=0):
            self._notes.append("not modelled: the shared expert's gate, which has one output")
        if shared or gated:
            yield from self._gated("shared_", "the shared experts' width", shared or gated, self._tp, routed)
