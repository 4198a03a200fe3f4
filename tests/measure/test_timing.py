"""The mechanics of timing. No test here asserts a speed."""

import itertools
import os
import random
import statistics
import subprocess
import time
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given, strategies as st

import faulty
from devices import CPU, GIB, H100, MI300X, MIB
from gemmbench import Device, Problem, Settings
from gemmbench.core.peaks import published_peaks
from gemmbench.measure.ceilings import Ceilings, Limits, impossible_time
from gemmbench.measure.feasibility import spare_copies
from gemmbench.measure.rotation import MAX_COPIES, SPREAD_BYTES, RotationPlan, spread
from gemmbench.measure.sampler import Sampler, Samples
from gemmbench.measure.sensors import Reading, Sensors, mean_watts, seconds_waited_for_cpu, throttled
from gemmbench.measure.stopping import StoppingRule, median_interval
from gemmbench.measure.trial import Trial
from gemmbench.measure.workload import Workload
from helpers import kernel_of, measure

SMALL = Problem(16, 64, 128, "fp32")
sizes = st.integers(1, 20000)


@given(sizes, sizes, sizes, st.sampled_from([H100, MI300X]), st.integers(1, 1024))
def test_a_rotation_is_large_enough_or_says_that_it_is_not(m, n, k, device, mib):
    problem = Problem(m, n, k)
    plan = RotationPlan.of(problem, device, Settings(rotation_mib=mib))
    assert 2 <= plan.copies <= MAX_COPIES
    assert plan.cold == (plan.copies * problem.bytes_moved >= max(mib * MIB, 4 * device.cache_bytes))


@pytest.mark.parametrize(
    ("problem", "cache", "free_gib", "copies"),
    [
        (Problem(40, 17792, 13312), "rotate", 79, 10),
        (Problem(40, 17792, 13312), "rotate", 12, 4),
        (Problem(40, 17792, 13312), "rotate", 1, 2),
        (Problem(40, 17792, 13312), "hot", 79, 1),
        (Problem(40, 17792, 13312), "flush", 79, 1),
        (Problem(8192, 8192, 8192), "rotate", 79, 2),
        (Problem(16, 4096, 4096), "rotate", 79, 16),
    ],
)
def test_large_weights_get_more_copies_where_time_and_memory_allow(
    monkeypatch, problem, cache, free_gib, copies
):
    monkeypatch.setattr("gemmbench.measure.feasibility.free_memory", lambda _: free_gib * GIB)
    plan = RotationPlan.of(problem, H100, Settings(cache=cache))
    assert plan.widened(problem, spare_copies(problem, H100, plan)).copies == copies


@pytest.mark.gpu
def test_a_gpu_with_room_rotates_ten_copies_and_a_full_one_still_measures(gpu, monkeypatch):
    problem = Problem(1, 8192, 8192)
    (roomy,) = measure(gpu, problem, faulty.Honest)
    monkeypatch.setattr("gemmbench.measure.workload.spare_copies", lambda *_: 0)
    (tight,) = measure(gpu, problem, faulty.Honest)
    assert (roomy.status, roomy.copies) == ("ok", 10)
    assert (tight.status, tight.copies) == ("ok", RotationPlan.of(problem, gpu, Settings()).copies)


@given(st.integers(0, 2**30), st.integers(1, MAX_COPIES), st.integers(1, 100))
def test_spreading_adds_whole_laps_of_copies_within_its_room(size, copies, laps):
    count = spread(size, copies, laps)
    assert count in range(copies, copies * laps + 1, copies)
    assert count == copies or count * size <= SPREAD_BYTES
    assert count == copies * laps or (count + copies) * size > SPREAD_BYTES


