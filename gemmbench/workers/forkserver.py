"""A process that imports torch once and forks each worker, which so starts in milliseconds.

It never opens a GPU. multiprocessing's own fork server would run the caller's script again in every worker.
"""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import logging
import os
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main(requests: socket.socket) -> None:
    """Each request is four descriptors. The server ends when the caller does, and only then."""
    gc.disable()  # collections would take an eighth of the import, and find next to nothing
    importlib.import_module("gemmbench.workers.service")
    gc.freeze()  # or a worker's first full collection would copy every page that holds an object
    gc.enable()
    for number in (*_STOPS, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        _fork(partial(_supervise, requests, *descriptors))
        for descriptor in descriptors:
            os.close(descriptor)


def _fork(child: Callable[[], None]) -> int:
    with warnings.catch_warnings(action="ignore"):  # of OpenBLAS's threads, which are safe to fork
        pid = os.fork()
    if not pid:
        try:
            child()
            os._exit(0)  # a broken CUDA context can hang an orderly exit
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    return pid


def _supervise(requests: socket.socket, control: int, channel: int, output: int, tracebacks: int) -> None:
    """Run one worker until it ends or `control` closes, as it does however the caller dies.

    Then kill all that the worker started, and send its exit status. As a subreaper, this process inherits
    even a daemon that has left the worker's session.
    """
    requests.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    worker = _fork(partial(_work, control, channel, output, tracebacks))
    os.close(channel)

    def kill_when_told() -> None:
        with contextlib.suppress(OSError):
            os.read(control, 1)
            os.kill(worker, signal.SIGKILL)

    threading.Thread(target=kill_when_told, daemon=True).start()
    status = next(status for pid, status in iter(os.wait, None) if pid == worker)
    while orphans := psutil.Process().children(recursive=True):
        for orphan in orphans:
            with contextlib.suppress(psutil.NoSuchProcess):
                orphan.kill()
        os.wait()
    with contextlib.suppress(OSError):
        os.write(control, b"%d" % os.waitstatus_to_exitcode(status))


def _work(control: int, channel: int, output: int, tracebacks: int) -> None:
    from gemmbench.workers.service import serve

    os.close(control)
    os.setsid()
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    for number in _STOPS:
        signal.signal(number, signal.SIG_DFL)
    for descriptor in (channel, output, tracebacks):
        os.set_inheritable(descriptor, False)
    for standard in (1, 2):
        os.dup2(output, standard)
    with open(tracebacks, "a", encoding="utf-8", errors="backslashreplace") as file:
        faulthandler.enable(file)
        log = logging.getLogger("gemmbench")
        log.addHandler(logging.StreamHandler(file))
        log.propagate = False
        with contextlib.suppress(EOFError, ConnectionError):
            serve(Connection(channel))


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)
