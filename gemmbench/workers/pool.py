"""Several workers of one kind, working off one queue."""

import collections
import contextlib
import queue
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from gemmbench.core.errors import GemmbenchError, InputError
from gemmbench.workers.worker import DeviceWorker

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_TRIES = 3


class NodeLost(GemmbenchError):
    """A worker's whole machine has gone. That is no fault of its task, which can be done elsewhere."""


class WorkerPool:
    """Workers are called from threads; results come back to the caller's thread as they finish."""

    def __init__(self, workers: Sequence[DeviceWorker], warn: Callable[[str], None]) -> None:
        self.workers, self._warn = list(workers), warn
        self._results = queue.SimpleQueue[tuple[DeviceWorker, Any, Any, BaseException | None]]()

    def _begin(self, worker: DeviceWorker, action: Callable[[], Any], task: Any = None) -> None:
        def work() -> None:
            try:
                self._results.put((worker, task, action(), None))
            except BaseException as error:
                self._results.put((worker, task, None, error))

        threading.Thread(target=work, daemon=True).start()

    def _finish(self) -> tuple[DeviceWorker, Any, Any, bool]:
        """The next worker to finish, its task and result, and whether it is still there."""
        worker, task, result, error = self._results.get()
        if isinstance(error, NodeLost):
            self.workers.remove(worker)
            if not self.workers:
                raise GemmbenchError(
                    f"{error}, and no worker is left. Any finished rows are kept; go on with --resume"
                )
            self._warn(f"{error}; its work is done again elsewhere")
        elif error:
            raise error
        return worker, task, result, error is None

    def each(
        self, action: Callable[[DeviceWorker], Result], workers: Sequence[DeviceWorker] | None = None
    ) -> dict[DeviceWorker, Result]:
        """Do the same on every worker at once, or on those given."""
        chosen = list(self.workers if workers is None else workers)
        for worker in chosen:
            self._begin(worker, partial(action, worker))
        found = {worker: result for worker, _, result, alive in (self._finish() for _ in chosen) if alive}
        return {worker: found[worker] for worker in chosen if worker in found}

    def home(self, key: object) -> str:
        """The host that compiles for `key`, and so had best measure it."""
        hosts = sorted({worker.host for worker in self.workers})
        return hosts[zlib.crc32(repr(key).encode()) % len(hosts)]

    def share(
        self,
        tasks: Iterable[Task],
        action: Callable[[DeviceWorker, Task], Result],
        key: Callable[[Task], object] = lambda _: None,
    ) -> Iterator[tuple[Task, DeviceWorker, Result]]:
        """Do each task once. A free worker takes one whose home is its own host, or else any other."""
        waiting: dict[str, collections.deque[tuple[Task, int]]] = collections.defaultdict(collections.deque)
        for task in tasks:
            waiting[self.home(key(task))].append((task, 1))
        idle, busy = list(reversed(self.workers)), 0
        while any(waiting.values()) or busy:
            while idle and any(waiting.values()):
                worker = idle.pop()
                task, tries = (waiting[worker.host] or max(waiting.values(), key=len)).popleft()
                self._begin(worker, partial(action, worker, task), (task, tries))
                busy += 1
            worker, (task, tries), result, alive = self._finish()
            busy -= 1
            if alive:
                idle.append(worker)
                yield task, worker, result
            elif tries < _MOST_TRIES:
                waiting[self.home(key(task))].appendleft((task, tries + 1))
            else:
                raise GemmbenchError(f"{_MOST_TRIES} workers were lost on the same problem, so the run stops")


@contextlib.contextmanager
def local_workers(devices: str, timeout: float) -> Iterator[list[DeviceWorker]]:
    names = [name.strip() for name in devices.split(",")]
    cards = ["cuda:0" if name in ("auto", "all", "cuda") else name for name in names if name != "cpu"]
    if len(set(cards)) < len(cards) or (len(names) > 1 and "all" in names):
        raise InputError(
            f"--device {devices} names a GPU twice; two workers on one card would time each other"
        )
    with contextlib.ExitStack() as stack:

        def start(name: str) -> DeviceWorker:
            return stack.enter_context(contextlib.closing(DeviceWorker(name, timeout)))

        workers = [start("auto" if name == "all" else name) for name in names]
        if names == ["all"]:
            workers += [start(f"cuda:{index}") for index in range(1, workers[0].call("gpu_count"))]
        yield workers
