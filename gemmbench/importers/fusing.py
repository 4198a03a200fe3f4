"""Which layers of a model are followed by its activation, and what gemmbench measures in its place."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gemmbench.importers.weights import Weight

_FIRST_OF_AN_MLP = re.compile(r"(gate_up|gate|up)_proj|w[13]|fc1|c_fc|fc_in|dense_h_to_4h|input_linear")
_NAME_KEYS = ("hidden_activation", "hidden_act", "mlp_hidden_act", "activation_function", "activation")
_ALIKE = {"swiglu": ("silu", "swish", "swiglu"), "gelu": ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")}


def activation_after(layer: Weight, neighbours: Sequence[Weight]) -> str:
    """An MLP is gated if its second layer takes half as many columns as its first gives."""
    if not _FIRST_OF_AN_MLP.fullmatch(layer.name) or any(
        _FIRST_OF_AN_MLP.fullmatch(w.name) for w in neighbours
    ):
        return "none"  # or its gate is a GEMM of its own, in another dtype
    depths = {weight.k for weight in neighbours if weight.n == layer.k}
    return "swiglu" if layer.n / 2 in depths else "gelu" if layer.n in depths else "none"


def activation_notes(config: Mapping[str, Any], measured: Collection[str]) -> list[str]:
    if not (found := [name for name in _ALIKE if name in measured]):
        return ["no layer was recognised as the first of an MLP, so no activation is fused"]
    own = next((str(config[key])[:40] for key in _NAME_KEYS if config.get(key)), None)
    return [
        f"the activation {own} is measured as {name}" for name in found if own not in (None, *_ALIKE[name])
    ]
