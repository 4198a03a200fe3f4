"""`compare` of several runs, lists in `--shape`, and losses that the gate cannot be sure of."""

from dataclasses import asdict, replace

import pytest

import gemmbench
from devices import H100
from gemmbench import Problem, Settings
from gemmbench.measure.outcome import Outcome
from gemmbench.suite.load import suite_from_flags
from helpers import cli, store_run

ONE, WIDE, MANY, ALONE = Problem(1, 64, 64), Problem(1, 128, 64), Problem(16, 64, 64), Problem(2, 8, 8)


@pytest.fixture
def runs(tmp_path):
    def store(name, card, triton, results):
        providers = [{"name": n, "spec": n, "libraries": {"triton": triton}} for n in "ab"]
        return store_run(
            tmp_path / name, results, device=asdict(replace(H100, name=card)), providers=providers
        ).path

    old = {
        ONE: {"a": 8.0, "b": 10.0},
        WIDE: {"a": 8.0, "b": 9.0},
        MANY: {"a": 6.0, "b": 1.0},
        ALONE: {"a": 1.0, "b": 1.0},
    }
    new = {MANY: {"a": 6.0, "b": "wrong"}, ONE: {"a": 4.0, "b": 2.0}, WIDE: {"a": 1.0, "b": 9.0}}
    return store("old", "Old", "3.6", old), store("new", "New", "3.7", new)


def test_two_cards_are_compared_on_the_problems_that_they_share(runs, tmp_path):
    pairs = gemmbench.compare(list(runs))
    means = gemmbench.geometric_means(pairs).set_index("provider")["speedup"]
    # b is wrong on MANY, so its old time there must not count as the fastest.
    assert means.to_dict() == pytest.approx(
        {"a": 16 ** (1 / 3), "b": 5**0.5, "fastest of each": 32 ** (1 / 3)}
    )
    for _ in range(2):  # its own picture may be replaced
        done = cli("compare", *runs, "--picture", tmp_path / "cards.png")
        assert done.returncode == 0, done.stderr
    text = " ".join(done.stdout.split())
    for words in (
        "Speed-up of New over Old",
        "bf16 1 4.000x 2.236x 5.657x bf16 16 1.000x - 1.000x",
        "1 problem: b wrong in New",
        "1 problem: in only one of the runs",
        "library triton: 3.6 \u2192 3.7",
    ):
        assert words in text


def test_runs_that_cannot_be_compared_fairly_say_so(runs, tmp_path):
    hot = store_run(tmp_path / "hot", {ONE: {"a": 1.0}}, settings=asdict(Settings(cache="hot"))).path
    assert "timed differently" in cli("compare", runs[0], hot, "--format=markdown").stdout
    other = store_run(tmp_path / "other", {ONE: {"a": Outcome(samples_us=[1.0] * 7, timer="kernel")}}).path
    done = cli("compare", runs[0], other)
    assert (done.returncode, "timed by graph, and then by kernel" in done.stderr) == (3, True)
    (mine := tmp_path / "mine.png").write_text("mine")
    for more in (["--min-speedup=1"], ["--providers=c"], ["smoke"], ["--shape=8x8x8"], ["--picture", mine]):
        assert cli("compare", *runs, *more).returncode == 2
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("base", "rival", "status"),
    [
        ({}, {}, 1),
        ({"flags": ["busy"]}, {}, 1),
        ({}, {"flags": ["busy"]}, 3),
        ({"flags": ["shared"]}, {}, 3),
        ({}, {"samples_us": [20.0] * 3}, 3),
    ],
)
def test_a_loss_fails_the_gate_only_if_its_times_can_show_one(tmp_path, base, rival, status):
    times = {"a": {"samples_us": [10.0] * 7, **base}, "b": {"samples_us": [20.0] * 7, **rival}}
    store_run(tmp_path, {ONE: {name: Outcome(**fields) for name, fields in times.items()}})
    done = cli("compare", tmp_path, "--min-speedup=0.975")
    assert (done.returncode, "b is at 0.5000x" in done.stdout) == (status, True)


def test_a_provider_that_ran_nothing_is_not_listed_among_dtypes(tmp_path):
    store_run(tmp_path, {ONE: {"a": 1.0, "b": "unavailable"}})
    text = cli("compare", tmp_path).stdout
    assert ("No problem has a time for both a and b." in text, "Nothing to set" in text) == (True, False)


@pytest.mark.parametrize("shape", ["1,16x64x8,32", "[1, 16] x 64 x [8, 32]"])
def test_a_shape_takes_a_list_in_each_place(shape):
    found = {(case.problem.m, case.problem.n, case.problem.k) for case in suite_from_flags([shape]).cases}
    assert found == {(1, 64, 8), (1, 64, 32), (16, 64, 8), (16, 64, 32)}
    with pytest.raises(gemmbench.InputError, match="096"):
        suite_from_flags(["16x4,096x64"])
