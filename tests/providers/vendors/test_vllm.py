"""The vLLM provider's calls fit the oldest and the newest release that it names."""

import json
import sys
from inspect import Parameter, Signature
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch

from devices import A100, CPU, H100, Absent
from gemmbench import Problem
from gemmbench.verify.values import empty_output, make_values
from gemmbench_providers.vendors.vllm import VllmProvider, library
from helpers import ROOT

RELEASES = json.loads((ROOT / "tests/fixtures/vllm.json").read_text())
PROBLEMS = [
    *(Problem(4, 128, 256, dtype, quantize=True, bias=True) for dtype in ("fp8_block", "int8_row")),
    Problem(4, 128, 256, "fp8_row", quantize=True, fast_accum=True),
    *(Problem(4, 128, 256, dtype, bias=True) for dtype in ("bf16_int4", "fp16_int4_sym", "bf16_nvfp4")),
]


def stand_in(name, parameters, called):
    """It takes just what the release's function takes."""
    signature = Signature(
        Parameter(word.rstrip("="), Parameter.KEYWORD_ONLY, default=None if "=" in word else Parameter.empty)
        for word in parameters.split()
    )

    def function(**arguments):
        signature.bind(**arguments)
        called.add(name)
        pair = "quant" in name or name.endswith("padded_nk")
        return (128, 256) if pair else MagicMock()

    function.__signature__ = signature
    return function


@pytest.mark.parametrize("release", [library.OLDEST, library.NEWEST])
def test_every_call_fits_the_releases_signature(release, monkeypatch):
    called, modules = set(), {place: SimpleNamespace() for place in library.MODULES}
    for name, parameters in RELEASES[release].items():
        setattr(modules[name.partition(".")[0]], name.partition(".")[2], stand_in(name, parameters, called))
    monkeypatch.setattr(library, "module", modules.get)
    monkeypatch.setattr(library, "_entry_point", library._entry_point.__wrapped__)
    monkeypatch.setitem(sys.modules, "vllm.scalar_type", MagicMock())
    for problem in PROBLEMS:
        values = make_values(problem, CPU, 0)
        for config in VllmProvider().configs(problem, H100):
            provider = VllmProvider()
            provider.setup(problem, Absent(**vars(H100)), config)
            provider.run(*provider.pack(values.a, values.b), empty_output(problem, CPU))
    layer = Problem(4, 128, 256, "fp8_block", op="moe", experts=2, top_k=1)
    values, provider = make_values(layer, CPU, 0), VllmProvider.moe()
    provider.run(*provider.pack(values.a, values.b), empty_output(layer, CPU))
    assert called == RELEASES[release].keys()


@pytest.mark.parametrize(
    ("problem", "device", "kernels", "picks"),
    [
        (Problem(16, 4096, 4096, "bf16_int4_sym"), H100, ["machete", "marlin"], "machete"),
        (Problem(16, 4096, 4096, "bf16_int4", scale_block=32), H100, ["marlin"], "marlin"),
        (Problem(16, 4096, 4096, "fp16_int4"), A100, ["marlin"], "marlin"),
        (Problem(16, 4096, 4096, "fp8_block"), H100, ["cutlass", "triton"], "flashinfer"),
        (Problem(32, 4096, 4096, "fp8_block"), H100, ["cutlass", "triton"], "deepgemm"),
        (Problem(32, 4112, 4096, "fp8_block"), H100, ["cutlass", "triton"], "cutlass"),
    ],
    ids=str,
)
def test_its_kernels_contend_and_the_config_names_a_servers_choice(problem, device, kernels, picks):
    assert VllmProvider().configs(problem, device) == [{"kernel": k, "vllm_picks": picks} for k in kernels]


def test_fp8_that_must_accumulate_slowly_is_declined_and_an_absent_vllm_is_no_failure():
    assert "set fast_accum" in VllmProvider().unsupported(Problem(16, 64, 64, "fp8_row"), H100)
    if not torch.cuda.is_available():
        assert "not installed" in VllmProvider().unavailable(H100)
