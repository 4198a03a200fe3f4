"""The TileLang kernels: lowered to CUDA without a GPU, and run with one."""

import re
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, strategies as st

from devices import A100, H100, RTX4090
from gemmbench import Groups, Problem
from gemmbench.core.problem import LAYOUTS
from gemmbench.testing import check_call
from gemmbench_providers.common.provider import launcher_of
from gemmbench_providers.tilelang import TileLangProvider
from gemmbench_providers.tilelang.kernels.decode.config import DecodeConfig
from helpers import SIZES, assert_right_and_repeatable, chosen_config

PERSISTENT = {"kernel": "persistent", "block_m": 128, "block_n": 128}


def lowered(problem, device, pins, name="Launcher"):
    """The CUDA source, once it is seen to take no more shared memory than its config says."""
    tilelang = pytest.importorskip("tilelang")
    from gemmbench_providers.tilelang import launch

    config = TileLangProvider().parse(chosen_config(TileLangProvider, problem, device, pins))
    launcher = launcher_of(config, name)
    assert config.invalid(problem, device) is None
    target = tilelang.tvm.target.Target(launch.target(device))
    with tilelang.transform.PassContext(config=launcher.pass_configs(config)), target:
        program = launcher.program(
            launcher.built_for(problem, config), device, launcher.built_with(problem, device, config)
        )
        artifact = tilelang.lower(program, target=target)
    (kernel,) = artifact.device_mod.functions.values()
    barriers = 1024  # they are static, and the dynamic memory is aligned after them
    assert int(kernel.attrs["dyn_shared_memory_buf"]) + barriers <= config.shared_bytes(problem)
    return artifact.kernel_source


@pytest.mark.parametrize("dtype", ["fp8_block", "bf16_int4"])
def test_a_stage_is_full_once_the_producer_and_every_gathering_thread_have_arrived(dtype):
    problem = Problem(24, 256, 256, dtype, activation="swiglu", groups=Groups((3, 0, 21)))
    source = lowered(problem, H100, {"block_m": 64, "block_n": 64}, "GatheringLauncher")
    (threads,) = set(re.findall(r"gather<64, (\d+)>\(", source))
    (barrier,) = re.findall(r"arrive_when_gathered\(\(&\((\w+)\[", source)
    assert set(re.findall(rf"{barrier}\[\d+\]\.init\((\d+)\)", source)) == {str(1 + int(threads))}
    assert source.count(".arrive_and_expect_tx(") == 1 and "(a_desc" not in source


