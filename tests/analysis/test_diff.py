import json
import random
import shutil
import statistics
from collections import Counter
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, strategies as st

import gemmbench
from gemmbench import InputError, Problem, load_run
from gemmbench.analysis.diff import diff_runs
from gemmbench.analysis.significance import Pair, between_run_noise, judge
from gemmbench.measure.outcome import Outcome
from gemmbench.store.table import COLUMNS, format_csv, row_key
from helpers import ROOT, cli, edit_json, store_run

REFERENCE = ROOT / "results/checks/h200/repeat"
ONE = Problem(1, 1, 1)


def slowed(source, target, key, factor):
    """A copy of a run with one row, and its samples, slower by `factor`."""
    shutil.copytree(source, target, dirs_exist_ok=True)
    run = load_run(source)
    rows = [
        {**row, "latency_us": row["latency_us"] * factor} if row_key(row) == key else row for row in run.rows
    ]
    (target / "results.csv").write_text(format_csv(rows, COLUMNS))
    records = (
        {
            "case": k[0],
            "provider": k[1],
            "pins": k[2],
            "us": [us * (factor if k == key else 1) for us in times],
        }
        for k, times in run.samples.items()
    )
    (target / "samples.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return target


def slower(old, new, **options):
    changes = gemmbench.diff(old, new, **options)
    return {
        (Problem.from_dict(row), row["provider"])
        for row in changes[changes["verdict"] == "slower"].to_dict("records")
    }


@pytest.mark.parametrize("names", [("forward", "reversed"), ("reversed", "forward")])
def test_two_real_runs_of_the_same_code_give_no_regression_in_either_order(names):
    runs = [REFERENCE / name for name in names]
    verdicts = gemmbench.diff(*runs)["verdict"]
    assert len(verdicts) == len(load_run(runs[0]).samples)
    assert set(verdicts) <= {"same", "undecided"}
    assert (verdicts == "same").mean() >= 0.9
    assert cli("diff", *runs).returncode == 0


def test_one_real_row_slowed_by_five_percent_is_the_one_regression(tmp_path):
    """It is drawn from the rows whose samples in both runs lie, but for outliers, within 1%."""
    old, new = (load_run(REFERENCE / name) for name in ("forward", "reversed"))
    steady = {}
    for row in old.rows:
        if row["status"] == "ok":
            low, *_, high = statistics.quantiles(old.samples[row_key(row)] + new.samples[row_key(row)], n=5)
            if high < 1.01 * low:
                steady[row_key(row)] = Problem.from_dict(row)
    for key in random.Random(0).sample(sorted(steady), 12):
        assert slower(old, slowed(new.path, tmp_path, key, 1.05)) == {(steady[key], key[1])}


def test_no_real_row_slowed_by_five_percent_passes_for_the_same():
    """docs/reports.md quotes the share."""
    old, new = (load_run(REFERENCE / name).samples for name in ("forward", "reversed"))
    pairs, found = [Pair(old[key], new[key], key[1]) for key in old], Counter()
    for index, pair in enumerate(pairs):
        rows = [replace(pair, new=[1.05 * us for us in pair.new]), *pairs[:index], *pairs[index + 1 :]]
        verdict, *others = judge(rows, 0.03, between_run_noise(rows, 0.003))
        assert "slower" not in others
        found[verdict] += 1
    assert set(found) <= {"slower", "undecided"}
    assert found["slower"] >= 0.9 * len(pairs)


def scaled(run, factors):
    """The run, in memory, with some rows and their samples slower by a factor."""
    rows = [
        row | {"latency_us": row["latency_us"] * factors[key]} if (key := row_key(row)) in factors else row
        for row in run.rows
    ]
    changed = replace(run, rows=rows)
    vars(changed)["samples"] = {k: [us * factors.get(k, 1) for us in run.samples[k]] for k in run.samples}
    return changed


@pytest.mark.parametrize("share", [0.01, 0.03, 0.1, 0.3, 0.5, 0.55, 0.7, 0.9, 1])
@pytest.mark.parametrize("most", [1.1, 1.25, 3], ids=["evenly", "unevenly", "wildly"])
def test_any_share_of_real_rows_slowed_by_a_tenth_or_more_is_a_regression(share, most):
    draw, (old, new) = random.Random(share * most), repeats()
    for _ in range(3):
        keys = draw.sample(sorted(new.samples), round(share * len(new.samples)))
        factors = {key: draw.uniform(1.1, most) for key in keys}
        diff = diff_runs(old, scaled(new, factors))
        assert (diff.state, diff.noise) == ("regressed", pytest.approx(0.3))
        assert 0.9 * len(keys) - 1 <= diff.regressions <= len(keys)


def test_rows_that_got_faster_hide_none_that_got_slower():
    draw, (old, new) = random.Random(0), repeats()
    factors = {key: draw.choice([draw.uniform(0.7, 0.95), draw.uniform(1.1, 1.2)]) for key in new.samples}
    assert diff_runs(old, scaled(new, factors)).regressions >= 0.95 * sum(f > 1 for f in factors.values())


@cache
def repeats():
    return load_run(REFERENCE / "forward"), load_run(REFERENCE / "reversed")


@pytest.mark.parametrize(
    ("busy_rows", "factor", "status", "said"),
    [
        (10, 1.6, 3, "Much slower, but undecided: 10 rows."),
        (1, 2, 3, "Much slower, but undecided: 1 row."),
        (6, 1.05, 3, "Most rows are undecided."),
        (1, 1.05, 0, "1 undecided, 9 same"),
    ],
)
def test_a_diff_that_cannot_rule_out_a_regression_exits_with_3(tmp_path, busy_rows, factor, status, said):
    busy, problems = (
        Outcome(samples_us=[10 * factor] * 7, flags=["busy"]),
        [Problem(m, 1, 1) for m in range(1, 11)],
    )
    old = store_run(tmp_path / "old", {problem: {"a": 10.0} for problem in problems})
    new = store_run(tmp_path / "new", {p: {"a": busy if p.m <= busy_rows else 10.0} for p in problems})
    for format in ("text", "markdown"):
        done = cli("diff", old.path, new.path, "--format", format)
        assert (done.returncode, said in done.stdout) == (status, True)
        assert ("No regression" in done.stdout) == (status == 0)
    assert gemmbench.diff(old, new).attrs["state"] == ("inconclusive" if status else "fine")


def test_runs_without_a_time_in_common_are_inconclusive(tmp_path):
    run = store_run(tmp_path, {ONE: {"a": "unsupported"}})
    assert cli("diff", run.path, run.path).returncode == 3


def test_the_threshold_that_is_suggested_for_a_cpu_decides(tmp_path):
    run = store_run(tmp_path, {ONE: {"a": 10.0}}, device={"name": "x", "vendor": "cpu"}).path
    done = cli("diff", run, run)
    assert (done.returncode, "try --threshold 20%" in done.stdout) == (3, True)
    assert cli("diff", run, run, "--threshold", "20%").returncode == 0


def samples(draw, centre, spread, count=9):
    return [centre * draw.lognormvariate(0, spread) for _ in range(count)]


def test_noise_alone_rarely_raises_an_alarm_however_many_rows():
    draw, alarms = random.Random(0), 0
    for _ in range(40):
        pairs = [
            Pair(samples(draw, 1, 0.02), samples(draw, draw.lognormvariate(0, 0.02), 0.02))
            for _ in range(200)
        ]
        alarms += "slower" in judge(pairs, 0.03, between_run_noise(pairs, 0.003))
    assert alarms <= 2


@pytest.mark.parametrize(
    ("family", "others", "verdict"),
    [("unsteady", 0.02, "undecided"), ("steady", 0.02, "same"), ("unsteady", 0.2, "same")],
)
def test_same_allows_for_how_far_the_familys_rows_move_within_the_threshold(family, others, verdict):
    def moved(change, family):
        return Pair([1.0] * 7, [1 + change] * 7, family)

    pairs = [moved(0.02, family), *[moved(0, "steady"), moved(0, "unsteady")] * 40]
    pairs += [moved(others, "unsteady"), moved(-others, "unsteady")] * 5
    assert judge(pairs, 0.03, between_run_noise(pairs, 0.003))[0] == verdict


def test_a_median_that_tips_between_two_clusters_is_undecided():
    steady = [Pair([1.0] * 7, [1.0] * 7)] * 200
    tipped = Pair([89.0] * 22 + [95.5] * 18, [89.0] * 18 + [95.5] * 22)
    moved = Pair([89.0] * 32 + [95.5] * 8, [95.5] * 32 + [102.0] * 8)
    assert judge([tipped, moved, *steady], 0.03, 0.003)[:2] == ["undecided", "slower"]


def test_a_whole_provider_slowing_down_is_not_taken_for_noise():
    draw = random.Random(0)
    pairs = [
        Pair(samples(draw, 1, 0.002), samples(draw, slow, 0.002), slow)
        for slow in (1, 1.05)
        for _ in range(30)
    ]
    assert judge(pairs, 0.03, between_run_noise(pairs, 0.003)) == ["same"] * 30 + ["slower"] * 30


@pytest.mark.parametrize(
    ("centre", "spread", "verdict"),
    [
        (1.0, 0.001, "same"),
        (1.02, 0.001, "same"),
        (1.029, 0.001, "undecided"),
        (1.05, 0.001, "slower"),
        (0.9, 0.001, "faster"),
        (1.05, 0.3, "undecided"),
    ],
)
def test_verdicts(centre, spread, verdict):
    steps = [1 + spread * step / 3 for step in range(-4, 5)]
    assert judge([Pair(steps, [centre * step for step in steps])], 0.03, 0.003) == [verdict]


times = st.lists(st.floats(0.5, 2), min_size=1, max_size=9)


@given(st.lists(st.tuples(times, times), max_size=5))
def test_swapping_the_runs_swaps_the_verdicts(rows):
    forward, back = (judge([Pair(*row[::order]) for row in rows], 0.03, 0.003) for order in (1, -1))
    assert [{"slower": "faster", "faster": "slower"}.get(verdict, verdict) for verdict in forward] == back


def test_rows_that_broke_or_went_are_regressions(tmp_path):
    shared = Outcome(samples_us=[20.0] * 7, flags=["shared"])
    before = {
        "a": 10.0,
        "b": 10.0,
        "c": 10.0,
        "d": "error",
        "e": "unsupported",
        "f": 10.0,
        "h": "unsupported",
    }
    after = {
        "a": "wrong",
        "b": "unavailable",
        "d": 10.0,
        "e": "unsupported",
        "f": shared,
        "g": 10.0,
        "h": "crashed",
    }
    changes = gemmbench.diff(
        store_run(tmp_path / "old", {ONE: before}), store_run(tmp_path / "new", {ONE: after})
    )
    verdicts = dict(zip(changes["provider"], changes["verdict"], strict=True))
    assert verdicts == {
        "a": "broken",
        "b": "broken",
        "c": "gone",
        "d": "fixed",
        "f": "undecided",
        "g": "new",
        "h": "broken",
    }
    assert changes.attrs["regressions"] == 4
    assert changes["note"][0] == "wrong: a says no"


@pytest.mark.parametrize(
    ("part", "name", "value"), [("device", "name", "NVIDIA H200"), ("settings", "cache", "hot")]
)
def test_unlike_runs_are_refused_unless_told(tmp_path, part, name, value):
    for folder, driver in (("old", "570"), ("new", "580")):
        store_run(tmp_path / folder, {ONE: {"a": 1.0}}, environment={"driver": driver})
    edit_json(tmp_path / "new/run.json", lambda manifest: manifest[part].update({name: value}))
    refused = cli("diff", tmp_path / "old", tmp_path / "new")
    assert (refused.returncode, value in refused.stderr, "--allow-unlike" in refused.stderr) == (
        2,
        True,
        True,
    )
    told = cli("diff", tmp_path / "old", tmp_path / "new", "--allow-unlike")
    assert (told.returncode, "driver: 570 \u2192 580" in told.stdout) == (0, True)


def test_bad_input_is_named(tmp_path):
    store_run(tmp_path, {ONE: {"a": 1.0}})
    assert "write 0.03% or 3%" in cli("diff", tmp_path, tmp_path, "--threshold", "0.03").stderr
    (tmp_path / "samples.jsonl").write_text("")
    with pytest.raises(InputError, match=r"samples\.jsonl lacks the row of a"):
        gemmbench.diff(tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("busy", "expected"),
    [
        ("old", ["undecided", "undecided", "slower"]),
        ("new", ["faster", "same", "undecided"]),
        ("old new", ["undecided"] * 3),
    ],
)
def test_a_busy_host_only_ever_makes_a_row_slower(tmp_path, busy, expected):
    def run(side, times):
        rows = (Outcome(samples_us=[us] * 7, flags=["busy"] * (side in busy)) for us in times)
        return store_run(tmp_path / side, {ONE: dict(zip("abc", rows, strict=True))})

    changes = gemmbench.diff(run("old", [10.0] * 3), run("new", [5.0, 10.0, 20.0])).sort_values("provider")
    assert changes["verdict"].tolist() == expected
    assert ["busy" in note for note in changes["note"]] == [verdict == "undecided" for verdict in expected]


def test_any_noise_can_be_given(tmp_path):
    run = store_run(tmp_path, {ONE: {"a": 1.0}})
    assert gemmbench.diff(run, run, noise=1e308)["verdict"].tolist() == ["undecided"]
