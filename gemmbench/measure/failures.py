"""Turn an exception into a row's status and reason."""

import logging
import traceback
from pathlib import Path

import torch

from gemmbench.core.device import Device
from gemmbench.core.errors import InputError, one_line
from gemmbench.core.provider import Unsupported
from gemmbench.measure.hardware import synchronize
from gemmbench.measure.outcome import DeviceLost, Outcome
from gemmbench.verify.compare import WrongResult

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "ALLOC_FAILED")

log = logging.getLogger("gemmbench")
"""For tracebacks. A worker keeps them apart from what providers print, which could drown them."""


def describe(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return one_line(f"{type(error).__name__}: {error}") + place


def failure(error: BaseException, device: Device) -> Outcome:
    """Raises DeviceLost if the error has taken the CUDA context with it."""
    try:
        synchronize(device)
    except RuntimeError as fatal:
        raise DeviceLost(one_line(str(fatal).partition("\n")[0])) from error
    if isinstance(error, Unsupported):
        return Outcome("unsupported", one_line(str(error)) or "declined without a reason")
    if isinstance(error, WrongResult):
        return Outcome("wrong", one_line(str(error)), rel_error=error.rel_error)
    if isinstance(error, InputError):
        return Outcome("error", one_line(str(error)))
    log.error("", exc_info=error)
    oom = isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        s in str(error) for s in _OUT_OF_MEMORY
    )
    return Outcome("oom" if oom else "error", describe(error), retry_alone=oom)
