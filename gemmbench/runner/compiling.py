"""Compile on all cores before the timing, which has only one."""

import collections
import math
import os
import threading
import time
from collections.abc import Callable, Sequence

import psutil

from gemmbench.core.device import Device
from gemmbench.core.dtypes import cdiv
from gemmbench.core.errors import GemmbenchError
from gemmbench.plugins.specs import Entry
from gemmbench.workers.process import WorkerLost
from gemmbench.workers.worker import DeviceWorker

_KERNELS_WORTH_A_PROCESS = 3
_HOST_BYTES, _DEVICE_BYTES = 2 * 2**30, 4 * 2**30  # to set aside for each compiling process


def precompile(
    worker: DeviceWorker,
    work: Sequence[Entry],
    jobs: int | None,
    seconds: float = math.inf,
    done: Callable[[], None] = lambda: None,
) -> int:
    """Fill the backends' compile caches on all cores, and return how much of `work` was reached.

    The processes work in order for at most `seconds`, and have gone on return. Failures are left for the
    real run to meet and report.
    """
    jobs = min(jobs or _default_jobs(worker.device()), cdiv(len(work), _KERNELS_WORTH_A_PROCESS))
    if jobs < 2:
        return len(work)
    queue = collections.deque(work)

    def drain() -> None:
        process = None
        try:
            process = worker.start_process()
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                process.call("compile", queue.popleft(), 1 / jobs, step=worker.timeout)
                done()
        except (IndexError, WorkerLost, GemmbenchError):
            pass  # no work is left, or the other processes take it
        finally:
            if process:
                process.close()

    threads = [threading.Thread(target=drain, daemon=True) for _ in range(jobs)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return len(work) - len(queue)


def _default_jobs(device: Device) -> int:
    if not device.is_gpu:
        return 1
    room = min(psutil.virtual_memory().available // _HOST_BYTES, device.memory_bytes // _DEVICE_BYTES)
    return max(1, min(len(os.sched_getaffinity(0)), room))
