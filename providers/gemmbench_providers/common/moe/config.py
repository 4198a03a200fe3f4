"""A layer is two grouped GEMMs, and its config holds one for each. The second's keys begin with `down_`."""

from dataclasses import replace
from typing import Any

from gemmbench import Config, Groups, Problem

_DOWN = "down_"
_MOST_EXPERTS = 4096


def too_many_experts(layer: Problem) -> str | None:
    return f"its kernels take up to {_MOST_EXPERTS} experts" if layer.experts > _MOST_EXPERTS else None


def grouped_gemms(layer: Problem) -> list[Problem]:
    """gate_up and down, on inputs that are already quantised. Only the device knows the real row counts."""
    pairs = layer.m * layer.top_k
    groups = Groups.spread(pairs, layer.experts)
    return [replace(gemm, m=pairs, groups=groups, quantize=False) for gemm in layer.gemms]


def joined(gate_up: Config, down: Config) -> Config:
    return {**gate_up, **{_DOWN + key: value for key, value in down.items()}}


def parted(config: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    """A key that only the first has holds for both."""
    gate_up = {key: value for key, value in config.items() if not key.startswith(_DOWN)}
    down = {key.removeprefix(_DOWN): value for key, value in config.items() if key.startswith(_DOWN)}
    return gate_up, gate_up | down
