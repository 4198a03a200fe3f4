"""Fill the backends' compile caches on all cores, before any timing starts."""

import collections
import math
import os
import threading
import time
from collections.abc import Callable, Sequence

import psutil

from gemmbench.device import Device
from gemmbench.dtypes import cdiv
from gemmbench.errors import GemmbenchError
from gemmbench.problem import Problem
from gemmbench.runner.entry import Entry
from gemmbench.runner.process import Worker, WorkerLost

_JOBS_WORTH_A_PROCESS = 3
_HOST_BYTES, _DEVICE_BYTES = 2 * 2**30, 4 * 2**30  # to set aside for each process

Work = Sequence[tuple[Problem, Entry]]


def default_jobs(device: Device) -> int:
    if not device.is_gpu:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(
        1, min(cores, psutil.virtual_memory().available // _HOST_BYTES, device.memory_bytes // _DEVICE_BYTES)
    )


def precompile(
    work: Work,
    start: Callable[[], Worker],
    jobs: int,
    timeout: float,
    seconds: float = math.inf,
    done: Callable[[], None] = lambda: None,
) -> int:
    """Compile `work` in order, for at most `seconds` after the processes are up; return how much was reached.

    Every helper process has gone on return. Failures are left for the real run to meet and report.
    """
    jobs = min(jobs, cdiv(len(work), _JOBS_WORTH_A_PROCESS))
    if jobs < 2:
        return len(work)
    queue = collections.deque(work)

    def drain() -> None:
        worker = None
        try:
            worker = start()
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                problem, entry = queue.popleft()
                worker.call("compile", problem, entry.plugin, entry.choice, 1 / jobs, step=timeout)
                done()
        except (IndexError, WorkerLost, GemmbenchError):
            pass  # no work is left, or the other processes take it
        finally:
            if worker:
                worker.close()

    threads = [threading.Thread(target=drain, daemon=True) for _ in range(jobs)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return len(work) - len(queue)
