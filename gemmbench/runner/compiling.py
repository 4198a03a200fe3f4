"""Compile on all cores before the timing, which has only one."""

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
from gemmbench.runner.job import Job
from gemmbench.workers.pool import WorkerPool
from gemmbench.workers.process import WorkerLost
from gemmbench.workers.worker import DeviceWorker

_KERNELS_WORTH_A_PROCESS = 3
_HOST_BYTES, _DEVICE_BYTES = 2 * 2**30, 4 * 2**30  # to set aside for each compiling process


def compile_on_hosts(job: Job, pool: WorkerPool, work: Sequence[Entry], seconds: float = math.inf) -> int:
    """Each host compiles its own part, on one of its workers. Returns about how far they all got."""
    job.observer.phase("compiling", len(work))
    homes = [pool.home(entry.problem) for entry in work]
    leads = {worker.host: worker for worker in reversed(pool.workers)}

    def share_done(worker: DeviceWorker) -> float:
        part = [entry for entry, home in zip(work, homes, strict=True) if home == worker.host]
        progress = [job.observer.advance] * (worker.host == DeviceWorker.host)  # Ray cannot call back
        return worker.do(precompile, part, job.jobs, seconds, *progress) / len(part) if part else 1

    return round(len(work) * min(pool.each(share_done, list(leads.values())).values(), default=1))


def precompile(
    worker: DeviceWorker,
    work: Sequence[Entry],
    jobs: int | None,
    seconds: float = math.inf,
    done: Callable[[], None] = lambda: None,
) -> int:
    """Fill the backends' compile caches on all cores, and return how much of `work` was reached.

    Given `seconds`, the processes work in order for at most that long. Otherwise each keeps to one provider
    while that has work left, since importing a library can take as long as several builds. The processes have
    exited when this returns. Failures are left for the real run to meet and report.
    """
    jobs = min(jobs or _default_jobs(worker.device()), cdiv(len(work), _KERNELS_WORTH_A_PROCESS))
    if jobs < 2:
        return len(work)
    queue, taking = list(work), threading.Lock()

    def take(last: Entry | None) -> Entry:
        wanted = last.plugin.spec if last and seconds == math.inf else None
        with taking:
            return queue.pop(next((i for i, entry in enumerate(queue) if entry.plugin.spec == wanted), 0))

    def drain() -> None:
        process = entry = None
        try:
            process = worker.start_process()
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                process.call("compile", entry := take(entry), 1 / jobs, step=worker.timeout)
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
