"""Ask the driver about this process, without torch and without starting CUDA."""

import ctypes

from gemmbench.core.device import Device


def has_context(device: Device) -> bool:
    """Whether it has the card open, as a script with a model on it does."""
    if device.vendor != "nvidia":
        return False
    driver, card, flags, active = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    if driver.cuDeviceGet(ctypes.byref(card), device.index) == 0:  # it fails until CUDA has been started
        driver.cuDevicePrimaryCtxGetState(card, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)
