"""Fill the backends' compile caches on all cores, before any timing starts."""

import collections
import os
import threading
from collections.abc import Callable, Sequence
from typing import IO

import psutil

from gemmbench.device import Device
from gemmbench.errors import GemmbenchError
from gemmbench.problem import Problem, cdiv
from gemmbench.runner.process import Worker, WorkerLost
from gemmbench.runner.station import Entry
from gemmbench.settings import Settings

_JOBS_WORTH_A_PROCESS = 3
_HOST_BYTES, _DEVICE_BYTES = 2 * 2**30, 4 * 2**30  # to set aside for each process


def default_jobs(device: Device) -> int:
    if not device.is_gpu:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(
        1, min(cores, psutil.virtual_memory().available // _HOST_BYTES, device.memory_bytes // _DEVICE_BYTES)
    )


def precompile(
    work: Sequence[tuple[Problem, Entry]],
    device: Device,
    settings: Settings,
    jobs: int,
    log: IO[bytes],
    done: Callable[[], None],
) -> None:
    """Returns when every helper process has gone. Failures are left for the real run to meet and report."""
    jobs = min(jobs, cdiv(len(work), _JOBS_WORTH_A_PROCESS))
    if jobs < 2:
        return
    queue = collections.deque(work)
    workers: list[Worker] = []
    threads = [
        threading.Thread(target=_drain, args=(queue, workers, device, settings, 1 / jobs, log, done))
        for _ in range(jobs)
    ]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        queue.clear()
        while running := [thread for thread in threads if thread.is_alive()]:
            for worker in workers:
                worker.kill()
            running[0].join(0.1)


def _drain(
    queue: collections.deque[tuple[Problem, Entry]],
    workers: list[Worker],
    device: Device,
    settings: Settings,
    share: float,
    log: IO[bytes],
    done: Callable[[], None],
) -> None:
    workers.append(worker := Worker(log))
    try:
        worker.call("open", device.id, settings)
        while True:
            problem, entry = queue.popleft()
            worker.call("compile", problem, entry.plugin, entry.pins, share, step=settings.timeout)
            done()
    except (IndexError, WorkerLost, GemmbenchError):
        pass  # no work is left, or the other processes take it
    finally:
        worker.close()
