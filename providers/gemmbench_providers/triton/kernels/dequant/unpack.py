"""From the words of `gemmbench_providers.common.weights` to 16-bit weights, two in each instruction.

Triton keeps all of this in the tensor cores' own layout only while it stems from loads and constants. One
scalar or `tl.arange` among the operands sends every weight through shared memory a second time.
"""

import triton
import triton.language as tl


@triton.jit
def _halves(word: tl.tensor, dtype: tl.constexpr, PTX: tl.constexpr) -> tl.tensor:
    if PTX:  # or LLVM would mask each half on its own, and join them again
        low, high = tl.inline_asm_elementwise(
            "mov.b32 {$0, $1}, $2;", "=h,=h,r", [word], (tl.int16, tl.int16), is_pure=True, pack=1
        )
    else:
        low, high = word.to(tl.int16), (word >> 16).to(tl.int16)
    return tl.join(low, high).to(dtype, bitcast=True)


@triton.jit
def fp4_scales(scales: tl.tensor, FIRST: tl.constexpr, SCALE: tl.constexpr, PTX: tl.constexpr) -> tl.tensor:
    """Every other byte of each word as a bf16, in a new last dimension."""
    two = scales >> 8 * FIRST & 0x00FF00FF
    return _halves(two << 7 if SCALE == "e8m0" else two << 4 | 0x70007000, tl.bfloat16, PTX)


@triton.jit
def _uint4(
    words: tl.tensor, scales: tl.tensor, PLANE: tl.constexpr, dtype: tl.constexpr, PTX: tl.constexpr
) -> tl.tensor:
    """In the last bits of 128 in bf16, or of 1024 in fp16, a code adds itself. So does its zero point."""
    words >>= 4 * PLANE
    offset = words & 0 | (0x43004300 if dtype == tl.bfloat16 else 0x64006400)  # in the words' layout
    if PTX:  # with two constants, ptxas would take two instructions
        bits = tl.inline_asm_elementwise(
            "lop3.b32 $0, $1, 0x000F000F, $2, 0xEA;",
            "=r,r,r",
            [words, offset],
            tl.uint32,
            is_pure=True,
            pack=1,
        )
    else:
        bits = words & 0x000F000F | offset
    zero = scales.to(tl.int16).to(dtype, bitcast=True)
    return _halves(bits, dtype, PTX) - tl.join(zero, zero)


@triton.jit
def _e2m1(words: tl.tensor, PLANE: tl.constexpr, PTX: tl.constexpr) -> tl.tensor:
    """In a bf16's sign and at the foot of its exponent, a code is its own value times 2^-126."""
    if PLANE < 3:
        bits = words << 3 * PLANE & 0x81C081C0
    else:
        bits = (words << 1 & 0x80008000) | (words >> 5 & 0x01000100) | (words >> 4 & 0x00C000C0)
    return _halves(bits, tl.bfloat16, PTX)


@triton.jit
def int4_scale(scales: tl.tensor, SCALE: tl.constexpr) -> tl.tensor:
    return (scales >> 16).to(tl.int16).to(tl.bfloat16 if SCALE == "bf16" else tl.float16, bitcast=True)


@triton.jit
def plane(
    words: tl.tensor,
    scales: tl.tensor,
    PLANE: tl.constexpr,
    SCALE: tl.constexpr,
    SCALED: tl.constexpr,
    PTX: tl.constexpr,
) -> tl.tensor:
    """Two weights of each word, in a new last dimension. Gluon calls this too, so it names no shape."""
    if SCALE == "e8m0" or SCALE == "fp8":
        weights = _e2m1(words, PLANE, PTX)
    else:
        weights = _uint4(words, scales, PLANE, tl.bfloat16 if SCALE == "bf16" else tl.float16, PTX)
        scales = int4_scale(scales, SCALE)
    return weights * tl.join(scales, scales) if SCALED else weights


@triton.jit
def _plane(
    words: tl.tensor,
    scales: tl.tensor,
    PLANE: tl.constexpr,
    SCALE: tl.constexpr,
    SCALED: tl.constexpr,
    PTX: tl.constexpr,
) -> tl.tensor:
    if SCALE == "e8m0":  # a scale for each chunk
        own = tl.join(fp4_scales(scales, 0, SCALE, PTX), fp4_scales(scales, 1, SCALE, PTX))
        own = own.reshape(scales.shape[0], 1, scales.shape[2], 4)
    elif SCALE == "fp8":  # two for each
        own = fp4_scales(scales, PLANE // 2, SCALE, PTX)
    else:
        own = scales[:, :, :, None]
    return plane(words, own, PLANE, SCALE, SCALED, PTX)


@triton.jit
def unpack_fp8(words: tl.tensor, PTX: tl.constexpr) -> tl.tensor:
    """[N, K], still to be scaled. Placed as an e2m1 code is, an e4m3 code is its own value times 2^-120."""
    words = words.to(tl.uint32)
    first = _halves(words & 0x87F087F0, tl.bfloat16, PTX)
    second = _halves((words << 4 & 0x80F080F0) | (words >> 4 & 0x07000700), tl.bfloat16, PTX)
    weights = (tl.join(first, second) * tl.full((), 2.0**120, tl.bfloat16)).permute(0, 2, 4, 1, 3)
    return weights.reshape(words.shape[0], weights.numel // words.shape[0])


@triton.jit
def unpack(
    words: tl.tensor, scales: tl.tensor, SCALE: tl.constexpr, SCALED: tl.constexpr, PTX: tl.constexpr
) -> tl.tensor:
    """[N, K] from words [N, 4 threads, chunks] and scales [N, words]. No value leaves its thread."""
    N: tl.constexpr = words.shape[0]
    words = words.to(tl.uint32).reshape(N, 4, scales.shape[1], words.shape[2] // scales.shape[1])
    scales = scales.to(tl.uint32)[:, None, :]
    even = tl.join(_plane(words, scales, 0, SCALE, SCALED, PTX), _plane(words, scales, 2, SCALE, SCALED, PTX))
    odd = tl.join(_plane(words, scales, 1, SCALE, SCALED, PTX), _plane(words, scales, 3, SCALE, SCALED, PTX))
    weights = tl.join(even, odd).permute(0, 2, 3, 5, 6, 1, 4)
    return weights.reshape(N, weights.numel // N)
