"""Replace a model's layers, say what was replaced, and put them back."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Self, cast

import torch
from torch import nn

from gemmbench.core.device import Device
from gemmbench.core.errors import InputError
from gemmbench.measure.hardware import find_device
from gemmbench.plugins.loading import identify
from gemmbench.plugins.specs import Plugin, ProviderLike, listed, resolve_here, row_name
from gemmbench.store.reader import Run, RunLike, load_run
from gemmbench.torch_apply.dispatch import Dispatcher
from gemmbench.torch_apply.layer import AppliedLinear, Link
from gemmbench.torch_apply.winners import KEEP_TORCH, Shape, Winner, extended, winners

_DTYPES = {torch.float16: "fp16", torch.bfloat16: "bf16"}


@dataclass
class Applied:
    """What `apply` did. It prints as a line for each shape, and a `with` block undoes it at its end."""

    replaced: dict[str, Mapping[int, Winner]] = field(default_factory=dict)
    """For each layer's name, the `provider`, `config` and `saving_us` at each M that is ready."""
    kept: dict[str, str] = field(default_factory=dict)
    """For each other linear layer, why."""
    _layers: dict[str, nn.Linear] = field(default_factory=dict, repr=False)

    def saving_us(self, m: int) -> float:
        """What the run predicts for one call of each replaced layer in a CUDA graph."""
        return sum(by_m.get(m, KEEP_TORCH).saving_us or 0 for by_m in self.replaced.values())

    def undo(self) -> None:
        for name in self.replaced:
            layer = self._layers.pop(name, None)
            if isinstance(layer, AppliedLinear):
                del layer.link
                layer.__class__ = nn.Linear  # type: ignore[assignment]
        self.replaced = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __str__(self) -> str:
        lines: dict[str, list[str]] = defaultdict(list)
        for name, by_m in self.replaced.items():
            layer = self._layers[name]
            eager = cast(AppliedLinear, layer).link.dispatcher.eager
            choices = ", ".join(
                f"{winner.provider} at M={m}" + " in graphs" * (winner != KEEP_TORCH and m not in eager)
                for m, winner in by_m.items()
            )
            bias = "" if layer.bias is None else "; the bias takes a second kernel"
            lines[f"{_shape(layer)}: {choices}{bias}"].append(name)
        for name, reason in self.kept.items():
            lines[f"torch, as {reason}"].append(name)
        return "\n".join(
            [f"Replaced {len(self.replaced)} of {len(self.replaced) + len(self.kept)} linear layers."]
            + [
                f"{names[0] or 'the model'}{f' and {len(names) - 1} more' * (len(names) > 1)}: {line}"
                for line, names in lines.items()
            ]
        )


def apply(
    model: nn.Module,
    run: RunLike,
    providers: str | Sequence[ProviderLike] | None = None,
    *,
    tokens: Iterable[int] = (),
) -> Applied:
    """Give each 16-bit `nn.Linear` the run's winner at each measured M, for inference.

    All is compiled here. `tokens` are more values of M to get ready; any other stays with torch.
    `providers` limits the choice, and supplies any of the run's that cannot be imported by name.
    """
    run, applied = load_run(run), Applied()
    tokens = list(tokens)
    if strange := [m for m in tokens if not isinstance(m, int) or m < 1]:
        raise InputError(f"tokens must be positive whole numbers, not {strange[0]!r}")
    sources = _sources(run, providers)
    measured = winners(run, sources)
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}
    alike: dict[tuple[Shape, Device], dict[str, nn.Linear]] = defaultdict(dict)
    devices: dict[torch.device, Device] = {}
    for name, layer in layers.items():
        if isinstance(layer, AppliedLinear):
            raise InputError(f"the layer {name!r} already has a run's winners; undo that first")
        if reason := _unfit(layer):
            applied.kept[name] = reason
            continue
        if (place := layer.weight.device) not in devices:
            devices[place] = _device(name, layer, run)
        alike[_shape(layer), devices[place]][name] = layer
    load = cache(lambda name, device: _load(name, sources[name], run, device))
    links: dict[str, Link] = {}  # nothing changes until every kernel is ready
    for (shape, device), group in alike.items():
        by_m, weight = extended(measured.get(shape, {}), tokens), next(iter(group.values())).weight
        names = {winner.provider for winner in by_m.values() if winner != KEEP_TORCH}
        dispatcher = Dispatcher(shape, device, by_m, {name: load(name, device) for name in names}, weight)
        if all(winner == KEEP_TORCH for winner in dispatcher.winners.values()):
            reason = f"nothing beat it at {shape}" if by_m else f"{shape} was not measured"
            applied.kept |= dict.fromkeys(group, reason)
        else:
            links |= dict.fromkeys(group, Link(dispatcher, weight))
    for name, link in links.items():
        layers[name].__class__, layers[name].link = AppliedLinear, link  # type: ignore[assignment]
        applied.replaced[name], applied._layers[name] = link.dispatcher.winners, layers[name]
    return applied


def _unfit(layer: nn.Linear) -> str | None:
    if type(layer) is not nn.Linear or "forward" in vars(layer) or type(layer.weight) is not nn.Parameter:
        return "it is not a plain nn.Linear"
    return None if layer.weight.dtype in _DTYPES else f"it is {layer.weight.dtype}, not 16-bit"


def _shape(layer: nn.Linear) -> Shape:
    n, k = layer.weight.shape
    return Shape(n, k, _DTYPES.get(layer.weight.dtype, str(layer.weight.dtype)))


def _device(name: str, layer: nn.Linear, run: Run) -> Device:
    place, measured_on = layer.weight.device, run.manifest["device"]["name"]
    device = find_device(str(place)) if place.type in ("cpu", "cuda") else None
    if device is None or device.name != measured_on:
        raise InputError(
            f"{run.path} was measured on {measured_on}, but the layer {name!r} is on "
            f"{device.name if device else place}; measure it there"
        )
    return device


def _sources(run: Run, providers: str | Sequence[ProviderLike] | None) -> dict[str, ProviderLike]:
    """Where each provider that may be chosen comes from, by the name of its rows."""
    specs = {entry["name"]: entry["spec"] for entry in run.manifest["providers"]}
    if providers is None:
        return specs
    sources: dict[str, ProviderLike] = {}
    for provider in listed(providers):
        given = row_name(provider)
        names = [name for name, spec in specs.items() if given in (name, spec)]
        if not names:
            raise InputError(f"{run.path} has no provider {given!r}; it has: {', '.join(specs)}")
        sources |= {name: specs[name] if isinstance(provider, str) else provider for name in names}
    return sources


def _load(name: str, source: ProviderLike, run: Run, device: Device) -> Plugin:
    try:
        info = identify(plugin := resolve_here(source), device)
    except (InputError, ImportError, TypeError) as error:
        raise InputError(f"cannot load {name}, a winner of {run.path}: {error}. Give `providers`") from error
    if info.status != "ok":
        raise InputError(f"{name}, a winner of {run.path}, is unavailable: {info.reason}. Give `providers`")
    measured = next(entry for entry in run.manifest["providers"] if entry["name"] == name)
    if (then := measured.get("source_sha256")) and info.source_sha256 not in ("", then):
        warnings.warn(f"{name}'s source has changed since {run.path} was measured", stacklevel=4)
    return plugin
