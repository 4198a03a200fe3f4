"""16-bit activations times 4-bit or fp8 weights, with the epilogue fused.

It computes the transpose: only the tensor cores' left operand can come from registers, where the weights are
unpacked, and N then fills their long, fixed side.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_wait

from gemmbench_providers.triton.kernels.dequant.unpack import int4_scale, unpack, unpack_fp8
from gemmbench_providers.triton.kernels.epilogue import store_transposed
from gemmbench_providers.triton.kernels.scheduler import find_group, locate_tile, store_partial, sum_partials


@triton.jit(do_not_specialize=["M", "tiles_m"])
def dequant_gemm(
    a: tl.tensor,
    words: tl.tensor,
    scales: tl.tensor,
    global_scale: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    partials: tl.tensor,
    counters: tl.tensor,
    group_starts: tl.tensor,
    group_rows: tl.tensor,
    M: tl.tensor,
    tiles_m: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GROUP_M: tl.constexpr,
    SPLIT_K: tl.constexpr,
    STAGES: tl.constexpr,
    GROUPS: tl.constexpr,
    SCALE: tl.constexpr,
    SCALE_WORDS: tl.constexpr,
    PROMOTES: tl.constexpr,
    ACTIVATION: tl.constexpr,
    PTX: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    STEPS: tl.constexpr = (K + BLOCK_K - 1) // BLOCK_K
    WORDS: tl.constexpr = BLOCK_K // (16 if SCALE == "fp32" else 32)  # a thread's, of one column and step
    TILES_N: tl.constexpr = (N + BLOCK_N - 1) // BLOCK_N
    tile, part = tl.program_id(0) // SPLIT_K, tl.program_id(0) % SPLIT_K
    tile_m, tile_n = locate_tile(tile, tiles_m, TILES_N, GROUP_M)
    if PDL:
        gdc_wait()
    if GROUPS:
        group, first_row, end_row = find_group(tile_m, group_starts, group_rows, GROUPS, BLOCK_M)
        if first_row >= end_row:
            return
    else:
        group, first_row, end_row = 0, tile_m * BLOCK_M, M

    across, down = tl.arange(0, BLOCK_N), tl.arange(0, BLOCK_M)[None, :]
    row, real = first_row.to(tl.int64) + down, first_row + down < end_row
    first_step = (group * TILES_N + tile_n).to(tl.int64) * STEPS
    line = across[:, None, None] * 4 + tl.arange(0, 4)[None, :, None]
    words += first_step * (BLOCK_N * 4 * WORDS) + line * WORDS + tl.arange(0, WORDS)
    scales += first_step * (BLOCK_N * SCALE_WORDS) + across[:, None] * SCALE_WORDS + tl.arange(0, SCALE_WORDS)
    acc = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    for step in tl.range(part * STEPS // SPLIT_K, (part + 1) * STEPS // SPLIT_K, num_stages=STAGES):
        depth = step * BLOCK_K + tl.arange(0, BLOCK_K)[:, None]
        inputs = tl.load(a + row * K + depth, mask=real & (depth < K) if K % BLOCK_K else real, other=0.0)
        step_words = tl.load(words + step * (BLOCK_N * 4 * WORDS))
        step_scales = tl.load(scales + step * (BLOCK_N * SCALE_WORDS))
        if SCALE == "fp32":
            acc += tl.dot(unpack_fp8(step_words, PTX), inputs) * step_scales.to(tl.float32, bitcast=True)
        elif PROMOTES:
            product = tl.dot(unpack(step_words, step_scales, SCALE, False, PTX), inputs)
            acc += product * int4_scale(step_scales, SCALE).to(tl.float32)
        else:
            acc = tl.dot(unpack(step_words, step_scales, SCALE, True, PTX), inputs, acc)
            if PTX:  # if the sums were left in flight between steps, ptxas would wait after each wgmma
                acc = tl.inline_asm_elementwise("", "=f,0", [acc], tl.float32, is_pure=False, pack=1)

    if SPLIT_K > 1:
        partials += tile.to(tl.int64) * (SPLIT_K * BLOCK_M * BLOCK_N) + down * BLOCK_N + across[:, None]
        if not store_partial(acc, partials, real, counters + tile, part, SPLIT_K):
            return
        acc = sum_partials(partials, real, counters + tile, SPLIT_K)
    if global_scale is not None:
        acc *= tl.load(global_scale + group)
    if bias is not None:
        bias += group * N
    store_transposed(acc, bias, out, row, real, tile_n * BLOCK_N, N, ACTIVATION)
