"""From the words of `gemmbench_providers.common.weights` to 16-bit weights, two in each instruction."""

from typing import Any

import tilelang.language as T

from gemmbench import ELEMENTS, Problem
from gemmbench_providers.common.elements import is_int4
from gemmbench_providers.common.weights import OFFSETS, scale_word_depth

# In C++, the first would take two instructions. The second takes none: its user selects the half.
BIT_OPERATIONS = """
__device__ __forceinline__ unsigned mask_or(unsigned word, unsigned mask, unsigned bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}
__device__ __forceinline__ unsigned half_twice(unsigned word, int high) {
  unsigned short halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  asm("mov.b32 %0, {%1, %1};" : "=r"(word) : "h"(halves[high]));
  return word;
}
"""
_BF16_2_TO_120 = 0x7B80


def _mask_or(word: Any, mask: int, bits: Any) -> Any:
    return T.call_pure_extern("uint32", "mask_or", word, T.uint32(mask), bits)


def _both(bits: int) -> Any:
    return T.uint32(bits << 16 | bits)


def _e2m1(word: Any, plane: int) -> Any:
    """In a bf16's sign and at the foot of its exponent, a code is its own value times 2^-126."""
    if plane < 3:
        return word << 3 * plane & _both(0x81C0)
    return _mask_or(word << 1, 0x80008000, _mask_or(word >> 5, 0x01000100, word >> 4 & _both(0x00C0)))


def _e4m3(word: Any, plane: int) -> Any:
    """Placed in the same way, it is its own value times 2^-120."""
    return _mask_or(word << 4, 0x80F080F0, word >> 4 & _both(0x0700)) if plane else word & _both(0x87F0)


def scale_of_product(problem: Problem, word: Any) -> Any:
    if not is_int4(problem.recipe.b):
        return T.reinterpret(word, "float32")
    return T.cast(
        T.reinterpret(T.cast(word >> 16, "uint16"), ELEMENTS[problem.recipe.a].torch_name), "float32"
    )


def pair(problem: Problem, words: Any, scales: Any, row: int, k: int, scaled: bool) -> Any:
    """The two weights that this thread holds of the eight from `k` on."""
    weights = problem.recipe.b_format
    planes = 16 // weights.bits
    word, plane = words[row, k // 8 // planes], k // 8 % planes
    scale = scales[row, k // scale_word_depth(problem)]

    dtype = ELEMENTS[problem.recipe.a].torch_name

    def floats(bits: Any) -> Any:
        return T.reinterpret(bits, f"{dtype}x2")

    def twice(bits: Any, half: int) -> Any:
        return floats(T.call_pure_extern("uint32", "half_twice", bits, half))

    if is_int4(weights.element):  # the offset is in the zero point too
        codes = _mask_or(word >> 4 * plane, 0x000F000F, _both(OFFSETS[problem.recipe.a]))
        values, factor = T.sub2(floats(codes), twice(scale, 0)), twice(scale, 1)
        if not scaled:
            return T.reinterpret(values, "uint32")
    elif weights.bits == 8:
        values, factor = floats(_e4m3(word, plane)), floats(_both(_BF16_2_TO_120))
    else:
        byte = k // (weights.block[1] or 1) % 4
        two = scale >> 8 * (byte % 2) & _both(0xFF)
        two = two << 4 | _both(0x7000) if weights.global_scale else two << 7
        values, factor = floats(_e2m1(word, plane)), twice(two, byte // 2)
    return T.reinterpret(T.mul2(values, factor), "uint32")
