"""One kernel for both GEMMs. The first gathers its tokens as it loads them, and ends in SwiGLU.

With no more tokens than a tile has rows, nothing is sorted: a program looks up who chose its expert.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from gemmbench_providers.triton.kernels.dequant.unpack import int4_scale, unpack
from gemmbench_providers.triton.kernels.parts import SCALE_BLOCK
from gemmbench_providers.triton.kernels.scheduler import locate_tile, store_partial, sum_partials

_NOWHERE = tl.constexpr(2**30)
_PAST_L1 = tl.constexpr(".cg")  # until a kernel has waited for the one before, L1 may hold an older routing


@triton.jit
def _unsorted_rows(
    ids: tl.tensor,
    slot: tl.tensor,
    m: tl.tensor,
    top_k: tl.tensor,
    experts: tl.tensor,
    BLOCK_M: tl.constexpr,
    CHOICES: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """A slot is an expert. With fewer pairs than experts it is a pair, and only an expert's first works."""
    by_pair = m * top_k < experts
    expert = tl.where(by_pair, tl.load(ids + slot, by_pair, 0, cache_modifier=_PAST_L1), slot)
    token, choice = tl.arange(0, BLOCK_M)[:, None], tl.arange(0, CHOICES)[None, :]
    pair = token * top_k + choice
    chosen = tl.load(ids + pair, (token < m) & (choice < top_k), -1, cache_modifier=_PAST_L1)
    row = tl.min(tl.where(chosen == expert, pair, _NOWHERE), 1)
    works = tl.where(by_pair, tl.min(row) == slot, tl.min(row) < _NOWHERE)
    return expert, works, tl.where(row < _NOWHERE, tl.arange(0, BLOCK_M), -1), row


