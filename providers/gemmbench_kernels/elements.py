"""What kernels ask about an element type."""

from gemmbench import ELEMENTS

CACHE_LINE_BITS = 8 * 128
"""The usual step along K: a full cache line from each row, and the widest shared-memory swizzle."""


def is_integer(element: str) -> bool:
    return ELEMENTS[element].precision is None


def is_fp8(element: str) -> bool:
    return ELEMENTS[element].bits == 8 and not is_integer(element)
