"""Fast accumulation is allowed only where a problem says so, and more roundings only to who declares them."""

import pytest
import torch

from devices import CPU
from gemmbench import InputError, Problem, Provider
from helpers import measure


class AccumulatesFast(Provider):
    """As Hopper's fp8 tensor cores do: 32 products and the sum, each truncated at 2^-13 of the largest."""

    features, skipped = ("fp8_row",), 0

    def unsupported(self, problem, device):
        return None

    def run(self, a, b, out):
        total, left, right = torch.zeros(out.shape), a.data.float(), b.data.float().T
        for k in range(32 * self.skipped, left.shape[1], 32):
            terms = torch.cat([left[:, None, k : k + 32] * right[:, k : k + 32], total[..., None]], 2)
            step = (terms.abs().amax(2, keepdim=True).log2().floor() - 13).exp2()
            total = ((terms / step).trunc() * step).sum(2)
        out.copy_(total * a.scale * b.scale)


class DropsAStep(AccumulatesFast):
    skipped = 1


@pytest.mark.parametrize(("fast_accum", "status"), [(True, "ok"), (False, "wrong")])
def test_fast_accumulation_passes_only_where_allowed_and_a_dropped_step_never(fast_accum, status):
    problem = Problem(8, 32, 8192, "fp8_row", "fp16", fast_accum=fast_accum)
    outcomes = measure(CPU, problem, AccumulatesFast, DropsAStep, cache="hot")
    assert [outcome.status for outcome in outcomes] == [status, "wrong"]


def test_block_scales_always_promote_so_they_have_no_fast_accumulation():
    with pytest.raises(InputError, match="fast_accum goes with fp8, fp8_e5m2 or fp8_row, not fp8_block"):
        Problem(8, 8, 128, "fp8_block", fast_accum=True)


def test_one_providers_running_sums_widen_only_its_own_bounds():
    class AddsInTheOutput(Provider):
        features = ("bf16_int4_sym",)

        def unsupported(self, problem, device):
            return None

        def run(self, a, b, out):
            weights = b.dense().bfloat16().float()
            out.zero_()
            for left, right in zip(a.float().chunk(10, 1), weights.chunk(10), strict=True):
                out += (left @ right).bfloat16()

    class SaysSo(AddsInTheOutput):
        features, output_roundings = ("bf16_int4_sym",), 6.4

    silent, declared = measure(
        CPU, Problem(64, 256, 1280, "bf16_int4_sym"), AddsInTheOutput, SaysSo, cache="hot"
    )
    assert (silent.status, declared.status) == ("wrong", "ok")
    assert declared.note == "checked with the 6.4 roundings of its output that it declares"
