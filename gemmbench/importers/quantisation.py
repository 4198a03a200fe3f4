"""Which dtype each layer of a checkpoint has, from its quantiser's config.

A reader takes each key that it understands out of its copy of the config. What is left is named.
"""

import re
from collections.abc import Mapping
from typing import Any

from gemmbench.core.errors import InputError
from gemmbench.importers.module_names import Names
from gemmbench.importers.schemes import FP8, FP8_ROW, NAMED, ROW, TENSOR, Operand, Scheme, scheme_of
from gemmbench.importers.weights import MOST_LAYERS, Weight, size

Keys = dict[str, Any]

_IGNORE_KEYS = ("ignore", "ignored_layers", "modules_to_not_convert", "exclude_modules", "exclude")
# How the checkpoint was calibrated and packed, and what is no GEMM.
_HARMLESS = re.compile(
    r"kv_cache\w*|\w*version|producer|meta|\w*format|(vllm_)?backend|quantization_status|export|quant_mode"
    r"|\w*observer\w*|damp\w*|true_sequential|static_groups|model_\w*name\w*|name_or_path|pack_\w+|dataset"
    r"|(max_input_|model_)?seq_?len(gth)?|batch_size|n_?samples|iters|\w*lr|amp|enable_\w+|low_gpu_mem_usage"
    r"|\w*exllama\w*|use_cuda_fp16|cache_block_outputs|do_fuse|gradient_accumulate_steps|algo_config"
    r"|(scale|zp)_(fmt|d?type|calculation_mode)|round_method|ch_axis|activation_scale_ub|pre_quant_scale"
    r"|global_compression_ratio"
)
_NO_LAYER = re.compile(r"norm|embed|bias|conv|vis(ion|ual)|audio|projector|merge|mtp|eh_proj|lm_head")
_MOST_NAMED = 8


