"""A few rows times a large K-major weight matrix: the time is that of reading the weights.

It computes the transpose, so that N fills the MMA's long side and M is padded only to a
multiple of 8. K is split to fill the SMs; the last block to finish a tile sums its parts in a fixed
order, so there is one launch and nothing to zero.
"""

from typing import Any

import tilelang.language as T

from gemmbench import Problem, cdiv
from gemmbench_tilelang.kernels.decode.config import DecodeConfig
from gemmbench_tilelang.kernels.parts import Buffers, fetch_scales, finish
from gemmbench_tilelang.kernels.scheduler import collect, hand_in


def decode(problem: Problem, config: DecodeConfig) -> Any:
    p, m, n = Buffers(problem, config), problem.m, problem.n
    block_m, block_n, block_k, parts = config.block_m, config.block_n, config.block_k, config.split_k
    tiles, steps = cdiv(n, block_n), cdiv(problem.k, block_k * parts)
    rows = config.loaded_rows(problem)
    scaled, policy = problem.recipe.scaled, T.GemmWarpPolicy.FullRow

    @T.prim_func
    def decode_gemm(
        a: T.Tensor(p.a, p.a_type),
        b: T.Tensor(p.b, p.b_type),
        a_scale: T.Tensor(p.a_scale, "float32"),
        b_scale: T.Tensor(p.b_scale, "float32"),
        out: T.Tensor(p.out, p.out_type),
        partials: T.Tensor((tiles, parts, m, block_n), p.acc_type),
        arrivals: T.Tensor((tiles,), "int32"),
    ) -> None:
        with T.Kernel(parts, tiles, threads=config.threads) as (part, tile):
            inputs = T.alloc_shared((block_m, block_k), p.a_type)
            weights = T.alloc_shared((block_n, block_k), p.b_type)
            acc = T.alloc_fragment((block_n, block_m), p.acc_type)
            T.disable_warp_group_reg_alloc()  # it would claim the whole register file, and so the SM
            if scaled:
                product = T.alloc_fragment((block_n, block_m), p.acc_type)
                scale_tile = T.alloc_shared((block_m,), "float32")
                scale = T.alloc_fragment((block_m,), "float32")

            T.clear(acc)
            for step in T.Pipelined(steps, num_stages=config.num_stages):
                k = (part * steps + step) * block_k
                T.copy(b[0, tile * block_n, k], weights)
                T.copy(a[0, 0:rows, k : k + block_k], inputs[0:rows, :])
                if scaled:
                    fetch_scales(problem, a_scale, b_scale, scale_tile, scale, (0, 0, tile * block_n), k)
                    T.gemm(weights, inputs, product, transpose_B=True, policy=policy, clear_accum=True)
                    for j, i in T.Parallel(block_n, block_m):
                        acc[j, i] += product[j, i] * scale[i]
                else:
                    T.gemm(weights, inputs, acc, transpose_B=True, policy=policy)

            if parts == 1:
                for j, i in T.Parallel(block_n, block_m):
                    if i < m:
                        place = (0, i, tile * block_n + j)
                        out[place] = finish(problem, acc[j, i], a_scale, b_scale, out, place)
            else:
                arrived = T.alloc_shared((1,), "int32")
                total = T.alloc_fragment((block_m, block_n), p.acc_type)
                for j, i in T.Parallel(block_n, block_m):
                    if i < m:
                        partials[tile, part, i, j] = acc[j, i]
                hand_in(arrivals, tile, arrived)
                if arrived[0] == parts - 1:
                    for i, j in T.Parallel(block_m, block_n):
                        total[i, j] = collect(partials, tile, T.min(i, m - 1), j)
                    for i, j in T.Parallel(block_m, block_n):
                        if i < m:
                            place = (0, i, tile * block_n + j)
                            out[place] = finish(problem, total[i, j], a_scale, b_scale, out, place)
                    arrivals[tile] = 0

    return decode_gemm
