"""The caller's handle on one worker process."""

import atexit
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from multiprocessing import Pipe
from typing import Any

from gemmbench.core.errors import NothingMeasuredError, one_line

HARNESS_TIMEOUT = 300.0
"""The least patience with steps that are no provider's fault, such as starting torch."""

_MOST_LOG = 4 * 2**20  # from each end of each file
_STOPS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
# Variables that Python, the linker, torch or its math libraries read as they load.
_READ_AT_IMPORT = (
    *("PYTHON", "LD_", "MALLOC_", "TORCH", "PYTORCH", "ATEN_", "CUDA_", "HIP_", "ROCR_"),
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "DNNL_", "ONEDNN_"),
)


class WorkerLost(Exception):
    """The worker died or hung, and is gone with all that it started."""

    def __init__(self, status: str, reason: str, blamed: int | None, killed: bool = False) -> None:
        super().__init__(reason)
        self.status, self.blamed = status, blamed
        self.killed = killed
        """By a signal from outside, such as a scheduler's or that of the kernel when memory runs out."""


class WorkerLog:
    """What workers print, and apart from that their tracebacks, so that no amount of printing drowns one."""

    def __init__(self) -> None:
        self.files = [tempfile.TemporaryFile("a+b") for _ in range(2)]  # noqa: SIM115

    def read(self) -> bytes:
        text = b""
        for descriptor in (file.fileno() for file in self.files):
            end = max(_MOST_LOG, os.fstat(descriptor).st_size - _MOST_LOG)
            gap = b"\n[%d bytes left out]\n" % (end - _MOST_LOG) if end > _MOST_LOG else b""
            text += os.pread(descriptor, _MOST_LOG, 0) + gap + os.pread(descriptor, _MOST_LOG, end)
        return text

    def close(self) -> None:
        for file in self.files:
            file.close()


class _ForkServer:
    """Kept for the caller's whole life, so that only its first run waits for torch."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket
        self._variables: dict[str, str] = {}
        self._first_log: WorkerLog | None = None

    def start_early(self) -> None:
        """Let torch be imported while the caller is still importing its own modules."""
        with self._lock:
            self._first_log = WorkerLog()
            self._start_if_needed(self._first_log)
            atexit.register(self._end_if_unused)

    def _end_if_unused(self) -> None:
        if self._process and self._first_log:
            self._process.kill()

    def new_log(self) -> WorkerLog:
        """The first worker's has whatever went wrong as the server started."""
        with self._lock:
            log, self._first_log = self._first_log, None
        return log or WorkerLog()

    def fork(self, control: int, channel: int, log: WorkerLog) -> None:
        with self._lock:
            self._start_if_needed(log)
            socket.send_fds(self._socket, [b"."], [control, channel, *(file.fileno() for file in log.files)])

    def _start_if_needed(self, log: WorkerLog) -> None:
        variables = {name: value for name, value in os.environ.items() if name.startswith(_READ_AT_IMPORT)}
        if self._process:
            if self._process.poll() is None and self._variables == variables:
                return
            self._socket.close()
            self._process.wait()
        self._socket, theirs = socket.socketpair()
        self._variables = variables
        with theirs:
            # -P: a stray torch.py in the current folder must not be imported.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "gemmbench.workers.forkserver", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log.files[0],
                stderr=log.files[0],
                start_new_session=True,  # Ctrl-C is the caller's to handle
            )


SERVER = _ForkServer()


class WorkerProcess:
    def __init__(self, log: WorkerLog) -> None:
        self._closing = threading.Lock()
        self._status: int | None = None
        (self._channel, channel), (self._control, control) = Pipe(), socket.socketpair()
        with channel, control:
            try:
                SERVER.fork(control.fileno(), channel.fileno(), log)
            except OSError as error:
                raise NothingMeasuredError(f"cannot start a worker: {error.strerror}") from None

    def call(
        self, method: str, *arguments: Any, patience: float = HARNESS_TIMEOUT, step: float | None = None
    ) -> Any:
        """Call a `Service` method. Each provider's step may take `step` seconds, all else `patience`."""
        blamed, limit = None, patience
        try:
            self._channel.send((method, arguments))
            while self._channel.poll(limit):
                kind, content = self._channel.recv()
                if kind == "done":
                    return content
                if kind == "refused":
                    raise content
                if kind == "fatal":
                    self.close()
                    raise WorkerLost("crashed", one_line(content), blamed)
                blamed, build_seconds = content
                limit = (step if step and blamed is not None else patience) + build_seconds
        except (EOFError, OSError):
            self.close()
            killed = self._status is not None and -self._status in _STOPS
            raise WorkerLost("crashed", _cause_of_death(self._status), blamed, killed) from None
        self.close()
        raise WorkerLost("timeout", f"no answer within {limit:g} s (see --timeout)", blamed)

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Returns once the process and its children have gone. Safe from any thread."""
        self.kill()
        with self._closing, contextlib.suppress(OSError, ValueError), self._control:
            self._control.settimeout(60)
            self._status = int(self._control.recv(16))


def _cause_of_death(status: int | None) -> str:
    if status is None or status >= 0:
        return "the worker process exited" + ("" if status is None else f" with status {status}")
    hint = ", perhaps for lack of host memory" if status == -signal.SIGKILL else ""
    return f"the worker process died of signal {-status} ({signal.strsignal(-status)}){hint}"
