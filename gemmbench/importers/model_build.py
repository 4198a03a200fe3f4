"""Have transformers build a model on the meta device: no memory, and only its own code."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest import mock

import torch
import transformers
from transformers.integrations import hub_kernels

from gemmbench.core.errors import InputError, one_line
from gemmbench.importers.weights import EXPERT_COUNT, SHARED_COUNT, key_like, size

# An implementation may name code on the hub, and a quantiser would replace the layers.
_DROPPED = re.compile(r"auto_map|\w*_implementation\w*|(quantization|compression)_config")
_INERT = re.compile(
    r"^rope|rotary|hidden_act|token_id|dropout|_eps$|window|position_embeddings$|dtype|initializer|use_cache"
    r"|tie_word|vision|audio|scal(ar|ing_factor)|multiplier|softcapping|_coef$"
)
_SIZE = re.compile(r"^(n|num)_|_(size|dim|rank|replace|step|interval)$")
_SAME_AS = {"kimi_k2": "DeepseekV3ForCausalLM"}


def build(
    top: Mapping[str, Any], text: Mapping[str, Any], architecture: str, notes: list[str]
) -> tuple[Any, Mapping[str, Any]]:
    """The language model, and the part of `text`, its section of the file `top`, that it was built from."""
    try:
        return _build(top, text, architecture, notes), text
    except InputError as error:  # transformers also refuses a file over keys that shape no weight
        bare = _bare(top)
        text = bare if text is top else _bare(text)
        try:
            module = _build(bare, text, architecture, notes)
        except InputError:
            raise error from None
        notes.append(f"built only from the keys that shape a weight, because {error}")
        return module, text


def _build(top: Mapping[str, Any], text: Mapping[str, Any], architecture: str, notes: list[str]) -> Any:
    with explained(top, text), _contained():
        config_class = _config_class(top, text, architecture, notes)
        # Some classes demand that the heads divide the hidden size, even where head_dim is given.
        hidden, heads = text.get("hidden_size"), text.get("num_attention_heads")
        uneven = isinstance(hidden, int) and isinstance(heads, int) and hidden % (heads or 1)
        lenient = uneven and (text.get("head_dim") or text.get("v_head_dim"))
        with mock.patch.object(config_class, "validate", create=True) if lenient else nullcontext():
            config = _text_config(config_class, top, text)
        with torch.device("meta"):
            return _model_class(config, architecture)(config)


@contextmanager
def explained(top: Mapping[str, Any], text: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each model's code fails in its own way
        raise InputError(
            f"transformers {transformers.__version__} cannot build this {top.get('model_type')} model: "
            f"{_cause(error, text)}"
        ) from None


def _bare(config: Mapping[str, Any]) -> dict[str, Any]:
    """Without the keys that shape no weight or are null, and with sizes as whole numbers."""
    bare: dict[str, Any] = {"pad_token_id": None} if "vocab_size" in config else {}
    for key, value in config.items():
        if value is None and SHARED_COUNT.fullmatch(key):
            value = 0
        elif key.endswith("_bias") and value in (0, 1):
            value = bool(value)
        if _INERT.search(key) or (value is None and not key.endswith("rank")):
            continue
        is_size = _SIZE.search(key) and re.fullmatch(r"\s*\d+(\.0)?\s*", str(value))
        bare[key] = _bare(value) if isinstance(value, Mapping) else int(float(value)) if is_size else value
    return bare


@contextmanager
def _contained() -> Iterator[None]:
    """Some constructors log advice, look up a backbone on the hub, or load kernels from it."""
    refuse = mock.Mock(side_effect=FileNotFoundError("code from the hub is never run"))
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True),
            mock.patch.object(hub_kernels, "get_kernel", refuse),
            mock.patch("kernels.get_kernel", refuse) if find_spec("kernels") else nullcontext(),
        ):
            yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def _cause(error: Exception, text: Mapping[str, Any]) -> str:
    if isinstance(error, KeyError) and (keys := [key for key in text if (text[key],) == error.args]):
        return f"it does not know the {keys[0]} {error}"
    return one_line(f"{type(error).__name__}: {error}", 300)


def _config_class(
    top: Mapping[str, Any], text: Mapping[str, Any], architecture: str, notes: list[str]
) -> Any:
    for config in (top, text):
        if str(config.get("model_type")) in transformers.CONFIG_MAPPING:
            return transformers.CONFIG_MAPPING[config["model_type"]]
    kind = text.get("model_type") or top.get("model_type")
    architecture = _SAME_AS.get(str(kind), architecture)
    if found := getattr(_named_class(architecture), "config_class", None):
        notes.append(f"transformers has no model_type {kind!r}, so it is built as its {architecture}")
        return found
    raise InputError(
        f"transformers {transformers.__version__} has no model_type {kind!r}, and a checkpoint's own code is "
        "never run; import a trace of the model"
    )


def _named_class(architecture: str) -> Any:
    is_model = re.search(r"\wFor[A-Z]|Model$", architecture)
    return getattr(transformers, architecture, None) if is_model else None


def _cleaned(value: Any) -> Any:
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    if "__float__" in value:  # how transformers saves an infinity
        return float(value["__float__"])
    return {key: _cleaned(item) for key, item in value.items() if not _DROPPED.fullmatch(key)}


def _text_config(config_class: Any, top: Mapping[str, Any], text: Mapping[str, Any]) -> Any:
    given = top if config_class.model_type == top.get("model_type") else text
    whole = config_class.from_dict(_cleaned(given) | {"model_type": config_class.model_type})
    if whole.is_encoder_decoder:
        raise InputError("an encoder-decoder model has no one token count; import a trace of it")
    config = whole.get_text_config()
    if config is not whole and text is top:  # a flat file, whose sizes the class may not pass down
        if "hidden_size" not in top:
            raise InputError("text_config is missing")
        config = type(config).from_dict(_cleaned(top) | {"model_type": config.model_type})
    for given_key, key in respelt_counts(config, text).items():
        setattr(config, key, size(text, given_key, least=0))
    if not hasattr(config, "vocab_size"):
        raise InputError(f"{config.model_type} is not a language model; import a trace of it")
    config._attn_implementation = "eager"
    return config


def respelt_counts(config: Any, text: Mapping[str, Any]) -> dict[str, str]:
    """The class's key for each count of experts in the file, which it would miss under another spelling."""
    return {
        given: key
        for spellings in (EXPERT_COUNT, SHARED_COUNT)
        if (given := key_like(text, spellings))
        for key in vars(config)
        if spellings.fullmatch(key) and hasattr(type(config), key)
    }


def _model_class(config: Any, architecture: str) -> Any:
    """The class that the file names; for a multimodal model, that of its language model."""
    named = _named_class(architecture)
    if getattr(named, "config_class", None) is type(config):
        return named
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    modeling = import_module(type(config).__module__.replace("configuration_", "modeling_"))
    for name, found in vars(modeling).items():
        if getattr(found, "config_class", None) is type(config) and "PreTrained" not in name:
            return found
    raise InputError(f"transformers cannot build the language model of {config.model_type} by itself")