@triton.jit(do_not_specialize=["m", "top_k", "experts", "tiles_m", "group_m", "block_stride", "early"])
def expert_gemm(
    a: tl.tensor,
    a_scale: tl.tensor,
    b: tl.tensor,
    b_scale: tl.tensor,
    global_scale: tl.tensor,
    out: tl.tensor,
    partials: tl.tensor,
    counters: tl.tensor,
    ids: tl.tensor,
    tokens: tl.tensor,
    ends: tl.tensor,
    m: tl.tensor,
    top_k: tl.tensor,
    experts: tl.tensor,
    tiles_m: tl.tensor,
    group_m: tl.tensor,
    row_stride: tl.tensor,
    block_stride: tl.tensor,
    early: tl.tensor,
    width: tl.tensor,
    K: tl.tensor,
    GATED: tl.constexpr,
    CHOICES: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    SPLIT_K: tl.constexpr,
    STAGES: tl.constexpr,
    EVEN_K: tl.constexpr,
    FOUR_BIT_SCALE: tl.constexpr,
    SCALE_WORDS: tl.constexpr,
    PROMOTES: tl.constexpr,
    PTX: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """`ids` has each pair's expert; or, where `tokens` are sorted, each tile's. B is K-major."""
    # Swapped, it computes the transpose, so that N fills the MMA's long, fixed side.
    SWAP: tl.constexpr = BLOCK_M < 64 or FOUR_BIT_SCALE != ""
    N = 2 * width if GATED else width
    tile, part, tiles_n = tl.program_id(0) // SPLIT_K, tl.program_id(0) % SPLIT_K, tl.cdiv(N, BLOCK_N)
    tile_m, tile_n = locate_tile(tile, tiles_m, tiles_n, group_m)
    if PDL and GATED:  # the later kernels start after this wait, so they can read the routing before theirs
        gdc_wait()
    if PDL and early:
        gdc_launch_dependents()
    if tokens is None:
        expert, works, token, row = _unsorted_rows(ids, tile_m, m, top_k, experts, BLOCK_M, CHOICES)
    else:
        row = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)
        expert = tl.load(ids + tile_m, cache_modifier=_PAST_L1)
        token = tl.load(tokens + row, cache_modifier=_PAST_L1)
        works = tile_m * BLOCK_M < tl.load(ends + experts - 1, cache_modifier=_PAST_L1)
    if not works:  # the grid has room for the worst routing
        return

    steps, across, depth = tl.cdiv(K, BLOCK_K), tl.arange(0, BLOCK_N), tl.arange(0, BLOCK_K)[None, :]
    first, last = part * steps // SPLIT_K, (part + 1) * steps // SPLIT_K
    real, expert = token >= 0, expert.to(tl.int64)
    source = tl.where(real, token if GATED else row, 0).to(tl.int64)
    if FOUR_BIT_SCALE != "":
        WORDS: tl.constexpr = BLOCK_K // 32  # a thread's, of one column and step
        start, line = (
            (expert * tiles_n + tile_n) * steps,
            across[:, None, None] * 4 + tl.arange(0, 4)[None, :, None],
        )
        b += start * (BLOCK_N * 4 * WORDS)
        offsets = line * WORDS + tl.arange(0, WORDS)
        b_scale += start * (BLOCK_N * SCALE_WORDS) + across[:, None] * SCALE_WORDS + tl.arange(0, SCALE_WORDS)
    else:
        # Each gate lies beside its value. Past the edge the last line is read again, which needs no mask.
        top = tile_n * (BLOCK_N // 2 if GATED else BLOCK_N)
        line = tl.minimum(tile_n * BLOCK_N + across, N - 1)
        line = (line // 2 + line % 2 * width if GATED else line) - top
        b += (expert * N + top) * K
        offsets = line[:, None] * K + depth
        if b_scale is not None:  # a tile has two scales at most
            second = across % 2 == 1 if GATED else across >= SCALE_BLOCK
            other = width if GATED else tl.minimum(BLOCK_N, N - top) - 1
            b_scale += (expert * N + top) // SCALE_BLOCK * steps
            b_other = b_scale + other // SCALE_BLOCK * steps
            scales = tl.load(b_scale + first), tl.load(b_other + first)
    if PDL and not GATED:
        gdc_wait()

    a += source[:, None] * K + depth
    acc = tl.zeros((BLOCK_N, BLOCK_M) if SWAP else (BLOCK_M, BLOCK_N), tl.float32)
    for step in tl.range(first, last, num_stages=STAGES):
        inside = real[:, None] if EVEN_K else real[:, None] & (step * BLOCK_K + depth < K)
        inputs = tl.load(a + step * BLOCK_K, mask=inside, other=0.0)
        if FOUR_BIT_SCALE != "":
            words = tl.load(b + step * (BLOCK_N * 4 * WORDS) + offsets)
            word_scales = tl.load(b_scale + step * (BLOCK_N * SCALE_WORDS))
            weights = unpack(words, word_scales, FOUR_BIT_SCALE, not PROMOTES, PTX)
            if PROMOTES:
                acc += tl.dot(weights, inputs.T) * int4_scale(word_scales, FOUR_BIT_SCALE).to(tl.float32)
            else:
                acc = tl.dot(weights, inputs.T, acc)
                if PTX:  # if the sums were left in flight between steps, ptxas would wait after each wgmma
                    acc = tl.inline_asm_elementwise("", "=f,0", [acc], tl.float32, is_pure=False, pack=1)
        else:
            if EVEN_K:
                weights = tl.load(b + step * BLOCK_K + offsets)
            else:
                weights = tl.load(b + step * BLOCK_K + offsets, mask=step * BLOCK_K + depth < K, other=0.0)
            if b_scale is None:
                acc = tl.dot(weights, inputs.T, acc) if SWAP else tl.dot(inputs, weights.T, acc)
            else:
                of_rows = tl.load(a_scale + source * row_stride + step * block_stride)
                of_columns, coming = tl.where(second, scales[1], scales[0]), tl.minimum(step + 1, last - 1)
                scales = tl.load(b_scale + coming), tl.load(b_other + coming)
                if SWAP:
                    acc += tl.dot(weights, inputs.T) * of_columns[:, None] * of_rows[None, :]
                else:
                    acc += tl.dot(inputs, weights.T) * (of_rows[:, None] * of_columns[None, :])

    if PDL:
        gdc_launch_dependents()
    acc = acc.T if SWAP else acc
    if global_scale is not None:
        acc *= tl.load(global_scale + expert)
    if SPLIT_K > 1:
        partials += tile.to(tl.int64) * (SPLIT_K * BLOCK_M * BLOCK_N)
        partials += tl.arange(0, BLOCK_M)[:, None] * BLOCK_N + across[None, :]
        if not store_partial(acc, partials, real[:, None], counters + tile, part, SPLIT_K):
            return
        acc = sum_partials(partials, real[:, None], counters + tile, SPLIT_K)
    if GATED:
        gate, value = acc.reshape(BLOCK_M, BLOCK_N // 2, 2).split()
        acc = gate * tl.sigmoid(gate) * value
    column = tile_n * acc.shape[1] + tl.arange(0, acc.shape[1])[None, :]
    out += row.to(tl.int64)[:, None] * width + column
    tl.store(out, acc.to(out.dtype.element_ty), mask=real[:, None] & (column < width))
