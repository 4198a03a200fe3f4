"""Describe the public interface as data. Run as a script against a release, it prints that release's."""

import dataclasses
import inspect
import json

import typer.main

import gemmbench
import gemmbench.testing
from devices import H100, MI300X
from gemmbench import Groups, Problem
from gemmbench.cli.commands import app
from gemmbench_providers.tilelang import TileLangProvider
from gemmbench_providers.triton import TritonProvider
from gemmbench_providers.vendors.deepgemm import DeepGemmProvider
from gemmbench_providers.vendors.torch import TorchProvider

PROVIDERS = (TorchProvider, TritonProvider, TileLangProvider, DeepGemmProvider)
PINS = [
    (TorchProvider, Problem(64, 64, 64), H100, {}),
    (TorchProvider, Problem(64, 64, 64, sparsity="2:4"), H100, {}),
    (DeepGemmProvider, Problem(64, 64, 64), H100, {}),
    (TritonProvider, Problem(64, 64, 64, groups=Groups((64,))), MI300X, {"kernel": "tiled"}),
    *(
        (TritonProvider, Problem(64, 64, 64), H100, {"kernel": k})
        for k in ("decode", "persistent", "specialized")
    ),
    *(
        (TileLangProvider, Problem(64, 64, 64), H100, {"kernel": k})
        for k in ("tiled", "decode", "persistent")
    ),
    (TileLangProvider, Problem(64, 64, 64, sparsity="2:4"), H100, {"kernel": "sparse"}),
]


def parameters(function):
    """Each parameter as `name`, `name=default`, or with a `*` before it if it is not positional."""
    marks = {"KEYWORD_ONLY": "*,", "VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}
    return [
        marks.get(p.kind.name, "") + p.name + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(function).parameters.values()
    ]


def names():
    """For each public name and member, its parameters; None for one that is not called."""
    found = {name: getattr(gemmbench, name) for name in gemmbench.__all__}
    found |= {
        f"testing.{name}": getattr(gemmbench.testing, name) for name in ("check_call", "check_conformance")
    }
    found |= {provider.__name__: provider for provider in PROVIDERS}
    found |= {"DTYPES[]": gemmbench.DTYPES["bf16"], "ELEMENTS[]": gemmbench.ELEMENTS["bf16"]}
    for name, value in list(found.items()):
        if name.endswith("[]") or (inspect.isclass(value) and not issubclass(value, Exception)):
            fields = [f.name for f in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
            members = [member for member in [*fields, *dir(value)] if not member.startswith("_")]
            found |= {f"{name}.{member}": getattr(value, member, None) for member in members}
    called = (
        inspect.isfunction,
        inspect.ismethod,
        lambda v: inspect.isclass(v) and dataclasses.is_dataclass(v),
    )
    return {name: parameters(v) if any(test(v) for test in called) else None for name, v in found.items()}


def flags():
    commands = typer.main.get_command(app).commands
    return {name: [flag for p in command.params for flag in p.opts] for name, command in commands.items()}


def config_keys():
    return {
        f"{provider.name} {problem} {pins}": list(provider().pin(problem, device, pins))
        for provider, problem, device, pins in PINS
    }


if __name__ == "__main__":
    parts = {"names": names(), "flags": flags(), "config_keys": config_keys()}
    lines = (
        ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in part.items()) for part in parts.values()
    )
    print(
        "{" + ",\n".join(f'"{name}": {{\n{text}\n}}' for name, text in zip(parts, lines, strict=True)) + "}"
    )
