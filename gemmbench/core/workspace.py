"""Scratch memory that calls on different streams, or in different CUDA graphs, never share."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any, Generic, TypeVar

import torch

from gemmbench.core.device import Device

Scratch = TypeVar("Scratch")

_SAME_STREAM = ContextVar("replayed_on_the_capturing_stream", default=False)


class Workspace(Generic[Scratch]):
    """Calls `allocate` once for each stream, and once in each graph that is captured.

    A graph can be replayed on any stream, beside the stream that captured it. So it gets scratch from its
    own memory pool, which lives as long as it does. Any zeroing is then repeated once in each replay.
    """

    def __init__(self, device: Device, allocate: Callable[[], Scratch]) -> None:
        self._index, self._allocate = None if device.id == "cpu" else device.index, allocate
        self._scratch: dict[tuple[int, bool], tuple[int, Scratch]] = {}
        self.get()

    def get(self) -> Scratch:
        """The scratch for a call that is about to be queued on the current stream."""
        stream = capture = 0
        if self._index is not None:
            stream = torch._C._cuda_getCurrentRawStream(self._index)
            if torch._C._cuda_isCurrentStreamCapturing() and not _SAME_STREAM.get():
                capture = _capture_id(stream)
        known = self._scratch.get((stream, capture > 0))
        if known is None or known[0] != capture:
            with torch.inference_mode(False):  # or it could not be written outside that mode
                known = self._scratch[stream, capture > 0] = capture, self._allocate()
        return known[1]


@contextlib.contextmanager
def replayed_on_the_capturing_stream() -> Iterator[None]:
    """Graphs captured in this block use their stream's scratch, so they hold nothing but the calls."""
    token = _SAME_STREAM.set(True)
    try:
        yield
    finally:
        _SAME_STREAM.reset(token)


@cache
def _capture_info() -> Any:
    """torch has no call for it."""
    if torch.version.hip:
        return ctypes.CDLL("libamdhip64.so").hipStreamGetCaptureInfo
    return ctypes.CDLL("libcuda.so.1").cuStreamGetCaptureInfo


def _capture_id(stream: int) -> int:
    """A positive number that no other capture of this process has."""
    status, number = ctypes.c_int(), ctypes.c_uint64()
    if error := _capture_info()(ctypes.c_void_p(stream), ctypes.byref(status), ctypes.byref(number)):
        raise RuntimeError(f"cannot identify the graph that is being captured: driver error {error}")
    return number.value + 1
