"""Run providers' calls under one of the CUDA toolkit's tools."""

import contextlib
import os
import pickle
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field

from gemmbench.plugins.specs import Entry
from gemmbench.workers.process import HARNESS_TIMEOUT, WorkerLost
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


def run_under(tool: Sequence[str], calls: Calls, timeout: float, **variables: str) -> tuple[int, str]:
    """The tool's exit status, and all that was printed. `timeout` is for one call.

    A worker starts it, so that it ends with the caller however that ends.
    """
    with tempfile.NamedTemporaryFile() as file, contextlib.closing(DeviceWorker("cpu", timeout)) as worker:
        pickle.dump(calls, file)
        file.flush()
        command = [*tool, sys.executable, "-P", "-m", "gemmbench.nsight.program", file.name]
        limit, ending = HARNESS_TIMEOUT + timeout * len(calls.calls), ""
        try:
            status = worker.call("execute", command, variables, again=False, patience=limit)
        except WorkerLost as lost:
            status, ending = -1, f"\n{lost}"
        return status, worker.log().decode(errors="replace") + ending
