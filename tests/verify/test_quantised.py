"""4-bit weights, int8 with scales, epilogues and `quantize`: what the checker admits, and what it catches."""

import runpy
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn.functional import gelu, relu, silu

from devices import CPU, MI300X
from gemmbench import (
    DTYPES,
    Groups,
    InputError,
    Packed,
    Problem,
    Scaled,
    Unsupported,
    bind,
    torch_dtype,
)
from gemmbench.suite.load import parse_suite
from gemmbench.verify.compare import WrongResult, verify
from gemmbench.verify.reference import compute_reference
from gemmbench.verify.values import make_values
from helpers import ROOT
from plain_layer import ACTIVATIONS, layer, product

FOUR_BIT = ("bf16_int4", "fp16_int4", "bf16_mxfp4", "bf16_nvfp4")
NEW = (*FOUR_BIT, "int8_row")
QUANTIZED = ("fp8", "fp8_e5m2", "fp8_row", "fp8_block", "int8_row")


def check(problem, compute, declared_roundings=1):
    values = make_values(problem, CPU, 0)
    out = compute(values.a, values.b).to(torch_dtype(problem.out_dtype, CPU))
    return verify(out[None], compute_reference(problem, values), declared_roundings)


@pytest.mark.parametrize(
    "problem",
    [
        *(Problem(5, 42, 256, dtype) for dtype in NEW),
        *(Problem(5, 42, 192, "bf16_int4", scale_block=block) for block in (32, 64)),
        *(Problem(5, 42, 200, dtype, quantize=True, batch=2) for dtype in QUANTIZED),
        Problem(5, 42, 200, "fp32", layout="tn", batch=3, bias=True, activation="gelu"),
        Problem(5, 42, 200, "fp8_row", "fp16", bias=True, activation="swiglu", quantize=True),
        Problem(7, 42, 96, "bf16_mxfp4", groups=Groups((3, 0, 4)), bias=True, activation="swiglu"),
        Problem(7, 42, 128, "bf16_int4", groups=Groups((3, 4), "masked")),
        Problem(7, 42, 128, "fp8_block", groups=Groups((3, 4)), quantize=True),
    ],
    ids=str,
)
def test_one_rounding_of_the_right_answer_is_exact(problem, monkeypatch):
    monkeypatch.setattr("gemmbench.verify.reference._PANEL", 16)
    assert not check(problem, lambda a, b: layer(problem, a, b)).inexact


def rounded_weights(a, b):
    """As Marlin and Humming do; a global scale goes into the others first."""
    if b.global_scale is not None:
        b = replace(b, scale=(b.scale.float() * b.global_scale).to(a.dtype), global_scale=None)
    return a.float() @ b.dense().to(a.dtype).float()


def rounded_zero_points(a, b):
    """As torch's int4 kernel does: (q - 8) * scale + offset, where the offset is rounded too."""
    offset = ((8 - b.zero.float()) * b.scale.float()).to(a.dtype).repeat_interleave(b.block[0], 0)
    weights = replace(b, zero=torch.full_like(b.zero, 8)).dense() + offset
    return a.float() @ weights.to(a.dtype).float()


def summed_in_the_output(a, b):
    """Stream-K in ten parts, with rounded weights."""
    out = a.new_zeros(len(a), b.data.shape[1])
    for left, right in zip(a.float().chunk(10, 1), b.dense().to(a.dtype).float().chunk(10), strict=True):
        out += (left @ right).to(a.dtype)
    return out


@pytest.mark.parametrize(
    ("dtype", "multiply"),
    [
        *((dtype, way) for dtype in FOUR_BIT for way in (rounded_weights, summed_in_the_output)),
        *((dtype, rounded_zero_points) for dtype in FOUR_BIT[:2]),
    ],
)
@pytest.mark.parametrize("epilogue", [{}, {"bias": True, "activation": "swiglu"}], ids=["plain", "swiglu"])
def test_the_roundings_of_real_kernels_pass(dtype, multiply, epilogue):
    problem = Problem(128, 512, 640, dtype, **epilogue)
    check(
        problem, lambda a, b: layer(problem, a, b, multiply), 6.4 if multiply is summed_in_the_output else 1
    )


@pytest.mark.parametrize("dtype", ["bf16_int4", "fp16_int4_sym"])
def test_rounding_each_weight_is_not_flagged_but_summing_in_the_output_is(dtype):
    problem = Problem(128, 512, 640, dtype)
    assert not check(problem, lambda a, b: layer(problem, a, b, rounded_weights)).inexact
    assert check(problem, lambda a, b: layer(problem, a, b, summed_in_the_output), 6.4).inexact


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_epilogue_that_rounds_after_each_step_passes(dtype, activation):
    problem = Problem(512, 512, 64, dtype, bias=True, activation=activation)
    check(problem, lambda a, b: layer(problem, a, b, lambda a, b: product(a, b).to(a.dtype)))


