"""Build the .cu providers while torch is being imported, since each of the two takes seconds.

    python -m gemmbench.runner.build_ahead FILE.cu

builds for the first GPU. It only fills the cache: after a failure, or for another kind of card, the worker
builds the file itself and reports any error.
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import pynvml

from gemmbench.core.toolkit import find_tool
from gemmbench.plugins.nvcc import build


@contextlib.contextmanager
def building_ahead(modules: Iterable[str], device: str) -> Iterator[None]:
    """A process for each .cu file among the providers' `modules`. None outlives the block."""
    files = {module for module in modules if module.endswith(".cu") and device != "cpu"}
    with contextlib.ExitStack() as stack:
        for file in files:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, file],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(process)
            stack.callback(_end, process)
        yield


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)


def main(source: Path) -> None:
    pynvml.nvmlInit()
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(pynvml.nvmlDeviceGetHandleByIndex(0))
    build(str(find_tool("nvcc")), source, 10 * major + minor)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
