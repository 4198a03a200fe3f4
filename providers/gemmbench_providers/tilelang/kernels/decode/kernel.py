"""A few rows times a large weight matrix: the time is that of reading the weights.

It computes the transpose, so that N fills the MMA's long side and M is padded only to a
multiple of 8. K is split to fill the SMs; the last block to finish a tile sums its parts in a fixed
order, so there is one launch and nothing to zero.
"""

from typing import Any

import tilelang.language as T

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.common.config import halves
from gemmbench_providers.common.elements import promotes
from gemmbench_providers.tilelang.kernels.decode.config import DecodeConfig
from gemmbench_providers.tilelang.kernels.parts import Buffers, Tensors, fetch_scales, finish
from gemmbench_providers.tilelang.kernels.scheduler import count_arrival, sum_partials


def decode(problem: Problem, device: Device, config: DecodeConfig) -> Any:
    """M is an argument. The problem's M is the most that this build takes, and the rows that TMA loads."""
    p, m, n, batch = Buffers(problem, config), T.dynamic("m"), problem.out_columns, problem.batch
    block_n, parts = config.block_n, config.split_k
    tiles = cdiv(n, block_n // halves(problem))
    a_scale_shape = (batch, 1, m) if problem.recipe.a_scaling == "row" else p.a_scale

    # TileLang parses this function anew for each build, but a macro only once.
    @T.prim_func
    def decode_gemm(
        a: T.Tensor((batch, m, problem.k), p.a_type),
        b: T.Tensor(p.b, p.b_type),
        a_scale: T.Tensor(a_scale_shape, "float32"),
        b_scale: T.Tensor(p.b_scale, "float32"),
        out: T.Tensor((batch, m, n), p.out_type),
        bias: T.Tensor((batch, problem.n) if problem.bias else (1, 1), p.out_type),
        partials: T.Tensor((batch * tiles, parts, problem.m, block_n), p.acc_type),
        counters: T.Tensor((batch * tiles,), "int32"),
    ) -> None:
        with T.Kernel(parts, tiles, batch, threads=config.threads) as block:
            tensors = Tensors(a_scale, b_scale, out, bias)
            acc = _multiply(problem, device, config, a, b, tensors, block)
            _store(problem, config, acc, tensors, partials, counters, block)

    return decode_gemm


@T.macro
def _multiply(
    problem: Problem, device: Device, config: DecodeConfig, a: Any, b: Any, tensors: Tensors, block: Any
) -> Any:
    """The transposed sums over one part of K. With swiglu, a tile has its gates and then their values."""
    (part, tile, item), m, n = block, a.shape[1], problem.out_columns
    p, block_m, block_n, block_k = Buffers(problem, config), config.block_m, config.block_n, config.block_k
    width, steps = block_n // halves(problem), cdiv(problem.k, block_k * config.split_k)
    rows, scaled, policy = config.loaded_rows(problem), promotes(problem), T.GemmWarpPolicy.FullRow
    inputs = T.alloc_shared((block_m, block_k), p.a_type)
    weights = T.alloc_shared(p.of_b(block_k, block_n), p.b_type)
    acc = T.alloc_fragment((block_n, block_m), p.acc_type)
    T.disable_warp_group_reg_alloc()  # it would claim the whole register file, and so the SM
    if scaled:
        product = T.alloc_fragment((block_n, block_m), p.acc_type)
        scale_tile = T.alloc_shared((block_m,), "float32")
        scale = T.alloc_fragment((block_m,), "float32")

    T.assume(problem.m - 8 < m <= problem.m)
    if device.capability >= 90:  # letting the next kernel start early too would slow these reads
        T.pdl_sync()
    T.clear(acc)
    for step in T.Pipelined(steps, num_stages=config.num_stages):
        k = (part * steps + step) * block_k
        if width == block_n:
            T.copy(b[item, *p.of_b(k, tile * block_n)], weights)
        else:
            T.copy(b[item, tile * width : (tile + 1) * width, k : k + block_k], weights[:width, :])
            first = n + tile * width
            T.copy(b[item, first : first + width, k : k + block_k], weights[width:, :])
        T.copy(a[item, 0:rows, k : k + block_k], inputs[0:rows, :])
        if scaled:
            fetch_scales(
                problem, tensors.a_scale, tensors.b_scale, scale_tile, scale, (item, 0, tile * block_n), k
            )
            T.gemm(weights, inputs, product, not p.b_transposed, True, policy, clear_accum=True)
            for j, i in T.Parallel(block_n, block_m):
                acc[j, i] += product[j, i] * scale[i]
        else:
            T.gemm(weights, inputs, acc, not p.b_transposed, True, policy)
    return acc


@T.macro
def _store(
    problem: Problem,
    config: DecodeConfig,
    acc: Any,
    tensors: Tensors,
    partials: Any,
    counters: Any,
    block: Any,
) -> None:
    (part, tile, item), out, m = block, tensors.out, tensors.out.shape[1]
    block_m, block_n, parts = config.block_m, config.block_n, config.split_k
    width = block_n // halves(problem)
    tiles, lefts = cdiv(problem.out_columns, width), range(0, block_n, width)
    if parts == 1 and width == block_n:
        for j, i in T.Parallel(block_n, block_m):
            if i < m:
                place = (item, i, tile * block_n + j)
                out[place] = finish(problem, [acc[j, i]], tensors, place)
    elif parts == 1:  # a gate and its value are in different warps
        staged = T.alloc_shared((block_m, block_n + 4), acc.dtype)
        for j, i in T.Parallel(block_n, block_m):
            staged[i, j] = acc[j, i]
        for i, j in T.Parallel(block_m, width):
            if i < m:
                place = (item, i, tile * width + j)
                out[place] = finish(problem, [staged[i, at + j] for at in lefts], tensors, place)
    else:
        shared = item * tiles + tile
        arrived = T.alloc_shared((1,), "int32")
        totals = [T.alloc_fragment((block_m, width), acc.dtype) for _ in lefts]
        for j, i in T.Parallel(block_n, block_m):
            if i < problem.m:
                partials[shared, part, i, j] = acc[j, i]
        count_arrival(counters, shared, arrived)
        if arrived[0] == parts - 1:
            for i, j in T.Parallel(block_m, width):
                totals[0][i, j] = sum_partials(partials, shared, T.min(i, problem.m - 1), j)
                if width < block_n:
                    totals[1][i, j] = sum_partials(partials, shared, T.min(i, problem.m - 1), width + j)
            for i, j in T.Parallel(block_m, width):
                if i < m:
                    place = (item, i, tile * width + j)
                    out[place] = finish(problem, [total[i, j] for total in totals], tensors, place)
            counters[shared] = 0
