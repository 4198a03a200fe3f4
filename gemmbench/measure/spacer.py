"""What stands between the timed calls in a graph, as a model's other layers would."""

import torch

from gemmbench.core.device import Device

KERNEL = "bitwise_not"
"""Part of the spacer's name, which no GEMM's kernel has."""

_PLACES, _STRIDE = 64, 49 * 1024


class Spacer:
    """A small ordinary kernel, as a norm is. No call can then start under the end of the one before."""

    def __init__(self, device: Device) -> None:
        self._values = torch.zeros(4096, dtype=torch.int16, device=device.id)
        self()  # loads the kernel, which must not happen during a capture

    def __call__(self) -> None:
        self._values.bitwise_not_()


class Shifter:
    """Holds a little more memory before each call, so that small temporaries do not keep one address.

    Where the quantised A lies moves some cuBLAS kernels by 8%, just as the operands' own addresses do.
    """

    def __init__(self, device: Device) -> None:
        self._place, self._held = device.id, list[torch.Tensor]()

    def __call__(self) -> None:
        if len(self._held) == _PLACES:
            self._held.clear()
        self._held.append(torch.empty(_STRIDE, dtype=torch.int8, device=self._place))
