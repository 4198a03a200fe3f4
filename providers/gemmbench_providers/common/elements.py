"""What kernels ask about an element type."""

from gemmbench import ELEMENTS, Problem

CACHE_LINE_BITS = 8 * 128
"""The usual step along K: a full cache line from each row, and the widest shared-memory swizzle."""

INT4_DTYPES = ("bf16_int4", "fp16_int4", "bf16_int4_sym", "fp16_int4_sym")


def is_integer(element: str) -> bool:
    return ELEMENTS[element].precision is None


def is_int4(element: str) -> bool:
    return ELEMENTS[element].bits == 4 and is_integer(element)


def is_fp8(element: str) -> bool:
    return ELEMENTS[element].bits == 8 and not is_integer(element)


def promotes(problem: Problem) -> bool:
    """Whether each step's product is added to a second accumulator. Integer sums are exact without one."""
    return problem.recipe.scaled and not is_integer(problem.recipe.accumulator) and not problem.fast_accum


def unswappable(problem: Problem) -> str | None:
    """Why a decode kernel cannot give the tensor cores B in A's place. They transpose only 16 bits."""
    if problem.layout == "nt" or (problem.layout == "nn" and problem.recipe.b_format.bits == 16):
        return None
    return "the decode kernel needs layout nt, or nn with 16-bit weights"
