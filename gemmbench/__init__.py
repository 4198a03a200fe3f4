"""Checked, fair GEMM benchmarks. docs/python.md describes these names.

They are imported on first use, so that reading results needs no torch and `--help` is quick.
"""

import importlib

TYPE_CHECKING = False  # importing typing would delay the moment from which Ctrl-C is handled
if TYPE_CHECKING:
    from typing import Any

    from gemmbench.analysis import accept, dashboard, diff, export, merge, totals, write_report
    from gemmbench.api import cases, compare, providers, run, tune
    from gemmbench.applying.binding import bind
    from gemmbench.applying.model import apply
    from gemmbench.checking import check
    from gemmbench.device import Device
    from gemmbench.dtypes import DTYPES, ELEMENTS, SCALE_BLOCK, cdiv
    from gemmbench.errors import GemmbenchError, InputError, NothingMeasuredError
    from gemmbench.groups import GROUP_ALIGNMENT, Groups
    from gemmbench.importers.formats import import_suite
    from gemmbench.nightly_job import nightly
    from gemmbench.observer import Observer
    from gemmbench.operands import (
        Biased,
        Grouped,
        Packed,
        Scaled,
        Sparse,
        data_and_scale,
        map_tensors,
        matrix_and_bias,
        torch_dtype,
    )
    from gemmbench.problem import Problem
    from gemmbench.profiling import profile
    from gemmbench.provider import Config, Provider, Unsupported, apply_pins, reads_only
    from gemmbench.report.comparison import geometric_means
    from gemmbench.settings import Settings
    from gemmbench.store.reader import Run, load_run
    from gemmbench.suite.load import load_suite
    from gemmbench.suite.model import Case, Suite
    from gemmbench.workspace import Workspace

_HOMES = {
    "analysis": "accept dashboard diff export merge totals write_report",
    "importers.formats": "import_suite",
    "nightly_job": "nightly",
    "api": "cases compare providers run tune",
    "applying.model": "apply",
    "applying.binding": "bind",
    "checking": "check",
    "profiling": "profile",
    "device": "Device",
    "dtypes": "DTYPES ELEMENTS SCALE_BLOCK cdiv",
    "errors": "GemmbenchError InputError NothingMeasuredError",
    "groups": "GROUP_ALIGNMENT Groups",
    "operands": "Biased Grouped Packed Scaled Sparse data_and_scale map_tensors matrix_and_bias torch_dtype",
    "problem": "Problem",
    "provider": "Config Provider Unsupported apply_pins reads_only",
    "report.comparison": "geometric_means",
    "observer": "Observer",
    "settings": "Settings",
    "store.reader": "Run load_run",
    "suite.load": "load_suite",
    "suite.model": "Case Suite",
    "workspace": "Workspace",
}

__all__ = [
    "DTYPES",
    "ELEMENTS",
    "GROUP_ALIGNMENT",
    "SCALE_BLOCK",
    "Biased",
    "Case",
    "Config",
    "Device",
    "GemmbenchError",
    "Grouped",
    "Groups",
    "InputError",
    "NothingMeasuredError",
    "Observer",
    "Packed",
    "Problem",
    "Provider",
    "Run",
    "Scaled",
    "Settings",
    "Sparse",
    "Suite",
    "Unsupported",
    "Workspace",
    "accept",
    "apply",
    "apply_pins",
    "bind",
    "cases",
    "cdiv",
    "check",
    "compare",
    "dashboard",
    "data_and_scale",
    "diff",
    "export",
    "geometric_means",
    "import_suite",
    "load_run",
    "load_suite",
    "map_tensors",
    "matrix_and_bias",
    "merge",
    "nightly",
    "profile",
    "providers",
    "reads_only",
    "run",
    "torch_dtype",
    "totals",
    "tune",
    "write_report",
]


def __getattr__(name: str) -> "Any":
    for module, names in _HOMES.items():
        if name in names.split():
            globals()[name] = value = getattr(importlib.import_module(f"gemmbench.{module}"), name)
            return value
    raise AttributeError(f"module 'gemmbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