class Quantisation:
    def __init__(self, settings: Keys, config: Keys, wide: str, has_experts: bool) -> None:
        self._config, self._wide, self._has_experts = config, wide, has_experts
        self._opened: list[Keys] = []
        self._default: Scheme | None = None
        self._experts: Scheme | None = None
        self._targets: list[tuple[Names, Scheme | None]] = []  # the first that matches decides
        self._overrides: list[tuple[Names, Scheme | None]] = []  # the same, but for no router or head
        self._only: Names | None = None
        self._contested: list[str] = []
        keys = self._open(settings, "quantization_config")
        ignored = [name for key in _IGNORE_KEYS for name in _listed(keys, key)]
        method = str(keys.pop("quant_method", None) or "").lower()
        # What ModelOpt skipped in an fp8 checkpoint keeps the format that it had.
        self._ignored = Names([] if method == "fp8" and keys.get("quantized_layers") else ignored)
        self._read(method, keys)
        expert_dtype = keys.pop("expert_dtype", None) or config.get("expert_dtype")
        if expert_dtype not in (None, "fp8"):
            self._fp4_experts(expert_dtype, keys)
        elif method.endswith("fp8") and config.get("model_type") == "deepseek_v4" and not expert_dtype:
            self._fp4_experts("fp4", keys)

    def scheme(self, weight: Weight) -> Scheme | None:
        named = [scheme for names, scheme in self._targets if names.has(weight)]
        changed = [scheme for names, scheme in self._overrides if names.has(weight)]
        is_listed = not self._only or self._only.has(weight)
        if self._ignored.has(weight) or weight.is_compressor:
            return None
        if named:
            self._contested += [weight.path] * (len(set(named)) > 1)
            return named[0]
        if weight.stays_wide or not is_listed:
            return None
        return changed[0] if changed else (self._experts if weight.experts else None) or self._default

    def notes(self) -> list[str]:
        """Once every weight has been asked about."""
        depth = size(self._config, "num_hidden_layers", MOST_LAYERS)
        lists = [self._ignored, self._only, *(names for names, _ in self._targets + self._overrides)]
        strays = {
            re.sub(r"\.\d+\b", ".N", name)
            for names in filter(None, lists)
            for name in names.unused
            if not _NO_LAYER.search(name) and all(int(n) < depth for n in re.findall(r"layers\.(\d+)", name))
        }
        unread = {key for keys in self._opened for key in keys if keys[key] and not _HARMLESS.fullmatch(key)}
        found = {
            "names modules that were not found": sorted(strays),
            "has unread keys": sorted(unread),
            "gives these several formats, and the first is used, as in vLLM": self._contested,
        }
        return [
            f"the quantisation config {what}: {', '.join(names[:_MOST_NAMED])}"
            + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
            for what, names in found.items()
            if names
        ]

    def _open(self, value: Any, name: str) -> Keys:
        """A copy to take keys from."""
        if not isinstance(value or {}, Mapping):
            raise InputError(f"{name} must be a mapping")
        self._opened.append(keys := dict(value or {}))
        return keys

    def _read(self, method: str, keys: Keys) -> None:
        if re.fullmatch(r"(auto_)?(gptq|awq)(_marlin)?|(intel/)?auto[-_]round", method):
            self._gptq(keys, has_zero_points="awq" in method)
        elif method == "quark":
            self._quark(keys)
        elif method != "compressed-tensors" and (keys.get("quant_algo") or keys.get("quantized_layers")):
            self._modelopt(method, keys)
        elif keys.get("config_groups") or method == "compressed-tensors":
            self._compressed_tensors(keys)
        elif method in ("fp8", "deepseek_v4_fp8"):
            self._fp8(keys)
        elif method in ("mxfp4", "gpt_oss_mxfp4") and self._has_experts:
            self._fp4_experts("mxfp4", keys)  # vLLM leaves the other layers unquantised
        elif method or any(value and not _HARMLESS.fullmatch(key) for key, value in keys.items()):
            self._default = self._named(method or "such quantisation", keys)

    def _named(self, name: str, keys: Keys) -> Scheme | None:
        if name.lower() in ("w4a16_awq", "int4_awq"):
            weights = Operand("int4", keys.pop("group_size", None), not keys.pop("has_zero_point", False))
            return scheme_of(weights, None, self._wide)
        if name.lower() not in NAMED:
            return Scheme(name)
        keys.pop("group_size", None)  # the name implies it
        return scheme_of(*NAMED[name.lower()], self._wide)

    def _modelopt(self, method: str, keys: Keys) -> None:
        keys.pop("config_groups", None)  # it says the same again
        algorithm, names = str(keys.pop("quant_algo", None)), dict[Scheme | None, list[str]]()
        for name, settings in (keys.pop("quantized_layers", None) or {}).items():
            layer = self._open(settings, name)
            names.setdefault(self._named(str(layer.pop("quant_algo", None)), layer), []).append(name)
        self._targets = [(Names(listed), scheme) for scheme, listed in names.items()]
        if not names:
            self._default = self._named(algorithm, keys)
        elif method == "fp8":
            self._fp8(keys)

    def _fp8(self, keys: Keys) -> None:
        element = "fp8_e5m2" if "e5m2" in str(keys.pop("fmt", "")) else "fp8"
        weights = Operand(element, keys.pop("weight_block_size", None) or TENSOR)
        # vLLM finds a scale for each token in a dense layer, but one for all tokens in the experts.
        by_token = keys.pop("activation_scheme", None) == "dynamic"
        self._default = scheme_of(weights, FP8_ROW if by_token else FP8, self._wide)
        self._experts = scheme_of(weights, FP8, self._wide)
        if keys.get("store_dtype") == "mxfp4":
            self._fp4_experts(keys.pop("store_dtype"), keys)

    def _fp4_experts(self, dtype: Any, keys: Keys) -> None:
        name = str(keys.pop("moe_quant_algo", None) or ("mxfp4" if dtype == "fp4" else dtype)).lower()
        self._experts = self._named(name, keys)
        if self._experts and name == "mxfp4":  # vLLM pads for its Triton kernel, or else for Marlin
            multiples = (64, 1) if self._config.get("model_type") == "gpt_oss" else (128, 256)
            self._experts = self._experts._replace(expert_multiples=multiples)

    def _gptq(self, keys: Keys, has_zero_points: bool) -> None:
        """GPTQ, AWQ and AutoRound, whose keys overlap. `has_zero_points` holds where they do not say."""
        keys.setdefault("zero_point", has_zero_points)
        base = dict(keys)
        self._default = self._gptq_scheme(keys)
        base = {key: value for key, value in base.items() if key not in keys}
        if keys.pop("lm_head", False):
            self._targets.append((Names(["lm_head"]), self._default))
        for pattern, changes in (keys.pop("dynamic", None) or {}).items():
            skipped = pattern.startswith("-:")
            scheme = None if skipped else self._gptq_scheme(self._open(base | changes, pattern))
            self._overrides.append((Names([f"re:{re.sub(r'^[-+]:', '', pattern)}"]), scheme))
        exact = dict[Scheme | None, list[str]]()
        for name, changes in (keys.pop("extra_config", None) or {}).items():
            scheme = self._gptq_scheme(self._open(base | changes, name))
            if re.fullmatch(r"[\w.]+", name):
                exact.setdefault(scheme, []).append(name)
            else:
                self._overrides.append((Names([f"re:.*(?:{name})"]), scheme))
        self._targets += [(Names(names), scheme) for scheme, names in exact.items()]
        only = keys.pop("modules_in_block_to_quantize", None) or keys.pop("block_name_to_quantize", None)
        if only:
            groups = only.split(",") if isinstance(only, str) else only
            self._only = Names(
                name for group in groups for name in ([group] if isinstance(group, str) else group)
            )

    def _gptq_scheme(self, keys: Keys) -> Scheme | None:
        kind = str(keys.pop("data_type", None) or "int")
        bits = size({"bits": _take(keys, "bits", "w_bit")}, "bits", 4)
        symmetric = keys.pop("sym", True) and not keys.pop("zero_point", False)
        scales = _take(keys, "weight_block_size", "group_size", "q_group_size")
        weights = Operand(_element(kind, bits), TENSOR if scales == 0 else scales, symmetric)
        act = {name: keys.pop(f"act_{name}", None) for name in ("bits", "data_type", "dynamic", "sym")}
        act_scales = TENSOR if keys.pop("act_group_size", None) == 0 else ROW
        if (act["bits"] or 16) >= 16:
            return scheme_of(weights, None, self._wide)
        inputs = Operand(_element(act["data_type"] or kind, act["bits"]), act_scales)
        return scheme_of(weights, inputs, self._wide)

    def _compressed_tensors(self, keys: Keys) -> None:
        for name, settings in (keys.pop("config_groups", None) or {}).items():
            group = self._open(settings, name)
            targets = _listed(group, "targets") or ["Linear"]
            weights, inputs = (self._compressed(group, key) for key in ("weights", "input_activations"))
            if weights:
                scheme = scheme_of(weights, inputs, self._wide)
                self._targets.append((Names(set(targets) - {"Linear"}), scheme))
                self._default = scheme if "Linear" in targets else self._default

    def _compressed(self, group: Keys, key: str) -> Operand | None:
        if not (keys := self._open(group.pop(key, None), key)):
            return None
        if keys.get("actorder") in ("weight", "static"):  # only "group" reorders A at run time
            del keys["actorder"]
        by_row = (keys.pop("dynamic", False), keys.pop("strategy", None) not in (None, "tensor"))
        scales = _take(keys, "block_structure", "group_size") or (ROW if any(by_row) else TENSOR)
        element = _element(keys.pop("type", "int"), keys.pop("num_bits", 8))
        return Operand(element, scales, keys.pop("symmetric", True))

    def _quark(self, keys: Keys) -> None:
        self._default = self._quark_scheme(keys.pop("global_quant_config", None))
        for pattern, settings in (keys.pop("layer_quant_config", None) or {}).items():
            self._overrides.append((Names([pattern]), self._quark_scheme(settings)))

    def _quark_scheme(self, settings: Any) -> Scheme | None:
        layer = self._open(settings, "a layer's quant_config")
        weights, inputs = (self._quark_operand(layer.pop(key, None)) for key in ("weight", "input_tensors"))
        return weights and scheme_of(weights, inputs, self._wide)

    def _quark_operand(self, settings: Any) -> Operand | None:
        # Of several stages, the first has the elements.
        first = settings[0] if settings and isinstance(settings, list) else settings
        if not (keys := self._open(first, "weight or input_tensors")):
            return None
        keys.pop("is_dynamic", None)
        kind, group = keys.pop("qscheme", None), _take(keys, "block_size", "group_size")
        element = re.sub(r"^u(?=int)|_e4m3$", "", str(keys.pop("dtype", None)))
        scales = {"per_tensor": TENSOR, "per_channel": ROW}.get(kind, group)
        return Operand(element, scales, keys.pop("symmetric", None) is not False)


def _element(kind: Any, bits: Any) -> str:
    """A kind that is neither floating point nor integer keeps its own name, which no dtype has."""
    if re.search("fp|float", str(kind)):
        return f"fp{bits}"
    return f"int{bits}" if str(kind).startswith("int") else f"{kind}_{bits}"


def _take(keys: Keys, *spellings: str) -> Any:
    values = [keys.pop(key, None) for key in spellings]
    return next((value for value in values if value is not None), None)


def _listed(keys: Keys, key: str) -> list[str]:
    names = keys.pop(key, None) or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"the quantisation config's {key} must be a list of names")
    return names
