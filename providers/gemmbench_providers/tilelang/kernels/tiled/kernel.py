"""The pipelined kernel for dense problems, plain or scaled, in any layout."""

from typing import Any

import tilelang.language as T

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.common.elements import promotes
from gemmbench_providers.tilelang.kernels.parts import Buffers, Tensors, fetch_scales, store_tile
from gemmbench_providers.tilelang.kernels.tiled.config import TiledConfig


def tiled(problem: Problem, device: Device, config: TiledConfig) -> Any:
    p = Buffers(problem, config)
    block_m, block_n, block_k = config.block_m, config.block_n, config.block_k
    grid = (cdiv(problem.n, block_n), cdiv(problem.m, block_m), problem.batch)
    rows = config.loaded_rows(problem)
    policy = T.GemmWarpPolicy.FullRow if block_m * 2 >= config.threads else T.GemmWarpPolicy.Square

    @T.prim_func
    def tiled_gemm(
        a: T.Tensor(p.a, p.a_type),
        b: T.Tensor(p.b, p.b_type),
        a_scale: T.Tensor(p.a_scale, "float32"),
        b_scale: T.Tensor(p.b_scale, "float32"),
        out: T.Tensor(p.out, p.out_type),
    ) -> None:
        with T.Kernel(*grid, threads=config.threads) as (tile_n, tile_m, item):
            a_tile = T.alloc_shared(p.of_a(block_m, block_k), p.a_type)
            b_tile = T.alloc_shared(p.of_b(block_k, block_n), p.b_type)
            acc = T.alloc_fragment((block_m, block_n), p.acc_type)
            if promotes(problem):
                product = T.alloc_fragment((block_m, block_n), p.acc_type)
                scale_tile = T.alloc_shared((block_m,), "float32")
                scale = T.alloc_fragment((block_m,), "float32")
            if p.a_type != p.b_type:
                b_wide = T.alloc_shared(p.of_b(block_k, block_n), p.a_type)
            T.use_swizzle(panel_size=config.group_m)
            corner = (item, tile_m * block_m, tile_n * block_n)

            T.clear(acc)
            for step in T.Pipelined(cdiv(problem.k, block_k), num_stages=config.num_stages):
                if rows < block_m:
                    T.copy(a[item, 0:rows, step * block_k : (step + 1) * block_k], a_tile[0:rows, :])
                else:
                    T.copy(a[item, *p.of_a(tile_m * block_m, step * block_k)], a_tile)
                T.copy(b[item, *p.of_b(step * block_k, tile_n * block_n)], b_tile)
                if not promotes(problem):
                    T.gemm(a_tile, b_tile, acc, p.a_transposed, p.b_transposed, policy)
                else:
                    # Each step's product is added in fp32: Hopper's fp8 tensor cores keep only about 14 bits.
                    fetch_scales(problem, a_scale, b_scale, scale_tile, scale, corner, step * block_k)
                    if p.a_type != p.b_type:
                        T.copy(b_tile, b_wide)
                        T.gemm(
                            a_tile, b_wide, product, p.a_transposed, p.b_transposed, policy, clear_accum=True
                        )
                    else:
                        T.gemm(
                            a_tile, b_tile, product, p.a_transposed, p.b_transposed, policy, clear_accum=True
                        )
                    for i, j in T.Parallel(block_m, block_n):
                        acc[i, j] += product[i, j] * scale[i]
            store_tile(problem, acc, Tensors(a_scale, b_scale, out), corner)

    return tiled_gemm
