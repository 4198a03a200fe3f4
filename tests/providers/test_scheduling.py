"""How the warp-specialised kernels share their work, and what the cost model chooses."""

from dataclasses import replace

import pytest
from hypothesis import given, strategies as st

from devices import H100
from gemmbench import Groups, Problem
from gemmbench.testing import check_call
from gemmbench_providers.common.schedule import Schedule
from gemmbench_providers.tilelang import TileLangProvider
from gemmbench_providers.triton import TritonProvider
from helpers import assert_right_and_repeatable

KERNELS = {TritonProvider: "specialized", TileLangProvider: "persistent"}
each_provider = pytest.mark.parametrize("provider", KERNELS, ids=lambda provider: provider.name)


@given(st.integers(1, 600), st.integers(1, 300), st.integers(1, 150), st.integers(1, 128))
def test_each_tile_is_scheduled_once_and_split_tiles_come_last(tiles, steps, sms, most_parts):
    schedule = Schedule.of(tiles, steps, sms, most_parts)
    assert schedule.whole_tiles + schedule.split_tiles == tiles
    assert schedule.programs <= min(sms, schedule.items)
    assert 1 <= schedule.parts <= min(steps, most_parts)
    if schedule.split_tiles:  # all in the last turn, since a block checks in for only one
        assert schedule.whole_tiles % schedule.programs == 0
        assert schedule.split_tiles * schedule.parts <= schedule.programs


@each_provider
@given(
    m=st.integers(65, 4096),
    n=st.integers(8, 512).map(lambda size: 64 * size),
    k=st.integers(32, 256).map(lambda size: 128 * size),
    dtype=st.sampled_from(["bf16", "fp8_block", "fp8_row"]),
)
def test_the_choice_keeps_most_sms_at_work(provider, m, n, k, dtype):
    problem = Problem(m, n, k, dtype)
    best = provider().candidates(problem, H100)[0]
    assert best.kernel == KERNELS[provider]
    assert best.block_m < m + 64
    assert best.schedule(problem, H100).items >= H100.sm_count // 3


@each_provider
def test_the_tuner_is_offered_other_tiles_and_splits(provider):
    problem = Problem(200, 2560, 12288)
    offered = [c for c in provider().candidates(problem, H100) if c.kernel == KERNELS[provider]]
    assert len({(config.block_m, config.block_n) for config in offered}) >= 5
    assert len({config.schedule(problem, H100).parts for config in offered}) >= 2


@each_provider
def test_a_pinned_tile_gets_a_pipeline_that_fits(provider):
    problem, pins = Problem(100, 1024, 1024), {"kernel": KERNELS[provider], "block_m": 128, "block_n": 256}
    config = provider().parse(provider().pin(problem, H100, pins))
    assert (config.num_stages, config.invalid(problem, H100)) == (4, None)


@each_provider
def test_the_choice_for_groups_ignores_how_the_rows_are_shared(provider):
    """Only the device knows that."""
    even, skewed = (Problem(900, 2048, 2048, groups=Groups.spread(900, 8, skewed=s)) for s in (False, True))
    assert provider().configs(even, H100)[0] == provider().configs(skewed, H100)[0]
    assert provider().configs(even, H100)[0]["kernel"] == KERNELS[provider]


@pytest.mark.gpu
@each_provider
@pytest.mark.parametrize(
    ("dtype", "kind", "block_m"),
    [("bf16", "contiguous", 256), ("fp8_row", "masked", 64), ("fp8_block", "contiguous", 128)],
)
def test_groups_with_empty_and_ragged_experts(hopper, provider, dtype, kind, block_m):
    rows = (0, 0, 3, 300, 0, 64, 129, 0)
    problem = Problem(sum(rows), 336, 400, dtype, groups=Groups(rows, kind))
    pins = {"kernel": KERNELS[provider], "block_m": block_m, "block_n": 96}
    assert_right_and_repeatable(provider, problem, replace(hopper, sm_count=7), pins)


@pytest.mark.gpu
@each_provider
@pytest.mark.parametrize(
    ("dtype", "block_m", "block_n"), [("fp8_block", 64, 48), ("fp8_block", 128, 96), ("fp8_row", 192, 64)]
)
def test_several_products_in_flight_with_steps_left_over(hopper, provider, dtype, block_m, block_n):
    pins = {"kernel": KERNELS[provider], "block_m": block_m, "block_n": block_n}
    assert_right_and_repeatable(
        provider, Problem(300, 400, 67 * 128, dtype), replace(hopper, sm_count=7), pins
    )


@pytest.mark.gpu
@each_provider
@pytest.mark.parametrize(
    "problem",
    [
        Problem(601, 328, 1104, accumulate=True),
        Problem(601, 328, 1104, "int8", accumulate=True),
        Problem(256, 336, 400, "fp8_block", batch=3),
        Problem(128, 336, 400, "fp8_row", batch=5, bias=True),
    ],
    ids=str,
)
def test_accumulating_and_batches(hopper, provider, problem):
    pins = {"kernel": KERNELS[provider], "block_m": 128, "block_n": 128}
    assert check_call(provider, problem, replace(hopper, sm_count=7), pins) < 2**-7


@each_provider
@pytest.mark.parametrize(
    ("m", "dtype", "stacks"), [(256, "bf16", True), (200, "bf16", False), (256, "fp8", False)]
)
def test_a_batch_runs_as_groups_only_where_it_lies_as_they_do(provider, m, dtype, stacks):
    kernel = provider().configs(Problem(m, 512, 512, dtype, batch=4), H100)[0]["kernel"]
    assert kernel == (KERNELS[provider] if stacks else "tiled")


@each_provider
def test_more_tiles_than_the_scheduler_can_count_are_refused(provider):
    problem, pins = Problem(128, 2**25, 128), {"kernel": KERNELS[provider], "block_m": 128, "block_n": 64}
    config = provider().parse(provider().pin(problem, H100, pins))
    assert "fewer than 524,288 tiles" in config.invalid(problem, H100)
