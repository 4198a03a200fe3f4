"""What the tests of both languages' dequant kernels share."""

from dataclasses import replace

import torch

from gemmbench import DTYPES, Problem, bind
from gemmbench.verify.values import make_values

FOUR_BITS = [name for name in DTYPES if DTYPES[name].b_format.bits == 4]
NARROW = [*FOUR_BITS, "bf16_fp8"]
SCALE_CODES = [("bf16_mxfp4", range(60, 188)), ("bf16_nvfp4", [*range(127), 1])]


def assert_exact_at_any_scale(provider, device, dtype, codes, pins=None):
    """With A the identity, the output is B. The e4m3 scales include zero and the subnormal ones."""
    problem = Problem(32, len(codes), 32, dtype)
    b = make_values(problem, device, 0).b
    scale = torch.tensor(codes, dtype=torch.uint8, device=device.id).repeat(len(b.scale), 1)
    global_scale = None if b.global_scale is None else torch.ones_like(b.global_scale)
    b = replace(b, scale=scale.view(b.scale.dtype), global_scale=global_scale)
    identity = torch.eye(32, dtype=torch.bfloat16, device=device.id)
    out, exact = bind(provider, problem, pins, device=device)(identity, b).double(), b.dense(torch.float64)
    large = exact.abs() > exact.abs().max() * 2**-100  # a GPU may flush what is 2^-126 of the largest
    assert out[large].equal(exact[large])
    assert (out - exact).abs().max() <= exact.abs().max() * 2**-100
