"""The TileLang kernels: lowered to CUDA without a GPU, and run with one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devices import A100, H100, RTX4090
from gemmbench import Problem
from gemmbench.measure.race import choose_config
from gemmbench.problem import LAYOUTS
from gemmbench.testing import check_call
from gemmbench_tilelang import TileLangProvider, rules
from gemmbench_tilelang.config import Tiling
from helpers import SIZES


@pytest.mark.parametrize(
    ("problem", "device", "pins", "expected"),
    [
        (Problem(10, 1920, 13312, "bf16"), H100, {}, ["decode_gemm", "wgmma", "AtomicAddRet"]),
        (Problem(40, 13312, 8896, "fp8_block"), H100, {}, ["decode_gemm", "wgmma", "tma_load", "b_scale["]),
        (Problem(4096, 4096, 4096, "bf16"), H100, {}, ["tiled_gemm", "wgmma", "tma_load"]),
        (Problem(764, 1920, 8896, "fp8_block"), H100, {}, ["tiled_gemm", "wgmma", "b_scale["]),
        (Problem(107, 233, 311, "fp16", layout="tn", accumulate=True), H100, {}, ["tiled_gemm"]),
        (Problem(512, 512, 512, "int8", "fp16", batch=2), H100, {}, ["tiled_gemm", "wgmma"]),
        (Problem(10, 4096, 4096, "fp16"), A100, {}, ["decode_gemm", "mma_sync"]),
        (Problem(4096, 4096, 4096, "fp16"), A100, {}, ["tiled_gemm", "mma_sync"]),
        (Problem(512, 1024, 768, "fp16", sparsity="2:4"), H100, {"operands": "ss"}, ["wgmma_sp_ss"]),
        (Problem(512, 1024, 768, "fp16", sparsity="2:4"), H100, {"operands": "rs"}, ["wgmma_sp_rs"]),
        (Problem(128, 128, 128, "int8", "int8", sparsity="2:4"), H100, {"operands": "sr"}, ["mma_sp_sync"]),
        (Problem(128, 128, 128, "fp8_e5m2", sparsity="2:4"), H100, {"operands": "rr"}, ["mma_sp_sync"]),
    ],
    ids=lambda value: str(value) if isinstance(value, Problem) else getattr(value, "arch", ""),
)
def test_the_kernels_lower(problem, device, pins, expected):
    tilelang = pytest.importorskip("tilelang")
    from gemmbench_tilelang import launch

    tiling = Tiling(**choose_config(TileLangProvider(), problem, device, pins))
    assert tiling.invalid(problem, device) is None
    target = tilelang.tvm.target.Target(launch.target(device))
    with tilelang.transform.PassContext(config=launch.pass_configs(tiling)), target:
        source = tilelang.lower(launch.program(problem, tiling), target=target).kernel_source
    assert [word for word in expected if word not in source] == []


@given(
    SIZES,
    SIZES,
    SIZES,
    st.sampled_from(["tf32", "bf16", "int8", "fp8_block", "bf16_fp8"]),
    st.sampled_from(LAYOUTS),
    st.sampled_from([A100, RTX4090, H100]),
)
def test_the_rules_have_a_valid_tiling_for_any_dense_problem(m, n, k, dtype, layout, device):
    problem = Problem(m, n, k, dtype, layout=layout)
    assert rules.candidates(problem, device)[0].invalid(problem, device) is None


@pytest.mark.gpu
@pytest.mark.parametrize("operands", ["ss", "rs", "sr", "rr"])
@pytest.mark.parametrize(
    "problem",
    [
        *(Problem(512, 1024, 768, "fp16", layout=layout, sparsity="2:4") for layout in LAYOUTS),
        *(Problem(128, 128, 128, dtype, sparsity="2:4") for dtype in ("bf16", "int8", "fp8_e5m2")),
        *(
            Problem(128, 128, 128, dtype, dtype, layout="tn", sparsity="2:4")
            for dtype in ("int8", "fp8_e5m2")
        ),
        Problem(128, 8, 64, "fp16", sparsity="2:4"),
    ],
    ids=str,
)
def test_sparse_operands_from_shared_memory_or_registers(gpu, problem, operands):
    assert check_call(TileLangProvider, problem, gpu, {"operands": operands}) < 2**-3
