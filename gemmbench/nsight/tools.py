"""Run providers' calls under one of the CUDA toolkit's tools."""

import contextlib
import os
import pickle
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gemmbench.plugins.specs import Entry
from gemmbench.workers.process import HARNESS_TIMEOUT
from gemmbench.workers.worker import DeviceWorker

HEADING = "gemmbench calls "
"""Printed, with the problem, before each call."""


@dataclass(frozen=True)
class Calls:
    calls: Sequence[Entry]
    device: str
    seed: int
    profiled: bool = False
    """Whether each is made again with the profiler on, followed by a kernel that marks its end."""
    path: Sequence[str] = field(default_factory=lambda: [os.path.abspath(entry) for entry in sys.path])


def run_under(
    tool: Sequence[str], calls: Calls, timeout: float, variables: Mapping[str, str] | None = None
) -> tuple[int, str]:
    """The tool's exit status, and all that was printed. `timeout` is for one call.

    A worker starts it, so that it ends with the caller however that ends.
    """
    with tempfile.NamedTemporaryFile() as file, contextlib.closing(DeviceWorker("cpu", timeout)) as worker:
        pickle.dump(calls, file)
        file.flush()
        command = [*tool, sys.executable, "-P", "-m", "gemmbench.nsight.program", file.name]
        return worker.execute(command, variables or {}, HARNESS_TIMEOUT + timeout * len(calls.calls))
