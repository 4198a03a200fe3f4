"""This process's CUDA context, through the driver and without torch."""

import contextlib
import ctypes
import re
import threading

from gemmbench.core.device import Device


def has_context(device: Device) -> bool:
    """Whether it has the card open, as a script with a model on it does. Asking does not start CUDA."""
    if device.vendor != "nvidia":
        return False
    driver, card, flags, active = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    if driver.cuDeviceGet(ctypes.byref(card), device.index) == 0:  # it fails until CUDA has been started
        driver.cuDevicePrimaryCtxGetState(card, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)


def warm_up(device: str) -> None:
    """Create the CUDA context while Triton loads and hashes its own 400 MB library, for its cache keys.

    torch and the ceilings would do each in turn anyway, so any failure is left for them to meet and report.
    """
    if not (card := re.fullmatch(r"auto|cuda(?::(\d{1,4}))?", device)):
        return
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    context = threading.Thread(target=_create_context, args=(driver, int(card[1] or 0)))
    context.start()
    with contextlib.suppress(Exception):
        from triton.runtime.cache import triton_key

        triton_key()
    context.join()


def _create_context(driver: ctypes.CDLL, index: int) -> None:
    """The primary context, which torch then takes. Unlike torch's calls, ctypes' let other threads run."""
    card, context = ctypes.c_int(), ctypes.c_void_p()
    if driver.cuInit(0) == 0 and driver.cuDeviceGet(ctypes.byref(card), index) == 0:
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), card)
