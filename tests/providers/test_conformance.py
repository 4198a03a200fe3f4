"""One conformance test for every installed provider. docs/providers.md shows a plugin reusing it."""

import pytest

import faulty
from gemmbench import Problem
from gemmbench.measure.hardware import find_device
from gemmbench.plugins.loading import load
from gemmbench.plugins.specs import installed
from gemmbench.testing import check_conformance


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", installed())
def test_on_the_gpu(name):
    # Inductor tunes each problem for about 20 s, so it gets one for each of the torch calls that it compiles.
    subset = ["m=192", "k=512", "dtype=bf16,int8,fp8_row"] if name == "inductor" else []
    rows = check_conformance(name, device="cuda", filter=subset)
    provider, gpu = load(installed()[name])[0](), find_device("cuda")
    known = [row for row in rows.to_dict("records") if "`features`" not in row["reason"]]
    taken = [row for row in known if not provider.unsupported(Problem.from_dict(row), gpu)]
    declined = [row for row in taken if row["status"] != "ok"]
    assert len(declined) <= len(taken) // 4, declined  # a library may still refuse a few when it is called
    assert rows.loc[rows["status"] != "ok", "reason"].all()


def test_torch_on_the_cpu():
    rows = check_conformance("torch", device="cpu")
    assert set(rows.loc[rows["status"] == "ok", "dtype"]) == {
        *("fp32", "fp16", "bf16", "int8", "int8_row"),
        *("bf16_int4", "fp16_int4", "bf16_int4_sym", "fp16_int4_sym"),
    }


def test_a_plugin_with_a_fault_fails_it():
    with pytest.raises(AssertionError, match=r"107x233x311 fp16 .*wrong: first call"):
        check_conformance(faulty.DropsKTail, device="cpu", filter="m=107")
