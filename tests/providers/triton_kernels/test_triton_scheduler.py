"""The division and the split-K counter of Triton's scheduler."""

import random

import pytest
import torch

from gemmbench_providers.common.schedule import QUOTIENTS

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from gemmbench_providers.triton.kernels.scheduler import arrive, check_in, quotient  # noqa: E402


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


@triton.jit
def play(counter, events, tickets, shares, parts, EVENTS: tl.constexpr):
    """A part's first event is its check-in, and its second its arrival."""
    for index in tl.static_range(EVENTS):
        part = tl.load(events + index)
        if tl.load(shares + 2 * part) == -2:
            tl.store(tickets + part, check_in(counter, part, parts))
            tl.store(shares + 2 * part, -1)
        else:
            first, last = arrive(counter, tl.load(tickets + part), part, parts)
            tl.store(shares + 2 * part, first)
            tl.store(shares + 2 * part + 1, last)


@pytest.mark.parametrize("parts", [2, 3, 5, 128])
def test_parts_that_do_not_run_together_wait_for_none_and_the_last_sums_every_share(parts, quick_interpreter):
    if torch.cuda.is_available():
        pytest.skip("played in the interpreter")
    draw, counter = random.Random(parts), torch.tensor([-(2**16)], dtype=torch.int32)
    for _ in range(2 if parts > 100 else 10):  # with no reset between calls
        *others, late = draw.sample(range(parts), parts)
        events = torch.tensor([*draw.sample(others * 2, 2 * len(others)), late, late], dtype=torch.int32)
        shares = torch.full((parts, 2), -2, dtype=torch.int32)
        play[(1,)](counter, events, torch.zeros(parts, dtype=torch.int32), shares, parts, len(events))
        assert shares.tolist() == [[0, parts * (part == late)] for part in range(parts)]
