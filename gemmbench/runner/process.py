"""The parent's handle on one worker process."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from multiprocessing import Pipe
from typing import IO, Any

from gemmbench.errors import NothingMeasuredError, one_line

HARNESS_TIMEOUT = 300.0
"""The least patience with steps that are no provider's fault, such as starting torch."""


class WorkerLost(Exception):
    """The worker died or hung, and has been killed."""

    def __init__(self, status: str, reason: str, blamed: int | None) -> None:
        super().__init__(reason)
        self.status, self.blamed = status, blamed


class Worker:
    def __init__(self, log: IO[bytes]) -> None:
        self._channel, theirs = Pipe()
        started: Future[subprocess.Popen[bytes]] = Future()

        def keep() -> None:
            """The kernel kills a worker when the thread that started it ends, so this one outlives it."""
            try:
                process = subprocess.Popen(
                    # -P: a stray torch.py in the current folder must not be imported.
                    [
                        sys.executable,
                        "-P",
                        "-u",
                        "-m",
                        "gemmbench.runner.serve",
                        str(theirs.fileno()),
                        str(os.getpid()),
                    ],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    # Ctrl-C is the parent's to handle, and killing the group takes the compilers along.
                    start_new_session=True,
                )
            except OSError as error:
                started.set_exception(NothingMeasuredError(f"cannot start a worker: {error.strerror}"))
            else:
                started.set_result(process)
                process.wait()

        threading.Thread(target=keep, daemon=True).start()
        with theirs:
            self._process = started.result()
        self._channel.send([os.path.abspath(entry) for entry in sys.path])

    def call(
        self, method: str, *arguments: Any, patience: float = HARNESS_TIMEOUT, step: float | None = None
    ) -> Any:
        """Call a `Service` method. Each provider's step may take `step` seconds, all else `patience`."""
        blamed: int | None = None
        try:
            self._channel.send((method, arguments))
            while True:
                limit = step if step and blamed is not None else patience
                if not self._wait(limit):
                    self.close()
                    raise WorkerLost("timeout", f"no answer within {limit:g} s (see --timeout)", blamed)
                kind, content = self._channel.recv()
                if kind == "done":
                    return content
                if kind == "refused":
                    raise content
                if kind == "fatal":
                    self.close()
                    raise WorkerLost("crashed", one_line(content), blamed)
                blamed = content
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self.close()
            raise WorkerLost("crashed", _cause_of_death(self._process.returncode), blamed) from None

    def _wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._channel.poll(min(1.0, max(0.0, deadline - time.monotonic()))):
            if self._process.returncode is not None and not self._channel.poll():
                raise EOFError  # a child of the dead worker still holds the pipe open
            if time.monotonic() >= deadline:
                return False
        return True

    def kill(self) -> None:
        """Safe from any thread."""
        if not self._channel.closed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def wait(self) -> None:
        """Returns once the process has gone, and the device is free."""
        self._process.wait()

    def close(self) -> None:
        self.kill()
        self.wait()
        self._channel.close()


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"the worker process exited with status {code}"
    hint = ", perhaps for lack of host memory" if code == -signal.SIGKILL else ""
    return f"the worker process died of signal {-code} ({signal.strsignal(-code)}){hint}"
