"""Kernels that do no GEMM: one only reads, and the others only multiply.

They are written in Triton because every GPU build of torch brings it.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["blocks"])
def read(words: tl.tensor, sink: tl.tensor, blocks: tl.tensor, BLOCK: tl.constexpr) -> None:
    seen = tl.zeros((BLOCK,), tl.int32)
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        seen |= tl.load(words + tl.cast(block, tl.int64) * BLOCK + tl.arange(0, BLOCK))
    # The words are never negative, but the compiler cannot know that and must keep the loads.
    tl.store(sink + tl.arange(0, BLOCK), seen, mask=seen < 0)


@triton.jit
def multiply(
    values: tl.tensor,
    sink: tl.tensor,
    steps: tl.tensor,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    lines = tl.arange(0, TILE)
    tile = values + lines[:, None] * DEPTH + tl.arange(0, DEPTH)[None, :]
    a, b = tl.load(tile), tl.load(tile + TILE * DEPTH).T
    acc = tl.zeros((TILE, TILE), sink.dtype.element_ty)
    for _ in range(steps):
        acc = tl.dot(a, b, acc, input_precision=PRECISION, out_dtype=acc.dtype)
    tl.store(sink + tl.program_id(0) * TILE + lines, tl.sum(acc, 1))


@triton.jit
def multiply_add(
    values: tl.tensor, sink: tl.tensor, steps: tl.tensor, BLOCK: tl.constexpr, UNROLL: tl.constexpr
) -> None:
    """True fp32 does not run on tensor cores: its ceiling is independent chains of fused multiply-adds."""
    chains, factor = tl.load(values + tl.arange(0, BLOCK)), tl.load(values + BLOCK)
    for _ in range(steps):
        for _ in tl.static_range(UNROLL):
            chains = tl.fma(chains, factor, factor)
    tl.store(sink + tl.program_id(0), tl.sum(chains))
