"""The division in Triton's scheduler, in the interpreter without a GPU and for real with one."""

import pytest
import torch

from gemmbench_kernels.schedule import QUOTIENTS

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from gemmbench_triton.kernels.scheduler import quotient  # noqa: E402


@triton.jit
def divide(dividends, divisors, out, COUNT: tl.constexpr):
    index = tl.arange(0, COUNT)
    tl.store(out + index, quotient(tl.load(dividends + index), tl.load(divisors + index)))


def test_the_quick_quotient_is_exact_around_every_multiple(triton_device):
    draw, count = torch.Generator().manual_seed(0), 4096
    divisors = (2 ** (24 * torch.rand(count, generator=draw))).long()
    most = ((2**31 - 1) // divisors - 1).clamp(max=QUOTIENTS - 2)
    quotients = (most * torch.rand(count, generator=draw) ** 0.25).long()
    for rest in (0, 1, divisors // 2, divisors - 1):
        dividends = quotients * divisors + rest
        tensors = [x.to(triton_device.id, torch.int32) for x in (dividends, divisors, 0 * divisors)]
        divide[(1,)](*tensors, count)
        assert tensors[2].tolist() == (dividends // divisors).tolist()
