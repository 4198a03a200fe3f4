"""Seeded histories with known steps, drifts, spikes and gaps. In memory, as files would take the time."""

import math
import random
from functools import cache

import pytest
from hypothesis import given, strategies as st

from gemmbench.history.open_problems import is_confirmed
from gemmbench.history.runs import History, find_runs
from gemmbench.history.watch import judge_history
from histories import real_run, steady_rows


@cache
def summary():
    return find_runs(real_run().path, [])[0]


def judged(series, threshold=0.03):
    """Each series has a time, or None, for each night."""
    history, row = History("decode", {}), steady_rows(1)[0] | {"samples": 1, "p20_us": 1, "p80_us": 1}
    for times in zip(*series, strict=True):
        rows = [row | {"label": str(index), "latency_us": us} for index, us in enumerate(times) if us]
        history.add(summary(), rows, [])
    return list(judge_history(history, threshold).values())


def measured(draw, truth, noise, spikes=0.03, gaps=0.05):
    """Spikes of either sign and gaps come on any night but the first and the last."""
    times = [us * draw.lognormvariate(0, noise) for us in truth]
    for night in range(1, len(times) - 1):
        if draw.random() < spikes:
            times[night] *= draw.uniform(1.04, 1.5) ** draw.choice([1, -1])
        if draw.random() < gaps:
            times[night] = None
    return times


@pytest.mark.parametrize("noise", [0.003, 0.005])
def test_steps_get_their_night_among_drifts_spikes_and_gaps(noise):
    draw, series, planted = random.Random(0), [], []
    for _ in range(100):
        sizes = [draw.choice([1.05, draw.uniform(1.05, 1.5)]) ** draw.choice([1, 1, -1]) for _ in range(3)]
        steps = dict(zip(draw.sample(range(4, 60, 4), 3), sizes, strict=True))
        slope, start = draw.choice([1, 1, 1.005]), draw.randrange(40)
        truth = [
            slope ** max(0, night - start) * math.prod(f for at, f in steps.items() if at <= night)
            for night in range(60)
        ]
        series.append(times := measured(draw, truth, noise))
        planted.append({next(night for night in range(at, 60) if times[night]) for at in steps})
    found = [{step.first for step in row.steps if step.kind == "step"} for row in judged(series)]
    assert sum(len(true & seen) for true, seen in zip(planted, found, strict=True)) >= 0.95 * 300


def test_a_drift_gets_its_start_and_is_not_blamed_on_a_step():
    draw = random.Random(0)
    drifts = [(draw.randrange(1, 30), draw.randrange(12, 30), draw.uniform(1.005, 1.01)) for _ in range(100)]
    truths = [
        [rate ** min(max(0, night - start + 1), length) for night in range(50)]
        for start, length, rate in drifts
    ]
    problems = [row.problem for row in judged([measured(draw, truth, 0.003) for truth in truths])]
    right = [
        p.kind == "drift" and abs(p.start - start) <= 2
        for p, (start, *_) in zip(problems, drifts, strict=True)
    ]
    assert sum(right) >= 95


@pytest.mark.parametrize(("rows", "noise", "spikes"), [(200, 0.003, 0), (50, 0.003, 0.01), (50, 0.02, 0)])
def test_a_year_of_steady_rows_opens_nothing(rows, noise, spikes):
    draw = random.Random(0)
    series = [measured(draw, [10] * 365, noise, spikes) for _ in range(rows)]
    assert [row.verdict for row in judged(series)] == ["fine"] * rows


def test_a_step_is_unconfirmed_until_three_runs_agree_and_a_spike_is_none():
    (row,) = judged([[10] * 20 + [14] + [10] * 9 + [11] * 20 + [9] * 20 + [12]])
    steps = [(step.first, is_confirmed(row.problem.series, step)) for step in row.steps]
    assert steps == [(30, True), (50, True), (70, False)]
    assert (row.steps[0].change, row.level_us) == pytest.approx((0.1, 9))


@given(st.lists(st.floats(0.9, 1.1) | st.floats(0.1, 10), min_size=1, max_size=20), st.floats(0, 0.2))
def test_a_large_step_opens_on_its_first_night_and_the_best_time_yet_never_does(times, threshold):
    (slow,), (fast,) = (judged([[*times, last]], threshold) for last in (3 * max(times), min(times) / 3))
    assert (slow.problem.steps[-1].last, fast.problem) == (len(times), None)
