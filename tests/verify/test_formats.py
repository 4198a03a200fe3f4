"""An operand format is data: one row of the table is all that the harness needs."""

from dataclasses import replace

import pytest
import torch

import faulty
from devices import CPU
from gemmbench import DTYPES, InputError, Problem, Provider
from gemmbench.core.dtypes import DType, Format
from gemmbench.core.operands import Packed
from gemmbench.verify.values import make_values
from helpers import measure

MADE_UP = {
    "zero points": Format("uint4", "fp16", (1, 48), zero_point=True),
    "two levels": Format("e2m1", "fp8", (3, 8), global_scale=True),
    "powers of two": Format("e2m1", "e8m0", (1, 16)),
    "whole bytes": Format("int8", "bf16", (7, None)),
}


class Dequantises(Provider):
    features = ("made_up",)

    def unsupported(self, problem, device):
        return None

    def run(self, a, b, out):
        out.copy_(a.float() @ b.dense())


def altered(change):
    class Altered(Dequantises):
        features = ("made_up",)

        def run(self, a, b, out):
            super().run(a, change(b), out)

    return Altered


@pytest.fixture
def add_row(monkeypatch):
    def add(name):
        monkeypatch.setitem(DTYPES, "made_up", DType(Format("fp16"), MADE_UP[name], ("fp16",), "fp16"))
        return Problem(5, 42, 192, "made_up")

    return add


@pytest.mark.parametrize("name", MADE_UP)
def test_a_new_format_is_generated_checked_and_timed(add_row, name, monkeypatch):
    monkeypatch.setattr("gemmbench.verify.reference._PANEL", 16)
    next_scale = altered(lambda b: replace(b, scale=b.scale.float().roll(1, -1)))
    right, wrong = measure(CPU, add_row(name), Dequantises, next_scale, cache="hot")
    assert (right.status, wrong.status) == ("ok", "wrong"), (right, wrong)
    assert len(right.samples_us) >= 3


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("zero points", lambda b: replace(b, zero=torch.full_like(b.zero, 8))),
        ("zero points", lambda b: replace(b, data=b.data >> 4 | b.data << 4)),
        ("two levels", lambda b: replace(b, global_scale=None)),
    ],
)
def test_each_part_of_a_format_is_checked(add_row, name, change):
    assert measure(CPU, add_row(name), altered(change), cache="hot")[0].status == "wrong"


def test_bytes_and_constraints_follow_from_the_format(add_row):
    problem = add_row("zero points")
    assert problem.input_bytes == 5 * 192 * 2 + 42 * 192 // 2 + 42 * 4 * 2.5
    assert make_values(problem, CPU, 0).b.data.shape == (96, 42)
    with pytest.raises(InputError, match="k to be a multiple of 48, not 200"):
        replace(problem, k=200)


def test_the_first_of_two_packed_elements_is_in_the_low_bits():
    data = torch.tensor([[0xF1, 0x27]], dtype=torch.uint8).T
    matrix = Packed(data, torch.tensor([[2.0], [10.0]]), (2, 1), element="e2m1")
    assert matrix.dense().flatten().tolist() == [1, -12, 60, 10]


def test_a_provider_never_meets_a_format_that_it_has_not_declared(add_row):
    class TakesAnything(faulty.Honest):
        def unsupported(self, problem, device):
            return None

    class Subclass(Dequantises):
        pass

    for outcome in measure(CPU, add_row("zero points"), TakesAnything, Subclass, cache="hot"):
        assert (outcome.status, outcome.reason) == ("unsupported", "it does not take made_up")
