"""Lay narrow weights out at load time, so that a dequant kernel needs no shuffle and few instructions.

A thread's operand for the tensor cores is pairs of neighbours along K, and four threads share each 8 of K.
So a 32-bit word holds pairs that lie 8 apart, its planes: four of 4-bit codes, or two of fp8.
"""

from typing import NamedTuple

import torch
from torch.nn.functional import pad

from gemmbench import Packed, Problem, Scaled
from gemmbench_providers.common.elements import is_int4

OFFSETS = {"bf16": 0x4300, "fp16": 0x6400}
"""128 and 1024, to which a uint4 in their last bits adds itself."""
# In each half of a word, for each plane: where the bits of a code go, from its lowest.
_PLACES = {
    "uint4": ((0, 1, 2, 3), (4, 5, 6, 7), (8, 9, 10, 11), (12, 13, 14, 15)),
    "e2m1": ((6, 7, 8, 15), (3, 4, 5, 12), (0, 1, 2, 9), (10, 11, 13, 14)),
    "fp8": ((4, 5, 6, 7, 8, 9, 10, 15), (0, 1, 2, 3, 12, 13, 14, 11)),
}
_PLACES["uint4b8"] = _PLACES["uint4"]
_TOP_EXPONENT = 253  # of 2^126 in bf16, which undoes an e2m1 code's place among the subnormals
_E4M3_RANGE = 512
_NEGLIGIBLE = 2.0**-64  # of a column's largest scale. Sums in units of a smaller one could overflow


class Weights(NamedTuple):
    words: torch.Tensor
    """int32 [matrices, tiles, steps, block_n, 4 threads, words]."""
    scales: torch.Tensor
    """int32 [matrices, tiles, steps, block_n, words]."""
    global_scale: torch.Tensor | None
    """float32 [matrices]."""


def narrow_weights(problem: Problem) -> bool:
    """Whether B must be widened to A's type before the tensor cores can take it."""
    return problem.recipe.b_format.bits < problem.recipe.a_format.bits


def scale_word_depth(problem: Problem) -> int:
    """How much of K a word of scales covers. It has one in fp32, one with its zero point, or four bytes."""
    weights = problem.recipe.b_format
    return (weights.block[1] or problem.k) * (4 if weights.element == "e2m1" else 1)


def scales_int4_product(problem: Problem, rows: int, depth: int) -> bool:
    """Whether to scale a tile's product over `depth` of K: with few rows, it is smaller than the weights."""
    return is_int4(problem.recipe.b) and scale_word_depth(problem) == depth and rows <= 16


def laid_out(b: Scaled, problem: Problem, block_n: int, block_k: int) -> Weights:
    def matrices(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.mT.reshape(-1, *tensor.mT.shape[-2:])

    def tiled(tensor: torch.Tensor, per_step: int) -> torch.Tensor:
        """[matrices, N, along K] as [matrices, tiles, steps, block_n, per_step]."""
        if problem.activation == "swiglu":  # each gate beside its value
            tensor = tensor.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
        tensor = pad(tensor, (0, -tensor.shape[2] % per_step, 0, -problem.n % block_n))
        return tensor.unflatten(2, (-1, per_step)).unflatten(1, (-1, block_n)).transpose(2, 3)

    codes = matrices(b.codes() if isinstance(b, Packed) else b.data.view(torch.uint8))
    scale, global_scale = matrices(b.scale), None
    if not isinstance(b, Packed):  # AMD's fp8 has the same bits for half the value
        scale = scale / 2 if b.data.dtype == torch.float8_e4m3fnuz else scale
        scale = scale.repeat_interleave(b.block[1], 1)[:, : problem.n]
        counts = ~(scale.abs() <= _NEGLIGIBLE * scale.abs().amax(2, keepdim=True))  # as a NaN does
        codes = codes * counts.repeat_interleave(b.block[0], 2)[..., : problem.k]
        scales = (scale * counts).view(torch.int32)
    elif is_int4(b.element):
        zero = 8 if b.zero is None else matrices(b.zero).int()
        scales = scale.view(torch.int16).int() << 16 | zero | OFFSETS[problem.recipe.a]
    else:
        if b.global_scale is None:
            small, global_scale = _from_e8m0(scale)
        else:
            small, global_scale = _from_e4m3(scale), b.global_scale.flatten() * _E4M3_RANGE
            codes = codes * (scale.float() != 0).repeat_interleave(b.block[0], 2)
        scales = pad(small, (0, -small.shape[2] % 4)).contiguous().view(torch.int32)
    return Weights(
        _words(tiled(codes, block_k), _PLACES[problem.recipe.b]),
        tiled(scales, block_k // scale_word_depth(problem)).contiguous(),
        global_scale,
    )


def _words(codes: torch.Tensor, places: tuple[tuple[int, ...], ...]) -> torch.Tensor:
    # Each plane is [..., thread, word, half].
    planes = codes.unflatten(-1, (-1, len(places), 4, 2)).transpose(-4, -2).unbind(-3)
    halves = torch.zeros(planes[0].shape, dtype=torch.int16, device=codes.device)
    for plane, bits in zip(planes, places, strict=True):
        for bit, place in enumerate(bits):
            halves |= (plane >> bit & 1).short() << place
    return halves.view(torch.int32).squeeze(-1)


def _from_e8m0(scale: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The exponents of bf16 scales whose largest is 2^126, and each matrix's largest true scale."""
    exponents = scale.view(torch.uint8)
    largest = exponents.amax((1, 2), keepdim=True)
    shifted = (exponents.int() - largest + _TOP_EXPONENT).clamp(min=0)
    return shifted.to(torch.uint8), largest.view(scale.dtype).float().flatten()


def _from_e4m3(scale: torch.Tensor) -> torch.Tensor:
    """Bits 4 to 11 of the bf16 scale times 2^126 / 512. The others are the same for all but zero."""
    bits = (scale.float() * (2.0**126 / _E4M3_RANGE)).bfloat16().view(torch.int16)
    return (bits >> 4 & 0xFF).to(torch.uint8)
