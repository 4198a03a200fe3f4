"""A layer is two grouped GEMMs, and its config holds one for each. The second's keys begin with `down_`."""

from dataclasses import replace
from typing import Any

from gemmbench import SCALE_BLOCK, Config, Device, Groups, Problem

_DOWN = "down_"
_MOST_EXPERTS = 4096  # the most groups that a `Problem` may have


def too_many_experts(layer: Problem) -> str | None:
    return f"its kernels take up to {_MOST_EXPERTS} experts" if layer.experts > _MOST_EXPERTS else None


def layer_violation(layer: Problem, device: Device) -> str | None:
    """For kernels that take block scales only in whole blocks."""
    if layer.requantizes and not device.has_fp8:
        return f"{device.name} has no fp8 tensor cores"
    if layer.requantizes and (layer.n % SCALE_BLOCK or layer.k % SCALE_BLOCK):
        return f"with block scales, N and K must be multiples of {SCALE_BLOCK}"
    return too_many_experts(layer)


def grouped_gemms(layer: Problem) -> list[Problem]:
    """gate_up and down, on inputs that are already quantised. Only the device knows the real row counts."""
    pairs = layer.m * layer.top_k
    groups = Groups.spread(pairs, layer.experts)
    return [replace(gemm, m=pairs, groups=groups, quantize=False) for gemm in layer.gemms]


def layer_config(gate_up: Config, down: Config) -> Config:
    return {**gate_up, **{_DOWN + key: value for key, value in down.items()}}


def gemm_configs(config: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    """A key that only the first has holds for both."""
    gate_up = {key: value for key, value in config.items() if not key.startswith(_DOWN)}
    down = {key.removeprefix(_DOWN): value for key, value in config.items() if key.startswith(_DOWN)}
    return gate_up, gate_up | down
