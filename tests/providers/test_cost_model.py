"""The cost model's arithmetic, its fit, and the coefficients that ship."""

import math
import random

import pytest
from hypothesis import given, strategies as st

import fit
from devices import A100, B200, H100, MI300X
from gemmbench import Problem, Timing, load_suite
from gemmbench_providers.common.cost import Costs
from gemmbench_providers.common.ranking import ranked, shipped
from helpers import SIZES

each_provider = pytest.mark.parametrize("provider", fit.PROVIDERS, ids=lambda provider: provider.name)


def test_terms_add_up_within_a_resource_and_resources_overlap():
    costs = Costs(
        [
            {"serial.a": 1, "serial.b": 2, "memory.a": 4},
            {"tensor.a": 2, "between.a": 1, "factor.a": 2},
            {"tensor.a": 3, "memory.a": 3},
        ]
    )
    assert costs.predicted({"serial.b": 2, "factor.a": 3}) == pytest.approx([9, 27, 3 * 2**0.25])


def test_the_fit_finds_the_coefficients_behind_noisy_times_despite_outliers():
    draw, truth = random.Random(0), {"serial.a": 2.5, "tensor.a": 0.4, "memory.a": 1.3, "factor.a": 1.1}
    scales = [2 ** draw.uniform(0, 6) for _ in range(60)]
    costs = Costs(
        {
            "serial.a": 1,
            "tensor.a": scale * draw.uniform(1, 5),
            "memory.a": scale,
            "factor.a": draw.random() < 0.5,
        }
        for scale in scales
        for _ in range(10)
    )
    noise = [draw.gauss(1, 0.01) * (2 if draw.random() < 0.03 else 1) for _ in range(600)]
    found = costs.fit(costs.predicted(truth) * noise, [index // 10 for index in range(600)])
    assert {name: found[name] for name in truth} == pytest.approx(truth, rel=0.03)


@each_provider
def test_the_committed_timings_give_the_shipped_coefficients(provider):
    found = fit.coefficients(provider)
    assert found.keys() == shipped(provider.name).keys() == {kernel.kernel for kernel in provider.kernels}
    for kernel, terms in found.items():
        assert terms == pytest.approx(shipped(provider.name)[kernel], rel=0.02), kernel


def test_the_fit_has_seen_no_dense_shape_that_it_is_judged_on():
    def shapes(*suites):
        problems = (case.problem for case in load_suite(list(suites)).cases)
        return {(problem.n, problem.k) for problem in problems if not problem.groups}

    assert not shapes("fit") & shapes("drawn", "decode", "serving", "prefill", "quant")


@each_provider
def test_a_fit_to_other_times_changes_the_choice_and_keeps_the_other_kernels(provider):
    problems = [Problem(m, 8192, 4096) for m in (256, 1024, 4096)]
    timings = [
        Timing(problem, config, problem.m * (1 if config["block_m"] == 64 else 1.5) / 8)
        for problem in problems
        for config in provider.configs(problem, H100)
    ]
    refitted = type(provider)()
    refitted.coefficients = provider.fit(timings, H100)
    assert refitted.coefficients["dequant"] == shipped(provider.name)["dequant"]
    assert [one.configs(problems[-1], H100)[0]["block_m"] == 64 for one in (provider, refitted)] == [
        False,
        True,
    ]


@each_provider
@given(
    SIZES,
    SIZES,
    st.integers(1, 200),
    st.sampled_from(["fp32", "bf16", "fp8_block", "int8_row", "bf16_int4", "bf16_nvfp4"]),
    st.sampled_from([A100, H100, B200, MI300X]),
)
def test_every_prediction_is_a_positive_number(provider, m, n, blocks, dtype, device):
    times = ranked(provider.kernels, Problem(m, n, 128 * blocks, dtype), device, shipped(provider.name))
    assert all(0 < time < math.inf for time in times.values())