@pytest.mark.parametrize(
    ("problem", "device", "pins", "expected"),
    [
        (
            Problem(10, 1920, 13312),
            H100,
            {"kernel": "decode", "split_k": 4},
            ["decode_gemm", "wgmma", "AtomicAddRet"],
        ),
        (
            Problem(5, 150, 1040, bias=True, activation="swiglu"),
            H100,
            {"kernel": "decode", "split_k": 1, "specialize": True, "block_k": 64},
            ["decode_gemm", "tma_load"],
        ),
        (Problem(96, 256, 32768), H100, PERSISTENT | {"split_k": 32}, ["AtomicAddRet", "AtomicLoad"]),
        (Problem(128, 5120, 4096), H100, PERSISTENT | {"split_k": 2}, ["cluster_wait", "add_four(acc"]),
        (
            Problem(16, 256, 4096, "bf16_int4"),
            H100,
            {"block_m": 16, "split_k": 2},
            ["dequant_gemm", "wgmma_rs", "send(run"],
        ),
        (
            Problem(1, 6144, 4096, "bf16_nvfp4"),
            H100,
            {"block_m": 8, "split_k": 2},
            ["dequant_gemm", "send(0"],
        ),
        (Problem(133, 256, 256, groups=Groups((3, 0, 130))), H100, {}, ["persistent_gemm", "group_rows["]),
        (
            Problem(30, 13312, 8896, "fp8_block"),
            H100,
            {"kernel": "decode", "specialize": True},
            ["wgmma", "tma_load", "b_scale["],
        ),
        (
            Problem(30, 13312, 8896, "fp8_block"),
            H100,
            {"kernel": "decode", "specialize": False},
            ["wgmma", "cp_async", "b_scale["],
        ),
        (
            Problem(8, 4096, 4096, "fp8_block"),
            H100,
            {"block_m": 64, "block_n": 32},
            ["persistent_gemm", "wait_wgmma<3>"],
        ),
        (Problem(8192, 8192, 4096), H100, {"multicast": "b"}, ["tma_load_multicast", "stmatrix"]),
        (
            Problem(260, 8192, 4096),
            H100,
            {"block_m": 144, "block_n": 128},
            ["64, 144, 16", "store_transposed(v"],
        ),
        (
            Problem(512, 512, 512, "tf32"),
            H100,
            {"block_m": 64, "block_n": 64},
            ["wgmma_ss", "kTensorFloat32"],
        ),
        (
            Problem(512, 512, 512, sparsity="2:4"),
            H100,
            {"block_m": 64, "block_n": 64},
            ["wgmma_sp_ss", "meta_desc"],
        ),
        (Problem(764, 1920, 8896, "fp8_block"), H100, {}, ["persistent_gemm", "tma_load(b_scale_desc"]),
        (Problem(4096, 4096, 4096, layout="nn"), H100, {}, ["tiled_gemm", "wgmma", "tma_load"]),
        (Problem(764, 1920, 8896, "fp8_block"), H100, {"kernel": "tiled"}, ["wgmma", "b_scale["]),
        (Problem(107, 233, 311, "fp16", layout="tn", accumulate=True), H100, {}, ["tiled_gemm"]),
        (Problem(500, 512, 512, "int8", "fp16", batch=2), H100, {}, ["tiled_gemm", "wgmma"]),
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
    source = lowered(problem, device, pins)
    assert [word for word in expected if word not in source] == []


def test_each_warpgroup_of_the_persistent_kernel_stores_its_own_accumulators():
    """A wrong fragment layout lowers without a word: to no conversion at all, or to stores past the chunk."""
    source = lowered(Problem(4096, 4096, 4096), H100, PERSISTENT | {"block_n": 208})
    converted = re.findall(
        r"\*\(float4\*\)\((\w+) \+[^;]*;[^;]*;\s*\(reinterpret_cast<__nv_bfloat162", source
    )
    assert list(Counter(converted).values()) == [4, 4]
    assert re.findall(r"< (\d+); \+\+\w+\) {\s*tl::ptx_stmatrix", source) == ["4"] * 8


@pytest.mark.parametrize("kernel", ["decode", "persistent"])
def test_an_activation_does_not_load_the_bias_again(kernel):
    plain, activated = (
        lowered(
            Problem(64, 512, 512, bias=True, activation=name),
            H100,
            {"kernel": kernel, "split_k": 1, "block_n": 64},
        )
        for name in ("none", "gelu")
    )
    assert "exp2f" in activated and 0 < activated.count("bias[") <= plain.count("bias[")


def test_pins_go_to_the_first_kernel_that_has_their_keys():
    provider, large = TileLangProvider(), Problem(4096, 4096, 4096)
    assert provider.configs(large, H100)[0]["kernel"] == "persistent"
    assert provider.pin(large, H100, {"block_k": 32, "specialize": False})["kernel"] == "tiled"
    assert provider.pin(large, H100, {"multicast": "a"})["kernel"] == "persistent"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "out_dtype", "pins"),
    [
        ("bf16", "bf16", {"block_m": 128, "block_n": 208, "multicast": "b"}),
        ("fp16", "fp32", {"block_m": 256, "block_n": 160, "multicast": "a"}),
        ("fp16", "fp16", {"block_m": 64, "block_n": 128, "threads": 128}),
        ("int8", "int32", {"block_m": 128, "block_n": 256}),
        ("int8", "fp16", {"block_m": 128, "block_n": 96}),
        ("fp8", "fp8", {"block_m": 128, "block_n": 160}),
        ("fp8_row", "bf16", {"block_m": 256, "block_n": 128}),
        ("fp8_block", "bf16", {"block_m": 128, "block_n": 96, "multicast": "a"}),
        ("fp8_block", "fp32", {"block_m": 256, "block_n": 128, "multicast": "b"}),
        ("bf16", "bf16", {"block_m": 192, "block_n": 80, "threads": 384, "split_k": 7}),
        ("int8", "int32", {"block_m": 256, "block_n": 64, "split_k": 2}),
        ("fp8_row", "fp16", {"block_m": 64, "block_n": 48, "threads": 128, "split_k": 3}),
        ("fp8_block", "bf16", {"block_m": 128, "block_n": 144, "split_k": 3}),
        ("tf32", "fp32", {"block_m": 128, "block_n": 80}),
        ("bf16", "bf16", {"block_m": 128, "block_n": 128, "pingpong": True, "multicast": "b"}),
        ("int8_row", "bf16", {"block_m": 80, "block_n": 128, "swap": True, "pingpong": True}),
        ("fp8_block", "bf16", {"block_m": 80, "block_n": 256, "swap": True, "multicast": "a"}),
        ("fp16", "fp16", {"block_m": 48, "block_n": 128, "swap": True, "split_k": 3}),
    ],
    ids=str,
)
def test_the_persistent_kernel_on_ragged_edges(hopper, dtype, out_dtype, pins):
    few_sms = replace(hopper, sm_count=7)  # so that a block takes several tiles, and one SM has no partner
    pins = {"threads": 256, "num_stages": 3, "out_stages": 2, "group_m": 4, "multicast": "none", **pins}
    two_tiles = (pins["block_m"] - 3, 2 * pins["block_n"] - 16, 4432)
    for shape in [(601, 1328, 1104), (3, 16, 16), two_tiles]:
        assert_right_and_repeatable(TileLangProvider, Problem(*shape, dtype, out_dtype), few_sms, pins)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("problem", "pins"),
    [
        (Problem(90, 712, 2056), {"block_m": 128, "block_n": 80, "split_k": 2}),
        (Problem(200, 272, 2064, "int8"), {"block_m": 256, "block_n": 64, "split_k": 3}),
        (Problem(140, 272, 2064, "fp8_block"), {"block_m": 192, "block_n": 96, "split_k": 5}),
        (Problem(3, 272, 2064, "fp8_row", bias=True), {"block_m": 64, "block_n": 48, "split_k": 8}),
        (Problem(21, 272, 2064, "fp8_row", bias=True), {"block_m": 32, "block_n": 128, "split_k": 3}),
    ],
    ids=str,
)
def test_the_persistent_kernel_sums_parts_in_a_cluster(hopper, problem, pins):
    pins = {"kernel": "persistent", **pins}
    config = TileLangProvider().parse(chosen_config(TileLangProvider, problem, hopper, pins))
    assert config.clustered_parts(problem, hopper) == pins["split_k"]
    assert_right_and_repeatable(TileLangProvider, problem, hopper, pins)