@pytest.mark.parametrize(
    ("cache", "room_kib", "addresses"),
    [("rotate", 4096, (20, 4, 20)), ("rotate", 48, (12, 4, 20)), ("hot", 4096, (1, 1, 1))],
)
def test_small_operands_move_with_each_lap_and_all_providers_meet_the_same_addresses(
    monkeypatch, cache, room_kib, addresses
):
    class Records(faulty.Honest):
        def run(self, a, b, out):
            self.seen.append((a.data_ptr(), b.data_ptr(), out.data_ptr()))
            super().run(a, b, out)

    monkeypatch.setattr("gemmbench.measure.rotation.SPREAD_BYTES", room_kib * 1024)
    monkeypatch.setattr("gemmbench.measure.trial._LONGEST_SAMPLE", {False: 1e6})
    problem = Problem(1, 256, 1024, "fp32")  # 4 KiB of A, 1 MiB of B
    workload = Workload(problem, CPU, Settings(cache=cache, rotation_mib=4), least_seconds=50e-6)
    samples = []
    for kernel in (kernel_of(Records, problem, CPU) for _ in range(2)):
        provider = kernel.provider
        provider.seen = []
        trial = Trial.begin(kernel, workload, Settings(timer="eager"))
        provider.seen = []
        trial.timer.launch()
        samples.append(provider.seen.copy())
        trial.recheck()
    assert samples[0] == samples[1]
    assert len(samples[0]) == 20
    for visits, count in zip(zip(*samples[0], strict=True), addresses, strict=True):
        assert len(set(visits)) == count
        # Also from one sample into the next, nothing comes back within a lap.
        assert cache == "hot" or all(len(set((2 * visits)[i : i + 4])) == 4 for i in range(20))


def test_providers_take_turns_in_rotating_order(device):
    order = []

    class First(faulty.Honest):
        def run(self, a, b, out):
            order.append(self.name)
            super().run(a, b, out)

    class Second(First):
        pass

    class Third(First):
        pass

    measure(device, SMALL, First, Second, Third, timer="eager", cache="flush", budget=1e-9)
    turns = [name[0] for name, _ in itertools.groupby(order)]
    # The first checks, warming up, three rounds, and the last checks.
    assert "".join(turns) == "fst" + "fst" + "fst" + "stf" + "tfs" + "fst"


@pytest.mark.parametrize("independent", [False, True])
def test_each_round_draws_its_own_conditions_and_only_independent_turns_let_a_row_sit_out(
    device, monkeypatch, independent
):
    class Sensitive(faulty.Honest):
        pass

    states, drawn = iter([2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]), []

    def seconds(_, trial, log):
        return (drawn[-1] if isinstance(trial.loop.provider, Sensitive) else 1) * trial.loop.calls

    monkeypatch.setattr(Sampler, "begin_round", lambda _: drawn.append(next(states)))
    monkeypatch.setattr(Sampler, "independent", independent)
    monkeypatch.setattr(Sampler, "_burst", seconds)
    sensitive, steady = measure(device, SMALL, Sensitive, faulty.Honest, cache="flush", budget=100)
    assert sensitive.samples_us == [2e6] * 2 + [1e6] * 10
    assert steady.samples_us == [1e6] * (7 if independent else 12)


def test_a_row_says_why_it_stopped(device):
    (loose,) = measure(device, SMALL, faulty.Honest, cache="hot", precision=1e6, budget=100)
    (strict,) = measure(device, SMALL, faulty.Honest, cache="hot", precision=1e-9, budget=1e-9)
    assert (loose.stop, len(loose.samples_us), "noisy" in loose.flags) == ("precise", 7, False)
    assert (strict.stop, len(strict.samples_us), "noisy" in strict.flags) == ("budget", 3, True)


@pytest.mark.gpu
@pytest.mark.parametrize("timer", ["graph", "eager", "kernel"])
@pytest.mark.parametrize("cache", ["rotate", "flush", "hot"])
def test_every_timer_and_cache_measures(gpu, timer, cache):
    (outcome,) = measure(gpu, Problem(16, 4096, 4096), faulty.Honest, timer=timer, cache=cache)
    assert (outcome.status, outcome.timer) == ("ok", timer), outcome
    assert (outcome.copies > 1) == (cache == "rotate")
    assert outcome.launch_us > 0
    assert outcome.floor_us > 0
    assert outcome.joules is None
    assert gpu.vendor != "nvidia" or (outcome.sm_clock_mhz > 0 and outcome.power_w > 0)


