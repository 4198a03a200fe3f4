"""`tune --fit`, with a provider whose cost model is one number."""

import json

import pytest
from hypothesis import given, strategies as st

import gemmbench
from devices import H100
from gemmbench import Problem, Timing
from gemmbench.runner.fitting import drawn, shares_of_best
from gemmbench.store.tuning import TuningFile, TuningKey
from helpers import cli

PROVIDER = """
import torch
from gemmbench import Provider

class Learns(Provider):
    def configs(self, problem, device):
        best = (self.coefficients or {"loop": {"best": 300}})["loop"]["best"]
        return [{"repeats": repeats} for repeats in sorted((300, 0, 1, 600), key=lambda r: abs(r - best))]

    def fit(self, timings, device):
        return {"loop": {"best": min(timings, key=lambda timing: timing.latency_us).config["repeats"]}}

    def setup(self, problem, device, config):
        self.repeats = config["repeats"]

    def run(self, a, b, out):
        for _ in range(self.repeats):
            torch.mm(a, b, out=out)
"""
KEY = TuningKey(H100.name, "mine", "1.0", "abc", Problem(1, 2, 3))


def test_a_fit_is_stored_used_on_other_problems_and_never_used_stale(tmp_path):
    (tmp_path / "mine.py").write_text(PROVIDER)
    store, spec = tmp_path / "tuning.jsonl", f"{tmp_path}/mine.py:Learns"
    flags = [
        "--fit",
        "--fit-share",
        100,
        "--providers",
        f"torch,{spec}",
        "--device",
        "cpu",
        "--tuning",
        store,
    ]
    done = cli("tune", "--shape", "8x8x8", *flags)
    assert done.returncode == 0, done.stderr
    assert "learns is wrong on 8x8x8 bf16 with 1 of its configs, such as [repeats=0]" in done.stderr
    timed, fit = map(json.loads, store.read_text().splitlines())
    assert list(timed["timings"]) == ["repeats=300", "repeats=1", "repeats=600"]
    assert fit["coefficients"] == {"loop": {"best": 1}}

    options = {"device": "cpu", "tuning": store}
    (row,) = gemmbench.tune(
        [Problem(8, 8, 8), Problem(8, 8, 16)], spec, fit=True, fit_share=1, **options
    ).itertuples()
    assert (row.provider, row.problems, row.timings) == ("learns", 2, 4)
    assert row.first_worst < 0.5 and len(store.read_text().splitlines()) == 4

    def chosen(**more):
        more |= {"out": tmp_path / "run", "overwrite": True, "cache": "hot", "budget": 0.01}
        return gemmbench.run(Problem(4, 4, 4), spec, **options, **more)["config"][0]

    assert (chosen(), chosen(untuned=True)) == ("repeats=1", "repeats=300")
    (tmp_path / "mine.py").write_text(PROVIDER + "# edited\n")
    assert chosen() == "repeats=300"


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--fit", "--out", "somewhere"], 2, "so out cannot apply"),
        (["--fit", "--fit-share", 0], 2, "fit-share must be a percentage"),
        (["--fit", "--fit-share", "nan"], 2, "fit-share must be a percentage"),
        (["--fit-share", 50], 2, "--fit-share goes with --fit"),
        (["--fit"], 3, "no provider with a cost model"),
    ],
    ids=str,
)
def test_a_fit_that_cannot_be_made_says_why_and_writes_nothing(tmp_path, flags, status, message):
    done = cli("tune", "--shape", "8x8x8", "--providers", "torch", "--tuning", tmp_path / "t.jsonl", *flags)
    assert (done.returncode, message in done.stderr, list(tmp_path.iterdir())) == (status, True, [])


@given(st.permutations(range(200)), st.integers(0, 5))
def test_the_draw_keeps_the_first_and_the_same_share_of_others_in_any_order(order, seed):
    configs = [{"tile": tile} for tile in order]
    first, *others = (config["tile"] for config in drawn(configs, 0.25, seed))
    usual = {config["tile"] for config in drawn([{"tile": tile} for tile in range(-1, 200)], 0.25, seed)}
    assert first == order[0] and others == [tile for tile in order[1:] if tile in usual]
    assert 30 < len(others) < 70


def test_the_first_choice_is_held_to_its_own_problems_fastest():
    times = [(1, 10.0), (1, 8.0), (2, 100.0), (1, 9.0), (2, 200.0)]
    assert shares_of_best([Timing(Problem(m, 8, 8), {}, us) for m, us in times]) == [0.8, 1]


@pytest.mark.parametrize("number", ["0", "-1", "NaN", "Infinity", '"1"', "null", "{}"])
def test_a_damaged_coefficient_or_time_is_a_warning_and_the_earlier_one_holds(tmp_path, number):
    path, warnings = tmp_path / "t.jsonl", []
    store = TuningFile(path, warnings.append)
    store.add_fit(KEY, {"tiled": {"serial.launch": 1.25}})
    store.add_timings(KEY, {"tile=1": 1.25}, H100)
    path.write_text(path.read_text() + path.read_text().replace("1.25", number))
    store = TuningFile(path, warnings.append)
    assert store.fit_for(KEY._replace(problem=Problem(9, 9, 9))) == {"tiled": {"serial.launch": 1.25}}
    assert store.timings == {KEY: [Timing(KEY.problem, {"tile": 1}, 1.25)]}
    assert len(warnings) == 1 and "t.jsonl:3" in warnings[0]