@pytest.mark.gpu
def test_pingpong_passes_over_empty_and_ragged_experts(hopper):
    problem = Problem(1500, 1024, 512, groups=Groups((0, 3, 500, 0, 997)))
    pins = PERSISTENT | {"pingpong": True}
    assert_right_and_repeatable(TileLangProvider, problem, replace(hopper, sm_count=7), pins)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "block_m"), [("bf16", 256), ("int8", 128), ("fp8", 128)])
def test_the_persistent_kernel_on_a_sparse_a_whose_k_ends_within_a_step(hopper, dtype, block_m):
    problem = Problem(601, 264, 1216 if dtype != "bf16" else 1184, dtype, sparsity="2:4")
    pins = PERSISTENT | {"block_m": block_m}
    assert_right_and_repeatable(TileLangProvider, problem, replace(hopper, sm_count=7), pins)


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ({"block_m": 128, "block_n": 96}, {"swap": False, "pingpong": False, "split_k": 1, "threads": 256}),
        ({"block_m": 144, "block_n": 64}, {"swap": True, "threads": 128}),
        ({"block_n": 48}, {"swap": False}),
        ({"block_m": 64, "block_n": 128, "pingpong": True}, {"threads": 256}),
        ({"swap": True}, {}),
        ({"split_k": 2}, {"multicast": "none", "pingpong": False}),
        ({"threads": 384}, {}),
    ],
    ids=str,
)
def test_pins_of_the_persistent_kernel_are_completed_to_a_valid_config(pins, expected):
    provider, problem = TileLangProvider(), Problem(260, 8192, 4096)
    config = provider.pin(problem, H100, {"kernel": "persistent"} | pins)
    assert config.items() >= (pins | expected).items()
    assert provider.parse(config).invalid(problem, H100) is None


@pytest.mark.gpu
@pytest.mark.parametrize(
    "problem",
    [Problem(5, 136, 2056, "fp16", layout="nn"), Problem(11, 136, 2064, "fp8_row", batch=3)],
    ids=str,
)
def test_the_decode_kernel_in_layout_nn_and_on_batches(gpu, problem):
    assert_right_and_repeatable(TileLangProvider, problem, gpu, {"kernel": "decode", "split_k": 2})


def test_one_build_of_the_decode_kernel_serves_eight_values_of_m():
    pytest.importorskip("tilelang")
    problems = [Problem(m, 4096, 4096) for m in range(1, 33)]
    configs = [next(DecodeConfig.space(problem, H100)) for problem in problems]
    builds = {(launcher_of(c).built_for(problem, c), c) for problem, c in zip(problems, configs, strict=True)}
    assert sorted(problem.m for problem, _ in builds) == [8, 16, 24, 32]


@given(
    SIZES,
    SIZES,
    SIZES,
    st.sampled_from(["tf32", "bf16", "int8", "fp8_block", "bf16_fp8"]),
    st.sampled_from(LAYOUTS),
    st.sampled_from([A100, RTX4090, H100]),
)
def test_there_is_a_valid_config_for_any_dense_problem(m, n, k, dtype, layout, device):
    problem = Problem(m, n, k, dtype, layout=layout)
    assert TileLangProvider().candidates(problem, device)[0].invalid(problem, device) is None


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


def test_sparse_a_from_registers_never_gets_the_tile_that_tilelang_gets_wrong():
    provider, problem = TileLangProvider(), Problem(512, 1024, 768, "fp16", sparsity="2:4")
    assert provider.parse(provider.pin(problem, H100, {"operands": "rs"})).invalid(problem, H100) is None
    tall = provider.pin(problem, H100, {"operands": "rs", "block_m": 256, "threads": 256})
    assert "wrong results" in provider.parse(tall).invalid(problem, H100)
