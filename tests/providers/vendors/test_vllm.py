"""The vLLM provider's calls fit the oldest and the newest release that it names."""

import json
import sys
from inspect import Parameter, Signature
from unittest.mock import MagicMock

import pytest
import torch

from devices import A100, CPU, H100, Absent
from gemmbench import Problem
from gemmbench.verify.values import empty_output, make_values
from gemmbench_providers.vendors.vllm import VllmProvider, library
from gemmbench_providers.vendors.vllm.linear import Machete
from gemmbench_providers.vendors.vllm.tuning import Tiling
from helpers import ROOT

RELEASES = json.loads((ROOT / "tests/fixtures/vllm.json").read_text())
PROBLEMS = [
    *(Problem(4, 128, 256, dtype, quantize=True, bias=True) for dtype in ("fp8_block", "int8_row")),
    Problem(4, 128, 256, "fp8_row", quantize=True, fast_accum=True),
    *(Problem(4, 128, 256, dtype, bias=True) for dtype in ("bf16_int4", "fp16_int4_sym", "bf16_nvfp4")),
    *(Problem(4, 128, 256, dtype, op="moe", experts=2, top_k=1) for dtype in ("fp8_block", "bf16_int4")),
]
SHIPPED = {1: Tiling(16, 64, 128, 1, 4, 3)._asdict(), 16: Tiling(64, 64, 128, 32, 4, 2)._asdict()}


def stand_in(name, parameters, called, results):
    """It takes just what the release's function takes."""
    signature = Signature(
        Parameter(word.rstrip("="), Parameter.KEYWORD_ONLY, default=None if "=" in word else Parameter.empty)
        for word in parameters.split()
    )

    def function(**arguments):
        signature.bind(**arguments)
        called.add(name)
        if "moe_sum" in arguments:
            arguments["moe_sum"]("results", "output", "topk_ids", "expert_map")
        pair = "quant" in name or name.endswith("padded_nk")
        return results.get(name.partition(".")[2], (128, 256) if pair else MagicMock())

    function.__signature__ = signature
    return function


@pytest.fixture(params=[library.OLDEST, library.NEWEST])
def uncalled(request, monkeypatch):
    """Puts a release's stand-ins in vLLM's place. Gives the names of those that were not called."""
    functions, called, results = RELEASES[request.param], set(), {"get_w8a8_block_fp8_configs": SHIPPED}
    results |= dict.fromkeys(
        ("gptq_marlin_repack", "marlin_permute_scales", "marlin_zero_points"), torch.ones(1, 128)
    )
    results["try_get_optimal_moe_config"] = SHIPPED[1]
    modules = {place: MagicMock(__file__="/a b/fp8_utils.py") for place in library.MODULES}
    for name, parameters in functions.items():
        place, function, *method = name.split(".")
        owner = results.setdefault(function, MagicMock()) if method else modules[place]
        setattr(owner, [function, *method][-1], stand_in(name, parameters, called, results))
    for place, path in library.MODULES.items():
        monkeypatch.setitem(sys.modules, path, modules[place])
    monkeypatch.setattr(library, "_entry_point", library._entry_point.__wrapped__)
    monkeypatch.setattr("gemmbench_providers.vendors.vllm.tuning._SIZES", range(1, 99))
    monkeypatch.setitem(sys.modules, "vllm.scalar_type", MagicMock())
    return lambda: functions.keys() - called


def test_every_call_fits_the_releases_signature(uncalled):
    for problem in PROBLEMS:
        values = make_values(problem, CPU, 0)
        kind = VllmProvider.moe if problem.op == "moe" else VllmProvider
        kind().config_table(problem, H100)
        for config in kind().configs(problem, H100)[:3]:
            provider = kind()
            provider.setup(problem, Absent(**vars(H100)), config)
            provider.run(*provider.pack(values.a, values.b), empty_output(problem, CPU))
    assert not uncalled()


def test_a_table_has_vllms_own_look_up_and_its_entries_can_be_pinned(uncalled):
    problem, provider = Problem(9, 128, 256, "fp8_block"), VllmProvider()
    table = provider.config_table(problem, H100)
    assert table.own == [(1, SHIPPED[1]), (9, SHIPPED[16])]
    assert table.usage == "cp {folder}/N=*.json '/a b/configs'"
    own, other = provider.configs(problem, H100)[1:3]
    assert table.entry(own) == SHIPPED[16] != table.entry(other)
    assert provider.pin(problem, H100, table.entry(other)) == other
    assert provider.pin(problem, H100, {"kernel": "triton"}) == own


@pytest.mark.parametrize(
    ("problem", "device", "kernels", "picks"),
    [
        (Problem(16, 4096, 4096, "bf16_int4_sym"), H100, ["machete", "marlin"], "machete"),
        (Problem(16, 4096, 4096, "bf16_int4", scale_block=32), H100, ["marlin"], "marlin"),
        (Problem(16, 4096, 4096, "fp16_int4"), A100, ["marlin"], "marlin"),
        (Problem(16, 4096, 4096, "fp8_block"), H100, ["cutlass", "triton"], "flashinfer"),
        (Problem(32, 4096, 4096, "fp8_block"), H100, ["cutlass", "triton"], "deepgemm"),
        (Problem(32, 4112, 4096, "fp8_block"), H100, ["cutlass", "triton"], "cutlass"),
        (Problem(32, 4096, 4160, "fp8_block"), H100, ["triton"], "triton"),
    ],
    ids=str,
)
def test_its_kernels_contend_and_the_config_names_a_servers_choice(uncalled, problem, device, kernels, picks):
    provider = VllmProvider()
    contending = provider.configs(problem, device)[: provider.contenders]
    assert [(c["kernel"], c["vllm_picks"]) for c in contending] == [(kernel, picks) for kernel in kernels]


def test_fp8_that_must_accumulate_slowly_is_declined_and_an_absent_vllm_is_no_failure():
    assert "set fast_accum" in VllmProvider().unsupported(Problem(16, 64, 64, "fp8_row"), H100)
    if not torch.cuda.is_available():
        assert "not installed" in VllmProvider().unavailable(H100)


def test_machete_declares_the_roundings_that_its_zero_points_cost():
    problem = Problem(4, 512, 1024, "bf16_int4")
    b = make_values(problem, CPU, 0).b
    scale, zero = (part.repeat_interleave(128, 0).bfloat16() for part in (b.scale, b.zero))
    exact = b.dense(torch.float64)
    its, once = b.codes().bfloat16() * scale - zero * scale, exact.bfloat16()
    roundings = (its - exact).square().sum() / (once - exact).square().sum()
    allowed = 2  # for any int4 kernel with zero points
    assert allowed < roundings <= allowed + Machete(problem, H100).roundings - 1
    assert Machete(Problem(4, 512, 1024, "bf16_int4_sym"), H100).roundings == 1
