"""Narrow weights and epilogues, in both languages: the choice of a kernel anywhere, and results on Hopper."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devices import A100, B200, H100, MI300X, RTX4090
from gemmbench import Groups, Problem, load_suite
from gemmbench_tilelang import TileLangProvider
from gemmbench_triton import TritonProvider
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
    assert {config.kernel for config in candidates} == {"dequant"}
    best = candidates[0]
    assert best.fits(problem, device) if provider.name == "triton" else not best.invalid(problem, device)


@BOTH
def test_every_problem_of_the_shipped_suites_is_taken_with_its_epilogue(provider):
    unfused = set()
    for case in load_suite(["quant", "fused"]).cases:
        problem, best = case.problem, provider().candidates(case.problem, H100)[0]
        assert provider().unsupported(problem, H100) is None, case
        assert best.invalid(best.own_part(problem), H100) is None, case
        if best.own_part(problem) != replace(problem, quantize=False):
            unfused.add((best.kernel, problem.dtype, problem.activation))
    assert unfused == ({("decode", "fp8_block", "swiglu")} if provider is TritonProvider else set())


@BOTH
def test_fp8_weights_take_the_dequant_kernel_but_released_pins_keep_their_own(provider):
    problem = Problem(16, 4096, 4096, "bf16_fp8")
    assert provider().configs(problem, H100)[0]["kernel"] == "dequant"
    released = {"triton": "decode", "tilelang": "tiled"}[provider.name]
    assert provider().pin(problem, H100, {"block_k": 64})["kernel"] == released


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
        (Problem(433, 1000, 640, "bf16_mxfp4", activation="swiglu", groups=Groups((3, 0, 300, 130, 0))), 96),
    ],
    ids=str,
)
def test_a_block_of_tilelangs_dequant_kernel_takes_several_tiles(hopper, problem, block_m):
    few_sms = replace(hopper, sm_count=7)
    pins = {"kernel": "dequant", "block_m": block_m, "block_n": 128, "block_k": 128, "split_k": 1}
    pins["num_stages"] = 3 if block_m > 128 else 4
    assert TileLangProvider().parse(TileLangProvider().pin(problem, few_sms, pins)).persists(problem, few_sms)
    assert_right_and_repeatable(TileLangProvider, problem, few_sms, pins)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "codes"), SCALE_CODES)
def test_tilelangs_fp4_weights_come_out_exact_at_any_scale(hopper, dtype, codes):
    assert_exact_at_any_scale(TileLangProvider, hopper, dtype, codes)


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
