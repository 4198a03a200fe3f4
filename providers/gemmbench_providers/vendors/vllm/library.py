"""vLLM's Python entry points. They are imported on first use, and always called by keyword."""

import contextlib
import importlib
import inspect
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from gemmbench import Unsupported

OLDEST, NEWEST = "0.26.0", "0.36.0"
"""The releases whose signatures the tests hold the calls to."""

_QUANTIZATION = "vllm.model_executor.layers.quantization.utils"
_FUSED_MOE = "vllm.model_executor.layers.fused_moe"
LINEAR_MODULES = {
    "ops": "vllm._custom_ops",
    "fp8": f"{_QUANTIZATION}.fp8_utils",
    "marlin": f"{_QUANTIZATION}.marlin_utils",
    "marlin_fp4": f"{_QUANTIZATION}.marlin_utils_fp4",
}
MODULES = LINEAR_MODULES | {
    "fused_moe": _FUSED_MOE,
    "moe": f"{_FUSED_MOE}.fused_moe",
    "moe_config": f"{_FUSED_MOE}.config",
    "moe_utils": f"{_FUSED_MOE}.utils",
    "activation": f"{_FUSED_MOE}.activation",
    "triton_moe": f"{_FUSED_MOE}.experts.triton_moe",
    "marlin_moe": f"{_FUSED_MOE}.experts.marlin_moe",
    "platform": "vllm.utils.platform_utils",
}
_ACT_ORDER = frozenset(["perm", "g_idx", "g_idx_sort_indices", "is_k_full"])
"""Marlin's arguments for reordered weights. Older releases require them, and newer ones have none."""


def module(name: str) -> Any:
    return importlib.import_module(MODULES[name])


@cache
def _entry_point(name: str) -> tuple[Callable[..., Any], frozenset[str]]:
    place, _, attribute = name.partition(".")
    function = getattr(module(place), attribute)
    return function, _ACT_ORDER - inspect.signature(function).parameters.keys()


def call(name: str, /, **arguments: Any) -> Any:
    """As in `call("ops.scaled_int8_quant", input=a)`."""
    function, dropped = _entry_point(name)
    return function(**{key: value for key, value in arguments.items() if key not in dropped})


@contextlib.contextmanager
def declining_oversized() -> Iterator[None]:
    """Declines a config for which the card has too little shared memory."""
    from triton.runtime.errors import OutOfResources

    try:
        yield
    except OutOfResources as error:
        raise Unsupported(
            f"the config needs {error.required} of {error.name}; the limit is {error.limit}"
        ) from None


def scalar_type(name: str) -> Any:
    return getattr(importlib.import_module("vllm.scalar_type").scalar_types, name)
