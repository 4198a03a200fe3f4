"""The Triton provider on 4-bit weights, epilogues and `quantize`."""

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16

from gemmbench import Groups, Problem, Scaled
from gemmbench.testing import check_call
from gemmbench_providers.triton import TritonProvider
from narrow import NARROW, SCALE_CODES, assert_exact_at_any_scale

pytestmark = pytest.mark.usefixtures("quick_interpreter")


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
    monkeypatch.setattr(builder, "get_bf16", lambda self, x: narrowed(self.get_fp32(x)), raising=False)
    monkeypatch.setattr(builder, "create_dot", lambda self, *args: old_dot(self, *map(widened, args)))
    monkeypatch.setattr(TritonProvider, "unsupported", lambda *_: None)
    return triton_device


@pytest.mark.parametrize("dtype", NARROW)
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
    assert (
        check_call(TritonProvider, Problem(*shape, dtype, **fields), device, {"kernel": "dequant", **pins})
        < 2**-7
    )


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


@pytest.mark.parametrize(("dtype", "codes"), SCALE_CODES)
def test_fp4_weights_come_out_exact_at_any_scale(device, dtype, codes):
    assert_exact_at_any_scale(TritonProvider, device, dtype, codes, {"kernel": "dequant"})


@pytest.mark.parametrize("dtype", ["bf16", "int8_row", "fp8_row", "fp8_block"])
@pytest.mark.parametrize("activation", ["gelu", "swiglu"])
@pytest.mark.parametrize("pins", [{"split_k": 1, "swap": False}, {"split_k": 2, "swap": True}], ids=str)
def test_the_decode_kernel_with_an_epilogue(device, dtype, activation, pins):
    problem = Problem(5, 150, 400, dtype, bias=True, activation=activation, quantize=dtype != "bf16")
    assert check_call(TritonProvider, problem, device, {"kernel": "decode", **pins}) < 2**-6


def test_the_specialized_kernel_reads_the_scales_that_the_quantiser_writes():
    pytest.importorskip("triton")
    from gemmbench_providers.triton.kernels.specialized.launch import Launcher

    launcher = object.__new__(Launcher)
    launcher.problem, launcher.fixed = Problem(6, 128, 256, "fp8_block"), {"scale_stride": 8}
    room = torch.zeros(2, 8)
    packed = launcher.pack(Scaled(torch.ones(6, 256), room.T[:6], (1, 128)), None)[0]
    room += torch.arange(16).view(2, 8)
    assert packed.scale.tolist() == list(range(16))
