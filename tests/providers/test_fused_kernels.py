"""Narrow weights and epilogues, in both languages: the choice of a kernel anywhere, and results on Hopper."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, strategies as st

from devices import A100, B200, H100, MI300X, RTX4090
from gemmbench import Groups, Problem, bind, load_suite
from gemmbench.verify.values import make_values
from gemmbench_providers.tilelang import TileLangProvider
from gemmbench_providers.triton import TritonProvider
from helpers import assert_right_and_repeatable
from narrow import FOUR_BITS, NARROW, SCALE_CODES, assert_exact_at_any_scale

BOTH = pytest.mark.parametrize("provider", [TritonProvider, TileLangProvider], ids=lambda p: p.name)
TARGETS = [*((TritonProvider, gpu) for gpu in (A100, RTX4090, H100, B200, MI300X)), (TileLangProvider, H100)]


@given(
    st.integers(1, 5000),
    st.integers(1, 40000),
    st.integers(1, 200),
    st.sampled_from(FOUR_BITS),
    st.sampled_from(TARGETS),
)
def test_any_4_bit_problem_has_a_config_that_fits(m, n, blocks, dtype, target):
    problem, provider, device = Problem(m, n, 128 * blocks, dtype), target[0](), target[1]
    assert provider.unsupported(problem, device) is None
    candidates = provider.candidates(problem, device)
    in_gluon = provider.name == "triton" and device is H100 and n % 2 == 0
    assert {config.kernel for config in candidates} <= {"dequant", *["specialized_dequant"] * in_gluon}
    best = candidates[0]
    assert best.fits(problem, device) if provider.name == "triton" else not best.invalid(problem, device)


@BOTH
def test_every_problem_of_the_shipped_suites_is_taken_with_its_epilogue(provider):
    unfused = set()
    for case in load_suite(["quant", "fused"]).cases:
        problem, best = case.problem, provider().candidates(case.problem, H100)[0]
        assert provider().unsupported(problem, H100) is None, case
        assert best.invalid(best.fused_problem(problem), H100) is None, case
        if best.fused_problem(problem) != replace(problem, quantize=False):
            unfused.add((best.kernel, problem.dtype, problem.activation))
    assert unfused == ({("decode", "fp8_block", "swiglu")} if provider is TritonProvider else set())


@BOTH
def test_fp8_weights_take_the_dequant_kernel_unless_it_cannot_run_with_the_pins(provider):
    problem = Problem(16, 4096, 4096, "bf16_fp8")
    assert provider().configs(problem, H100)[0]["kernel"] == "dequant"
    other = {"triton": "decode", "tilelang": "tiled"}[provider.name]
    assert provider().pin(problem, H100, {"block_k": 64})["kernel"] == other


def test_a_pin_that_only_tritons_plain_dequant_kernel_has_chooses_it():
    assert (
        TritonProvider().pin(Problem(512, 4096, 4096, "bf16_int4"), H100, {"split_k": 2})["kernel"]
        == "dequant"
    )


@BOTH
def test_gelu_gets_no_tile_whose_sums_fill_the_registers(provider):
    def largest(**fields):
        configs = provider().candidates(Problem(512, 24576, 6144, **fields), H100)
        return max(config.block_m * config.block_n for config in configs)

    assert largest() == 256 * 192
    assert largest(activation="gelu") == 256 * 128


@pytest.mark.gpu
def test_sums_kept_in_units_of_a_scale_survive_zero_and_tiny_scales(hopper):
    problem = Problem(256, 128, 768, "bf16_fp8")
    values = make_values(problem, hopper, 0)
    values.b.scale[:, 0] = torch.tensor([0, 1e6, 1e-36, 0, 2, 1e-9])
    pins = {"kernel": "dequant", "block_m": 256, "block_n": 128, "block_k": 128, "split_k": 1}
    out = bind(TileLangProvider, problem, pins, device=hopper)(values.a, values.b)
    exact = values.a.double() @ values.b.dense(torch.float64)
    assert (out - exact).norm() < 2**-8 * exact.norm()


def test_tilelang_names_why_it_declines_4_bit_weights_off_hopper():
    assert "sm_90" in TileLangProvider().unsupported(Problem(16, 4096, 4096, "bf16_int4"), A100)


@pytest.mark.gpu
@BOTH
@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(
    ("shape", "fields", "pins"),
    [
        ((5, 75, 1152), {"bias": True, "activation": "gelu"}, {"block_m": 16, "block_n": 64, "split_k": 3}),
        (
            (300, 520, 1152),
            {"bias": True, "activation": "swiglu"},
            {"block_m": 128, "block_n": 128, "split_k": 2},
        ),
        (
            (53, 200, 384),
            {"bias": True, "groups": Groups((3, 0, 50), "packed")},
            {"block_m": 32, "block_n": 128, "split_k": 1},
        ),
    ],
    ids=["odd", "swiglu", "groups"],
)
def test_the_dequant_kernels_on_ragged_edges(hopper, provider, dtype, shape, fields, pins):
    pins = {"kernel": "dequant", "block_k": 128, "num_stages": 3, **pins}
    assert_right_and_repeatable(provider, Problem(*shape, dtype, **fields), hopper, pins)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("problem", "block_m"),
    [
        (Problem(700, 1001, 1152, "bf16_int4"), 256),
        (Problem(700, 1000, 128, "bf16_fp8", bias=True), 128),
        (Problem(700, 1000, 1160, "bf16_fp8", bias=True), 256),
        (Problem(433, 1000, 640, "bf16_mxfp4", activation="swiglu", groups=Groups((3, 0, 300, 130, 0))), 96),
    ],
    ids=str,
)
def test_a_block_of_tilelangs_dequant_kernel_takes_several_tiles(hopper, problem, block_m):
    few_sms = replace(hopper, sm_count=7)
    pins = {"kernel": "dequant", "block_m": block_m, "block_n": 128, "block_k": 128, "split_k": 1}
    pins["num_stages"] = 4 if block_m <= 128 else 2 if problem.dtype == "bf16_fp8" else 3
    assert TileLangProvider().parse(TileLangProvider().pin(problem, few_sms, pins)).persists(problem, few_sms)
    assert_right_and_repeatable(TileLangProvider, problem, few_sms, pins)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FOUR_BITS)
@pytest.mark.parametrize(
    ("shape", "fields", "tile"),
    [
        ((700, 1002, 1152), {"bias": True, "activation": "gelu"}, (256, 128, 1)),
        ((300, 522, 640), {"bias": True, "activation": "swiglu"}, (128, 192, 3)),
        ((5, 270, 1152), {"bias": True}, (16, 256, 3)),
        ((433, 200, 128), {"bias": True, "groups": Groups((3, 0, 300, 130, 0), "packed")}, (64, 64, 1)),
    ],
    ids=["gelu", "swiglu", "few rows", "groups"],
)
def test_tritons_specialized_dequant_kernel_on_ragged_edges(hopper, dtype, shape, fields, tile):
    """On seven SMs a program takes several tiles, and the second problem has whole tiles and split ones."""
    pins = dict(zip(("block_m", "block_n", "tail_pieces"), tile, strict=True), kernel="specialized_dequant")
    assert_right_and_repeatable(
        TritonProvider, Problem(*shape, dtype, **fields), replace(hopper, sm_count=7), pins
    )


@pytest.mark.gpu
@pytest.mark.parametrize(
    "problem",
    [
        Problem(130, 64, 96, "bf16_int4", scale_block=32),
        Problem(130, 64, 320, "fp16_int4", scale_block=64),
        Problem(130, 64, 352, "bf16_mxfp4", groups=Groups((100, 30), "masked")),
        Problem(130, 64, 48, "bf16_nvfp4"),
    ],
    ids=str,
)
def test_k_may_end_within_a_step_of_the_specialized_dequant_kernel(hopper, problem):
    assert_right_and_repeatable(TritonProvider, problem, hopper, {"kernel": "specialized_dequant"})


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "codes"), SCALE_CODES)
@pytest.mark.parametrize(
    ("provider", "kernel"), [(TritonProvider, "specialized_dequant"), (TileLangProvider, "dequant")]
)
def test_fp4_weights_come_out_exact_at_any_scale(hopper, provider, kernel, dtype, codes):
    assert_exact_at_any_scale(provider, hopper, dtype, codes, {"kernel": kernel})


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("provider", "kernel", "split"),
    [(TritonProvider, "specialized", "tail_pieces"), (TileLangProvider, "persistent", "split_k")],
    ids=["triton", "tilelang"],
)
@pytest.mark.parametrize(
    ("dtype", "activation"),
    [("bf16", "gelu"), ("bf16", "swiglu"), ("int8_row", "swiglu"), ("fp8_block", "swiglu")],
)
def test_the_warp_specialised_kernels_with_an_epilogue(hopper, provider, kernel, split, dtype, activation):
    """On seven SMs, the first problem has whole tiles and split ones."""
    fields = {"bias": True, "activation": activation, "quantize": dtype != "bf16"}
    pins, n = {"kernel": kernel, "block_m": 128, "block_n": 128}, 1024 if dtype == "fp8_block" else 1008
    few_sms = replace(hopper, sm_count=7)
    assert_right_and_repeatable(provider, Problem(150, n, 1104, dtype, **fields), few_sms, pins | {split: 3})
    experts = Problem(133, n, 320, dtype, groups=Groups((3, 0, 130)), **fields)
    assert_right_and_repeatable(provider, experts, few_sms, pins)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "activation", "pins"),
    [
        ("bf16", "swiglu", {"split_k": 1, "specialize": True, "block_k": 64}),
        ("bf16", "swiglu", {"split_k": 1, "specialize": False}),
        ("int8_row", "swiglu", {"split_k": 2}),
        ("fp8_row", "swiglu", {"split_k": 1}),
        ("fp8_block", "gelu", {"split_k": 2}),
    ],
    ids=str,
)
def test_tilelangs_decode_kernel_with_an_epilogue(gpu, dtype, activation, pins):
    problem = Problem(5, 150, 1040, dtype, bias=True, activation=activation, quantize=dtype != "bf16")
    assert_right_and_repeatable(TileLangProvider, problem, gpu, {"kernel": "decode", **pins})