FAULTS = {
    "swapped nibbles": (FOUR_BIT, lambda b: replace(b, data=b.data >> 4 | b.data << 4)),
    "no zero point": (FOUR_BIT[:2], lambda b: replace(b, zero=torch.full_like(b.zero, 8))),
    "a zero point off by one": (FOUR_BIT[:2], lambda b: replace(b, zero=b.zero + 1)),
    "the next group's scale": (FOUR_BIT, lambda b: replace(b, scale=b.scale.float().roll(-1, 0))),
    "the next column's scale": (NEW, lambda b: replace(b, scale=b.scale.float().roll(-1, 1))),
    "no global scale": (["bf16_nvfp4"], lambda b: replace(b, global_scale=None)),
    "weights in fp8": ((*FOUR_BIT[:2], "int8_row"), lambda b: b.dense().to(torch.float8_e4m3fn)),
}


@pytest.mark.parametrize(("fault", "dtype"), [(name, d) for name in FAULTS for d in FAULTS[name][0]])
def test_a_misread_weight_is_caught(fault, dtype):
    for epilogue in ({}, {"bias": True, "activation": "swiglu"}):
        problem = Problem(4, 32, 512, dtype, **epilogue)
        with pytest.raises(WrongResult):
            check(
                problem, lambda a, b, p=problem: layer(p, a, b, lambda a, b: product(a, FAULTS[fault][1](b)))
            )


@pytest.mark.parametrize("dtype", ["bf16", "fp32", "fp8_block", *NEW])
def test_a_faulty_epilogue_is_caught(dtype):
    def fails(activation, compute):
        problem = Problem(4, 64, 2048, dtype, bias=True, activation=activation)
        with pytest.raises(WrongResult):
            check(problem, lambda a, b: compute(problem, a, b))

    for activation in ACTIVATIONS:
        fails(activation, lambda p, a, b: layer(p, a, b.matrix))
    fails("gelu", lambda p, a, b: layer(p, a, b.matrix) + b.bias)
    fails("gelu", lambda p, a, b: layer(p, a, b, activate=relu))
    fails("swiglu", lambda p, a, b: layer(p, a, b, activate=lambda y: ACTIVATIONS["swiglu"](y.roll(32, 1))))
    fails("swiglu", lambda p, a, b: layer(p, a, b, activate=lambda y: silu(y[:, ::2]) * y[:, 1::2]))
    fails("swiglu", lambda p, a, b: layer(p, a, b, activate=lambda y: gelu(y[:, :32]) * y[:, 32:]))


def test_another_experts_bias_is_caught():
    problem = Problem(7, 32, 64, "bf16_mxfp4", groups=Groups((3, 4)), bias=True)
    with pytest.raises(WrongResult):
        check(problem, lambda a, b: layer(problem, a, replace(b, bias=b.bias.flip(0))))


@pytest.mark.parametrize("device", [CPU, MI300X], ids=["fn", "fnuz"])
@pytest.mark.parametrize("dtype", QUANTIZED)
def test_every_correct_quantiser_gets_the_same_operand(dtype, device, monkeypatch):
    monkeypatch.setattr(type(device), "id", "cpu")
    problem = Problem(9, 8, 300, dtype, quantize=True)
    a, element = make_values(problem, device, 0).a, torch_dtype(problem.recipe.a, device)
    quantized = Scaled.quantize(a, problem.recipe.a_format, element)
    assert a.dtype == torch.bfloat16 and (quantized.scale.frexp().mantissa == 0.5).all()
    for error in (1 - 2**-10, 1 + 2**-10):  # as of a fast reciprocal, and far more
        scaled = replace(quantized, data=a, scale=error / quantized.scale).dense()
        elements = (scaled if element.is_floating_point else scaled.round()).to(element)
        assert torch.equal(elements.float(), quantized.elements())


@pytest.mark.parametrize("dtype", QUANTIZED[:-1])
def test_multiplying_without_quantising_is_caught(dtype):
    with pytest.raises(WrongResult):
        check(Problem(8, 64, 512, dtype, quantize=True), product)


def test_e2m1_and_e8m0_agree_with_ml_dtypes_for_every_code():
    codes = np.arange(256, dtype=np.uint8)
    nibbles = np.stack([codes & 15, codes >> 4]).view(ml_dtypes.float4_e2m1fn).astype(np.float64)
    scales = codes.view(ml_dtypes.float8_e8m0fnu).astype(np.float64)
    scale_type = torch_dtype(DTYPES["bf16_mxfp4"].b_format.scale, CPU)
    data, ones = torch.from_numpy(codes)[None], torch.full((1, 256), 0x22, dtype=torch.uint8)
    elements = Packed(data, torch.ones(1, 1), (2, 256), element="e2m1").dense(torch.float64).numpy()
    assert elements.tobytes() == nibbles.tobytes()  # bytes, for the sign of zero
    scaled = Packed(ones, data.view(scale_type), (2, 1), element="e2m1").dense(torch.float64)
    np.testing.assert_array_equal(scaled[0], scales)