def test_the_sustained_regime_measures(device, monkeypatch):
    if not device.is_gpu:  # the long turns are for a card's clock and energy counter
        for name in ("_FIRST_HEATING", "_HEATING", "_SUSTAINED_SAMPLE"):
            monkeypatch.setattr(f"gemmbench.measure.sampler.{name}", 0.02)
    problem = Problem(256, 2048, 2048) if device.is_gpu else SMALL
    (outcome,) = measure(device, problem, faulty.Honest, regime="sustained", budget=1)
    assert outcome.status == "ok", outcome
    assert (outcome.joules is not None) == (device.vendor == "nvidia")


@pytest.mark.gpu
def test_a_provider_that_cannot_be_captured_falls_back_and_says_so(gpu):
    for _ in range(2):
        fallen, other = measure(gpu, SMALL, faulty.Uncapturable, faulty.Honest)
        assert (fallen.status, fallen.timer, other.status, other.timer) == ("ok", "eager", "ok", "graph"), (
            fallen
        )
        assert "fallback" in fallen.flags
        assert "cannot be captured" in fallen.note


def test_a_time_under_the_floor_is_a_fault(device, monkeypatch):
    monkeypatch.setattr(Ceilings, "limits", lambda *_, **__: Limits(least=2.0, impossible=1.0))
    (outcome,) = measure(device, SMALL, faulty.Honest, cache="hot")
    assert outcome.status == "wrong"
    assert "in under 1e+06 us" in outcome.reason


@pytest.mark.parametrize(
    ("cache", "floor", "flagged"), [("flush", 1.2, True), ("flush", 1.05, False), ("hot", 1.2, False)]
)
def test_a_cold_row_clearly_above_its_roofline_is_flagged(device, monkeypatch, cache, floor, flagged):
    monkeypatch.setattr(Ceilings, "limits", lambda *_, **__: Limits(least=floor))
    monkeypatch.setattr(Sampler, "_burst", lambda _, trial, samples: trial.loop.calls)
    (outcome,) = measure(device, SMALL, faulty.Honest, cache=cache)
    assert ("above_roofline" in outcome.flags) == flagged


def test_a_row_that_waits_for_a_cpu_is_flagged_and_one_that_sleeps_is_not():
    class Shares(faulty.Honest):
        def setup(self, problem, device, config):
            os.sched_setaffinity(0, {core})

        def run(self, a, b, out):
            until = time.process_time() + 0.015
            while time.process_time() < until:
                super().run(a, b, out)

    class Sleeps(faulty.Honest):
        def run(self, a, b, out):
            super().run(a, b, out)
            time.sleep(0.15)

    if not seconds_waited_for_cpu():
        pytest.skip("this kernel keeps no scheduler statistics")
    core = min(os.sched_getaffinity(0))
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as hog:
        try:
            os.sched_setaffinity(hog.pid, {core})
            outcomes = measure(CPU, SMALL, Shares, Sleeps, cache="flush")
        finally:
            hog.kill()
    assert ["busy" in outcome.flags for outcome in outcomes] == [True, False]


def test_the_floor_allows_for_caches_sparsity_and_unknown_cards():
    decode, square = Problem(1, 8192, 8192), Problem(8192, 8192, 8192)
    assert impossible_time(decode, H100, 0, 0, cached=False) == pytest.approx(
        0.8 * decode.input_bytes / 3352e9
    )
    assert impossible_time(decode, H100, 0, 0, cached=True) == pytest.approx(0.8 * decode.flops / 989.4e12)
    assert impossible_time(square, H100, 1100e12, 0, cached=False) == pytest.approx(
        0.8 * square.flops / 1100e12
    )
    sparse = Problem(8192, 8192, 8192, sparsity="2:4")
    assert impossible_time(sparse, H100, 0, 0, cached=False) == pytest.approx(0.4 * square.flops / 989.4e12)
    unknown = Device("a new card", "nvidia", "sm_130", 1)
    assert impossible_time(square, unknown, 0, 0, cached=False) == 0
    assert impossible_time(square, unknown, 1e15, 0, cached=False) == pytest.approx(0.5 * square.flops / 1e15)


