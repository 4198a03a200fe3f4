"""What the providers with kernels of their own share, whatever language the kernels are in."""

from gemmbench_kernels.config import KernelConfig, Launcher
from gemmbench_kernels.elements import CACHE_LINE_BITS, is_fp8, is_integer
from gemmbench_kernels.provider import KernelProvider, missing_library

__all__ = [
    "CACHE_LINE_BITS",
    "KernelConfig",
    "KernelProvider",
    "Launcher",
    "is_fp8",
    "is_integer",
    "missing_library",
]
