"""2:4 sparse A times dense B, on the sparse tensor cores."""

from typing import Any

import tilelang.language as T
from tilelang.layout import make_swizzled_layout

from gemmbench import Device, Problem, cdiv
from gemmbench_providers.tilelang.kernels.parts import Buffers, Tensors, store_tile
from gemmbench_providers.tilelang.kernels.sparse.config import SparseConfig, meta_word


def sparse(problem: Problem, device: Device, config: SparseConfig) -> Any:
    p = Buffers(problem, config)
    block_m, block_n, block_k = config.block_m, config.block_n, config.block_k
    a_in_registers, b_in_registers = (letter == "r" for letter in config.operands)
    word = meta_word(problem)  # its bits are also the columns of A that it covers
    promote = problem.recipe.math == "fp8"  # Hopper's fp8 tensor cores keep only about 14 bits
    policy = T.GemmWarpPolicy.FullRow if block_m * 2 >= config.threads else T.GemmWarpPolicy.Square

    @T.prim_func
    def sparse_gemm(
        a: T.Tensor(p.a, p.a_type),
        b: T.Tensor(p.b, p.b_type),
        a_scale: T.Tensor(p.a_scale, "float32"),
        b_scale: T.Tensor(p.b_scale, "float32"),
        out: T.Tensor(p.out, p.out_type),
        meta: T.Tensor((problem.m, problem.k // word), f"int{word}"),
    ) -> None:
        with T.Kernel(cdiv(problem.n, block_n), cdiv(problem.m, block_m), threads=config.threads) as (
            tile_n,
            tile_m,
        ):
            a_tile = T.alloc_shared(p.of_a(block_m, block_k // 2), p.a_type)
            b_tile = T.alloc_shared(p.of_b(block_k, block_n), p.b_type)
            meta_tile = T.alloc_shared((block_m, block_k // word), meta.dtype)
            acc = T.alloc_fragment((block_m, block_n), p.acc_type)
            product = T.alloc_fragment((block_m, block_n), p.acc_type) if promote else acc
            left = T.alloc_fragment(a_tile.shape, p.a_type) if a_in_registers else a_tile
            right = T.alloc_fragment(b_tile.shape, p.b_type) if b_in_registers else b_tile
            if a_in_registers:
                T.annotate_layout({a_tile: make_swizzled_layout(a_tile)})
            if b_in_registers:
                T.annotate_layout({b_tile: make_swizzled_layout(b_tile)})
            T.use_swizzle(panel_size=config.group_m)

            T.clear(acc)
            for step in T.Pipelined(cdiv(problem.k, block_k), num_stages=config.num_stages):
                T.copy(a[0, *p.of_a(tile_m * block_m, step * (block_k // 2))], a_tile)
                T.copy(meta[tile_m * block_m, step * (block_k // word)], meta_tile)
                T.copy(b[0, *p.of_b(step * block_k, tile_n * block_n)], b_tile)
                if a_in_registers:
                    T.copy(a_tile, left)
                if b_in_registers:
                    T.copy(b_tile, right)
                if promote:
                    T.clear(product)
                T.gemm_sp(left, meta_tile, right, product, p.a_transposed, False, p.b_transposed, policy)
                if promote:
                    for i, j in T.Parallel(block_m, block_n):
                        acc[i, j] += product[i, j]
            store_tile(problem, acc, Tensors(a_scale, b_scale, out), (0, tile_m * block_m, tile_n * block_n))

    return sparse_gemm