def test_throttling_and_other_processes_flag_the_row(device, monkeypatch):
    monkeypatch.setattr(Sensors, "other_processes", lambda _: 1)
    monkeypatch.setattr(
        Sensors, "read", lambda *_, **__: Reading(0, 1400, 700, None, frozenset({"power_cap"}))
    )
    (outcome,) = measure(device, SMALL, faulty.Honest, cache="hot")
    assert outcome.status == "ok"
    assert "shared" in outcome.flags
    if device.is_gpu:
        assert ("throttled" in outcome.flags, outcome.throttle, outcome.sm_clock_mhz) == (
            True,
            "power_cap",
            1400,
        )


@pytest.mark.parametrize(
    ("limits", "clock", "top", "flagged"),
    [
        (["power_cap"], 1965, 1980, False),
        (["power_cap"], 1950, 1980, True),
        (["power_cap"], 1980, None, True),
        (["power_cap"], None, 1980, True),
        (["power_cap", "hw_thermal"], 1980, 1980, True),
        ([], 1200, 1980, False),
    ],
)
def test_the_power_cap_counts_unless_the_clock_is_known_to_have_held(limits, clock, top, flagged):
    assert throttled(limits, clock, top) == flagged


def test_power_comes_from_the_steps_of_the_energy_counter():
    readings = [Reading(t / 100, joules=50.0 * ((t + 7) // 10)) for t in range(35)]
    assert mean_watts(readings) == pytest.approx(500)
    assert mean_watts(readings[:10]) is None
    assert mean_watts([Reading(0), Reading(1)]) is None


@pytest.mark.parametrize(
    ("count", "ranks"), [(5, None), (6, (1, 6)), (9, (2, 8)), (20, (6, 15)), (100, (40, 61))]
)
def test_the_interval_matches_the_binomial_table(count, ranks):
    assert median_interval(range(count, 0, -1)) == ranks


def test_the_interval_covers_the_true_median():
    draw = random.Random(0)
    intervals = [median_interval([draw.lognormvariate(0, 1) for _ in range(15)]) for _ in range(1000)]
    assert statistics.mean(low <= 1 <= high for low, high in intervals) >= 0.95


def test_the_stopping_rule():
    rule = StoppingRule(precision=0.5, budget=1)
    assert not rule.precise([10.0] * 6)
    assert rule.precise([10.0] * 7)
    assert not rule.precise([10.0] * 6 + [12.0])
    assert rule.precise([10.0] * 8 + [12.0])
    assert not rule.spent([10.0] * 2, seconds=5)
    assert rule.spent([10.0] * 3, seconds=5)


@pytest.mark.parametrize(
    ("name", "bf16"),
    [
        ("NVIDIA A100-SXM4-80GB", 312),
        ("NVIDIA H100 80GB HBM3", 989.4),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA H800", 989.4),
        ("NVIDIA H20", 148),
        ("NVIDIA H200", 989.4),
        ("NVIDIA B200", 2250),
        ("AMD Instinct MI300X", 1307.4),
        ("NVIDIA GeForce RTX 4090", 165.2),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
        ("NVIDIA RTX A1000", None),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", None),
    ],
)
def test_published_peaks(name, bf16):
    peaks = published_peaks(name)
    assert (peaks and peaks.tflops("bf16")) == bf16


def test_the_best_right_contender_is_measured_afresh(device, monkeypatch):
    class Offers(faulty.Honest):
        contenders = 3

        def configs(self, problem, device):
            return [{"cost": 3}, {"cost": 0}, {"cost": 2}, {"cost": 1}]

        def setup(self, problem, device, config):
            self.cost = config["cost"]

        def run(self, a, b, out):
            if self.cost:
                super().run(a, b, out)

    monkeypatch.setattr(Sampler, "_burst", lambda _, trial, log: trial.loop.provider.cost * trial.loop.calls)
    (outcome,) = measure(device, SMALL, Offers, cache="flush", budget=100)
    assert (outcome.config, outcome.searched, outcome.samples_us) == ("cost=2", True, [2e6] * 7)
    assert outcome.note.startswith("[cost=0] was wrong")
    assert (outcome.rank, outcome.first_us) == (3, 3e6)


@pytest.mark.parametrize("unlucky", [1, 2, 3])
def test_many_contenders_are_halved_and_one_unlucky_sample_does_not_lose_the_best(monkeypatch, unlucky):
    taken = Counter()

    class Offers(faulty.Honest):
        contenders = 12

        def configs(self, problem, device):
            return [{"cost": 100 + 2 * rank} for rank in reversed(range(12))]

        def setup(self, problem, device, config):
            self.cost = config["cost"]

    def seconds(_, trial, samples):
        taken[cost := trial.loop.provider.cost] += 1
        return cost * trial.loop.calls * (2 if (cost, taken[cost]) == (100, unlucky) else 1)

    monkeypatch.setattr(Sampler, "_burst", seconds)
    (outcome,) = measure(CPU, SMALL, Offers, cache="flush", budget=100)
    assert (outcome.config, taken[122], taken[110], taken[102]) == ("cost=100", 2, 3, 5)
    assert (outcome.rank, outcome.first_us) == (12, pytest.approx(122e6))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["fp32", "tf32", "bf16", "fp8", "int8"])
def test_a_ceiling_is_measured_for_each_kind_of_arithmetic(gpu, dtype):
    ceilings = Ceilings(gpu)
    small, large = (ceilings.limits(Problem(size, size, size, dtype), cached=False) for size in (8192, 16384))
    assert 0 < small.impossible < small.least
    assert large.least == pytest.approx(8 * small.least)


@pytest.mark.parametrize("batch", [1e-5, 1.5e-3, 1e-2])
def test_the_host_has_a_head_start_however_short_the_sample(monkeypatch, batch):
    queued = []
    timer = SimpleNamespace(name="graph", launch=lambda: queued.append(batch), seconds=lambda before: batch)
    monkeypatch.setattr("gemmbench.measure.sampler.occupy_gpu", queued.append)
    Sampler(H100, Settings(cache="hot"), Sensors(CPU)).sample(
        SimpleNamespace(timer=timer, loop=SimpleNamespace(calls=1), samples=Samples(batch_seconds=batch))
    )
    assert sum(queued) >= 1e-3


@pytest.mark.parametrize(
    ("limits", "rest"),
    [(Limits(1, 0, 1), 0.4), (Limits(3, 0, 1), 0.2), (Limits(1, 0, 1e-9), 0.1), (Limits(), 0.4)],
)
def test_the_card_rests_less_after_reading_than_after_arithmetic(monkeypatch, limits, rest):
    slept = []
    timer = SimpleNamespace(name="graph", seconds=lambda before: 0.1)
    trial = SimpleNamespace(timer=timer, loop=SimpleNamespace(calls=1), samples=Samples(batch_seconds=0.1))
    monkeypatch.setattr("gemmbench.measure.sampler.occupy_gpu", lambda _: None)
    monkeypatch.setattr(
        "gemmbench.measure.sampler.time", SimpleNamespace(perf_counter=lambda: 5.0, sleep=slept.append)
    )
    sampler = Sampler(H100, Settings(cache="hot"), Sensors(CPU))
    sampler.begin_problem(limits)
    sampler.sample(trial)
    sampler.sample(trial)
    assert slept == pytest.approx([0, rest])