@pytest.mark.parametrize(
    ("problem", "read", "written"),
    [
        (Problem(2, 64, 256, "bf16_int4"), 1024 + 8192 + 128 * 2.5, 256),
        (Problem(2, 64, 256, "bf16_int4", scale_block=32), 1024 + 8192 + 512 * 2.5, 256),
        (Problem(2, 64, 256, "bf16_mxfp4"), 1024 + 8192 + 512, 256),
        (Problem(2, 64, 256, "bf16_nvfp4"), 1024 + 8192 + 1024 + 4, 256),
        (Problem(2, 64, 256, "int8_row"), 512 + 8 + 16384 + 256, 256),
        (Problem(2, 64, 256, "int8_row", quantize=True), 1024 + 16384 + 256, 256),
        (Problem(2, 64, 256, bias=True, activation="swiglu"), 1024 + 32768 + 128, 128),
        (Problem(2, 64, 256, groups=Groups((1, 0, 1)), bias=True), 1024 + 2 * (32768 + 128), 256),
    ],
    ids=str,
)
def test_bytes(problem, read, written):
    assert (problem.input_bytes, problem.output_bytes, problem.flops) == (read, written, 2 * 2 * 64 * 256)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("dtype: w4a16, k: 2880", "k to be a multiple of 128, not 2880; a scale_block of 64 or 32 would fit"),
        ("dtype: bf16_mxfp4, k: 48", "k to be a multiple of 32, not 48$"),
        ("dtype: bf16_nvfp4, k: 24", "k to be a multiple of 16, not 24$"),
        ("dtype: bf16_int4, layout: nn", "needs layout nt or tt"),
        ("dtype: bf16_int4, scale_block: 16", "takes a scale_block of 128, 64 or 32, not 16"),
        (
            "dtype: bf16_mxfp4, scale_block: 64",
            "scale_block goes with bf16_int4, .* or fp16_int4_sym, not bf16_mxfp4",
        ),
        ("activation: swiglu, n: 7", "swiglu needs an even n, .* not 7"),
        ("activation: relu", "unknown activation 'relu'"),
        ("dtype: int8, bias: true", "bias needs floating-point results"),
        ("dtype: fp8, out_dtype: fp8, activation: gelu", "gelu needs an output wider than fp8"),
        ("bias: true, accumulate: true", "cannot be combined with accumulate"),
        ("quantize: true", "quantize goes with fp8, fp8_e5m2, fp8_row, fp8_block or int8_row, not bf16"),
        ("dtype: w8a8, quantize: true, layout: tn", "cannot be combined with .* a transposed A"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_with_the_cause(keys, cause):
    with pytest.raises(InputError, match=f"mine.yaml:2.*{cause}"):
        parse_suite(f"shapes:\n- {{<<: {{m: 1, n: 8, k: 128}}, {keys}}}", "mine.yaml")


def test_in_a_list_of_dtypes_a_key_goes_to_those_that_have_it():
    keys = "dtypes: [bf16, w4a16, w8a8], quantize: [false, true], scale_block: 64, count: 3"
    cases = parse_suite(f"{{{keys}, shapes: [1x8x128]}}").cases
    described = ["bf16", "bf16_int4 scale_block 64", "int8_row", "int8_row quantize"]
    assert [(str(case), case.count) for case in cases] == [(f"1x8x128 {text}", 3) for text in described]
    assert Problem(1, 8, 128, "bf16_int4", scale_block=128) == Problem(1, 8, 128, "bf16_int4")


def test_a_released_plugin_that_takes_anything_is_declined_the_new_problems():
    class TakesAnything(runpy.run_path(ROOT / "tests/fixtures/v1/plugin.py")["EveryHook"]):
        def unsupported(self, problem, device):
            return None

    bind(TakesAnything, Problem(8, 8, 128, "fp8_row"), device=CPU)
    for lacking, fields in {
        **{dtype: {"dtype": dtype} for dtype in NEW},
        "bias": {"bias": True},
        "activation": {"activation": "gelu"},
        "quantize": {"dtype": "fp8_row", "quantize": True},
        "bf16_int4 or scale_block": {"dtype": "bf16_int4", "scale_block": 32},
    }.items():
        with pytest.raises(Unsupported, match=f"^it does not take {lacking}$"):
            bind(TakesAnything, Problem(8, 8, 128, **fields), device=CPU)
