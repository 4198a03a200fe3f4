"""A worker's main loop. It ties its life to the parent's before the slow imports."""

import contextlib
import ctypes
import faulthandler
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection

from gemmbench.errors import GemmbenchError
from gemmbench.measure.outcome import DeviceLost

_PR_SET_PDEATHSIG = 1


def serve(descriptor: int, parent: int) -> None:
    if sys.platform == "linux":  # even after kill -9, and even while stuck in a kernel
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    faulthandler.enable()
    os.set_inheritable(descriptor, False)
    channel = Connection(descriptor)
    # The parent's path, so that a provider class passed from Python can be imported here.
    inherited = channel.recv()
    sys.path += [entry for entry in inherited if entry not in sys.path]

    from gemmbench.runner.worker import Service

    service = Service(announce=lambda index: channel.send(("step", index)))
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = channel.recv()
            try:
                channel.send(("done", getattr(service, method)(*arguments)))
            except GemmbenchError as error:
                channel.send(("refused", error))
            except Exception as error:
                traceback.print_exc()
                channel.send(("fatal", str(error) if isinstance(error, DeviceLost) else repr(error)))
                return


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
    os._exit(0)  # a broken CUDA context can hang an orderly exit
