"""The Triton provider on 4-bit weights, epilogues and `quantize`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16

from devices import A100, B200, H100, MI300X, RTX4090
from gemmbench import DTYPES, Groups, Problem, Scaled, bind, load_suite
from gemmbench.measure.values import make_values
from gemmbench.testing import check_call
from gemmbench_triton import TritonProvider
from helpers import assert_right_and_repeatable

pytestmark = pytest.mark.usefixtures("quick_interpreter")
FOUR_BITS = [name for name in DTYPES if DTYPES[name].b_format.bits == 4]


@pytest.fixture
def device(triton_device, monkeypatch):
    """On a CPU, with an interpreter that can do arithmetic in bf16."""
    if triton_device.is_gpu:
        return triton_device
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    def widened(value):
        is_bf16 = isinstance(value, TensorHandle) and value.dtype.scalar == tl.bfloat16
        return TensorHandle(value.data.view(bfloat16).astype(np.float32), tl.float32) if is_bf16 else value

    def narrowed(value):
        return TensorHandle(value.data.astype(bfloat16).view(np.uint16), tl.bfloat16)

    def binary(self, left, right, op):
        result = old_binary(self, widened(left), widened(right), op)
        return narrowed(result) if left.dtype.scalar == tl.bfloat16 else result

    def cast(self, value, to):
        return narrowed(value) if to.scalar == tl.bfloat16 else old_cast(self, widened(value), to)

    builder = InterpreterBuilder
    old_binary, old_cast, old_dot = builder.binary_op, builder.cast_impl, builder.create_dot
    monkeypatch.setattr(builder, "binary_op", binary)
    monkeypatch.setattr(builder, "cast_impl", cast)
    monkeypatch.setattr(builder, "create_dot", lambda self, *args: old_dot(self, *map(widened, args)))
    monkeypatch.setattr(TritonProvider, "unsupported", lambda *_: None)
    return triton_device


@pytest.mark.parametrize("dtype", FOUR_BITS)
@pytest.mark.parametrize(
    ("shape", "fields", "pins"),
    [
        ((5, 75, 384), {}, {}),
        ((37, 200, 640), {"bias": True, "activation": "swiglu"}, {"block_m": 16, "split_k": 2}),
        ((70, 136, 384), {"bias": True, "activation": "gelu"}, {}),
        (
            (23, 80, 384),
            {"bias": True, "groups": Groups((3, 0, 20), "packed")},
            {"block_m": 16, "split_k": 2},
        ),
    ],
    ids=["odd", "swiglu", "gelu", "groups"],
)
def test_the_dequant_kernel_on_ragged_edges(device, dtype, shape, fields, pins):
    assert check_call(TritonProvider, Problem(*shape, dtype, **fields), device, pins) < 2**-7


@pytest.mark.parametrize(
    "problem",
    [
        Problem(3, 64, 96, "bf16_int4", scale_block=32),
        Problem(3, 64, 320, "fp16_int4", scale_block=64),
        Problem(3, 64, 352, "bf16_mxfp4"),
        Problem(3, 64, 48, "bf16_nvfp4"),
    ],
    ids=str,
)
def test_k_may_end_within_a_word_of_scales(device, problem):
    assert check_call(TritonProvider, problem, device) < 2**-7


@pytest.mark.parametrize(("dtype", "codes"), [("bf16_mxfp4", range(60, 188)), ("bf16_nvfp4", range(127))])
def test_fp4_weights_come_out_exact_at_any_scale(device, dtype, codes):
    """With A the identity, the output is B. The e4m3 scales include zero and the subnormal ones."""
    problem = Problem(32, len(codes), 32, dtype)
    b = make_values(problem, device, 0).b
    scale = torch.tensor(codes, dtype=torch.uint8, device=device.id).repeat(len(b.scale), 1)
    global_scale = None if b.global_scale is None else torch.ones_like(b.global_scale)
    b = replace(b, scale=scale.view(b.scale.dtype), global_scale=global_scale)
    identity = torch.eye(32, dtype=torch.bfloat16, device=device.id)
    out, exact = bind(TritonProvider, problem, device=device)(identity, b).double(), b.dense(torch.float64)
    large = exact.abs() > exact.abs().max() * 2**-100  # a GPU may flush what is 2^-126 of the largest
    assert out[large].equal(exact[large])
    assert (out - exact).abs().max() <= exact.abs().max() * 2**-100


@pytest.mark.parametrize("dtype", ["bf16", "int8_row", "fp8_row", "fp8_block"])
@pytest.mark.parametrize("activation", ["gelu", "swiglu"])
@pytest.mark.parametrize("pins", [{"split_k": 1, "swap": False}, {"split_k": 2, "swap": True}], ids=str)
def test_the_decode_kernel_with_an_epilogue(device, dtype, activation, pins):
    problem = Problem(5, 150, 400, dtype, bias=True, activation=activation, quantize=dtype != "bf16")
    assert check_call(TritonProvider, problem, device, {"kernel": "decode", **pins}) < 2**-6


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FOUR_BITS)
@pytest.mark.parametrize("m", [3, 200])
def test_the_dequant_kernel_gives_the_same_bits_on_every_call(gpu, dtype, m):
    assert_right_and_repeatable(TritonProvider, Problem(m, 520, 4096, dtype), gpu, {"split_k": 4})


def test_the_specialized_kernel_reads_the_scales_that_the_quantiser_writes():
    pytest.importorskip("triton")
    from gemmbench_triton.kernels.specialized.launch import SpecializedLauncher

    launcher = object.__new__(SpecializedLauncher)
    launcher.problem, launcher.fixed = Problem(6, 128, 256, "fp8_block"), {"scale_stride": 8}
    room = torch.zeros(2, 8)
    packed = launcher.pack(Scaled(torch.ones(6, 256), room.T[:6], (1, 128)), None)[0]
    room += torch.arange(16).view(2, 8)
    assert packed.scale.tolist() == list(range(16))


@given(
    st.integers(1, 5000),
    st.integers(1, 40000),
    st.integers(1, 200),
    st.sampled_from(FOUR_BITS),
    st.sampled_from([A100, RTX4090, H100, B200, MI300X]),
)
def test_any_4_bit_problem_has_a_config_that_fits(m, n, blocks, dtype, device):
    problem, provider = Problem(m, n, 128 * blocks, dtype), TritonProvider()
    assert provider.unsupported(problem, device) is None
    assert {config.kernel for config in provider.candidates(problem, device)} == {"dequant"}
    assert provider.candidates(problem, device)[0].fits(problem, device)


def test_every_problem_of_the_shipped_suites_is_taken():
    provider = TritonProvider()
    for case in load_suite(["quant", "fused"]).cases:
        best = provider.candidates(case.problem, H100)[0]
        assert provider.unsupported(case.problem, H100) is None, case
        assert best.invalid(best.own_part(case.problem), H100) is None, case
