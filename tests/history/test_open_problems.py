"""What stays open in a history, and what closes it."""

import json
import random
import shutil

import pytest

import gemmbench
from gemmbench import InputError, Problem
from gemmbench.store.table import COLUMNS, format_csv
from helpers import ROOT, edit_json, store_run
from histories import Nights, everywhere, real_run, size, started, status, steady_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*lacks .* of the rows")  # the nights hold a part of a run


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path / "runs")


@pytest.mark.parametrize("step", [0.005, 0.01])
def test_a_slow_drift_is_open_at_its_whole_size(nights, step):
    nights.add(*[1] * 5, *((1 + step) ** night for night in range(1, 31)))
    assert status(nights) == ("regressed", [("drift", 5, size((1 + step) ** 30 - 1))])
    assert (nights.open[0]["problem"], nights.open[0]["provider"]) == (nights.problem, nights.provider)
    assert nights.open[0]["changed"] == ["commit: c0ffee4 \u2192 c0ffee34"]


def test_a_drift_from_the_first_night_is_found_in_noise(tmp_path):
    nights = Nights(tmp_path / "runs", noise=0.003)
    nights.add(*(1.005**night for night in range(31)))
    assert status(nights) == ("regressed", [("drift", size(2, within=2), size(0.161, within=0.015))])


def test_a_regression_stays_open_with_what_changed_until_it_recovers(nights):
    nights.add(1, 1, 1, config="a=1 b=2", kernels="narrow")
    nights.add(8.75, 8.75, config="a=1 b=4", kernels="wide")
    assert status(nights) == ("regressed", [("slower", 3, size(7.75))])
    assert nights.open[0]["changed"] == [
        "config: b=2 \u2192 b=4",
        "kernels: narrow \u2192 wide",
        "commit: c0ffee2 \u2192 c0ffee3",
    ]
    nights.add(1.2)
    assert status(nights) == ("regressed", [("slower", 3, size(0.2))])
    nights.add(1.01)
    assert status(nights) == ("fine", [])


@pytest.mark.parametrize(
    ("factors", "expected"),
    [
        ([1, 1, 0.7, 0.7, 0.7, 0.9, 0.9], [("slower", 5, size(0.9 / 0.7 - 1))]),
        ([1, 1, 0.98, 0.98, 0.98, 1.025], [("slower", 5, size(1.025 / 0.98 - 1))]),
        ([1, 1, 1, 0.9, 1, 1], []),  # one lucky night sets no level
        ([1, 1, 1.029, 1.029, 1.5], [("slower", 4, size(0.5))]),
        ([1, 1, 1.032, 1.029, 1.032], [("slower", 2, size(0.031))]),
        ([1, 1.02, 1.02], []),
    ],
)
def test_the_level_falls_with_a_lasting_speed_up_and_never_rises(nights, factors, expected):
    nights.add(*factors)
    assert status(nights)[1] == expected


@pytest.mark.parametrize(
    ("state", "kind"), [("unavailable", "lost"), ("unsupported", "lost"), ("wrong", "failed")]
)
def test_a_failure_or_loss_stays_open_with_its_reason(nights, state, kind):
    nights.add(1, 1)
    nights.add(1, 1, on=lambda row: row["provider"] == nights.provider, status=state, reason="no libfoo.so")
    count = sum(row["provider"] == nights.provider for row in nights.rows)
    assert status(nights) == ("regressed", [(kind, 2, None)] * count)
    front = (nights.root.parent / "site/index.html").read_text()
    assert (front.count(f"{state}: no libfoo.so"), f"{count} rows" in front) == (1, True)
    nights.add(1.5)
    assert status(nights) == ("regressed", [("slower", 4, size(0.5))])


def test_a_backend_that_never_ran_is_no_problem_but_a_dropped_one_is(nights):
    nights.add(1, 1, status="unavailable", reason="not installed")
    assert status(nights) == ("fine", [])
    nights.add()
    nights.add(keep=lambda row: row is not nights.rows[0])
    assert status(nights) == ("regressed", [("lost", 3, None)])


@pytest.mark.parametrize("gap", ["filtered", "no samples", "unreadable"])
def test_a_poor_night_before_hides_nothing(nights, gap):
    nights.add(1, 1)
    folder = nights.add(keep=lambda row: gap != "filtered" or row["case"] != nights.rows[0]["case"])
    if gap != "filtered":
        (folder / ("samples.jsonl" if gap == "no samples" else "results.csv")).unlink()
    assert status(nights)[0] == ("fine" if gap == "no samples" else "uncompared")
    nights.add(1.5)
    assert status(nights) == ("regressed", [("slower", 3, size(0.5))])


@pytest.mark.parametrize(
    ("factor", "cells"),
    [
        (1, {"flags": "shared"}),
        (1.5, {"flags": "overlap busy"}),
        (1.5, {"timer": "eager"}),
        (1.1, {"p20_us": 1.0, "p80_us": 9.0}),
    ],
)
def test_what_could_not_be_compared_is_never_green(nights, factor, cells):
    nights.add(1, 1)
    nights.add(factor, factor, on=everywhere, **cells)
    assert status(nights) == ("uncompared", [("uncompared", 2, None)] * len(nights.rows))
    nights.add(on=everywhere, flags="overlap")
    assert status(nights) == ("fine", [])


def test_a_first_night_is_not_green_either(nights):
    nights.add()
    assert status(nights) == ("new", [])
    nights.add()
    nights.add(manifest={"device": {"name": "another card"}})
    assert gemmbench.dashboard(nights.root, nights.root.parent / "site").state == "new"


def test_rows_that_a_night_did_not_reach_are_no_regressions_and_close_none(nights):
    nights.add(1, 1.5)
    nights.add(keep=lambda row: row in nights.rows[1:-2], manifest={"finished": None})
    assert status(nights) == ("regressed", [("slower", 1, size(0.5)), *[("uncompared", 2, None)] * 2])
    nights.add()
    nights.add(keep=lambda row: False, manifest={"finished": None})
    assert status(nights) == ("uncompared", [("uncompared", 4, None)] * len(nights.rows))


def test_a_noisy_card_opens_only_what_stands_clear_of_its_noise(tmp_path):
    nights = Nights(tmp_path / "runs", steady_rows(30), noise=0.02)
    nights.add(*[1] * 20, *[1.1] * 7, samples=False)
    assert status(nights) == ("regressed", [("slower", size(20, within=1), size(0.1, within=0.06))])


def test_runs_of_the_first_release_and_new_ones_are_one_history(tmp_path):
    old = gemmbench.load_run(shutil.copytree(ROOT / "tests/fixtures/v1/run", tmp_path / "runs/old"))
    new = gemmbench.merge([old], tmp_path / "runs/new", plots=False)  # written with today's columns
    edit_json(new.path / "run.json", lambda manifest: manifest.update(started="2100-01-01T00:00:00+00:00"))
    assert ["kernels" in (run.path / "results.csv").read_text() for run in (old, new)] == [False, True]
    slowed = next(row for row in new.rows if row["status"] == "ok")
    slowed["latency_us"] *= 3
    (new.path / "results.csv").write_text(format_csv(new.rows, COLUMNS))
    site = gemmbench.dashboard(tmp_path / "runs", tmp_path / "site")
    assert (site.runs, len(list(site.index.parent.glob("*-*.html")))) == (2, 1)
    assert [(found["kind"], found["since"][:4], found["change"]) for found in site.open] == [
        ("slower", "2100", 2)
    ]


def test_a_row_that_had_no_kernels_recorded_has_not_changed_them(nights):
    nights.add(kernels="")
    nights.add(1.5, kernels="wide")
    status(nights)
    assert nights.open[0]["changed"] == ["commit: c0ffee0 \u2192 c0ffee1"]


def test_a_users_status_file_is_never_replaced(nights, tmp_path):
    nights.add()
    (tmp_path / "status.json").write_text('{"open": true}')
    with pytest.raises(InputError, match="is not a gemmbench status file"):
        gemmbench.dashboard(nights.root, tmp_path)
    assert (tmp_path / "status.json").read_text() == '{"open": true}'


@pytest.mark.parametrize("inside", [True, False])
def test_a_baseline_is_a_fixed_level(nights, tmp_path, inside):
    baseline = nights.add()
    if not inside:
        baseline = baseline.rename(tmp_path / "baseline")
    nights.add(0.5, 0.5, 0.5, 1, keep=lambda row: inside or row["case"] == nights.rows[0]["case"])
    assert status(nights, baseline=baseline) == ("fine", [])
    nights.add(1.1, keep=lambda row: inside or row["case"] == nights.rows[0]["case"])
    assert status(nights, baseline=baseline) == ("regressed", [("slower", 5, size(0.1))])
    with pytest.raises(InputError, match=r"has no suite, .* in common"):
        status(nights, baseline=store_run(tmp_path / "other", {Problem(1, 1, 1): {"a": 1.0}}))


def upgraded(nights, factors, on):
    """A night for each factor. The driver is upgraded on one of them, and the commit stays."""
    for night, factor in enumerate(factors):
        nights.add(factor, manifest={"git": None, "environment": {"driver": "580" if night < on else "590"}})


def steps(found):
    return [(step["kind"], step["since"], step["change"], step["changed"]) for step in found["steps"]]


UPGRADE = ["driver: 580 \u2192 590"]


def test_a_drift_is_not_blamed_on_an_upgrade_in_its_midst(tmp_path):
    nights = Nights(tmp_path / "runs", noise=0.003)
    upgraded(nights, [1.005**night for night in range(28)], on=17)
    assert status(nights) == ("regressed", [("drift", 1, size(0.144, within=0.01))])
    assert (nights.open[0]["changed"], [step[3] for step in steps(nights.open[0])]) == ([], [[]])


def test_each_step_has_its_own_date_size_and_causes(nights):
    upgraded(nights, [1] * 7 + [1.04] * 10 + [1.352] * 11, on=17)
    assert (status(nights)[1], nights.open[0]["changed"]) == ([("slower", 17, size(0.352))], UPGRADE)
    assert steps(nights.open[0]) == [("step", started(7), 0.04, []), ("step", started(17), 0.3, UPGRADE)]


@pytest.mark.parametrize(("last", "night"), [(1.3, 6), (1.1, 3)])
def test_a_step_that_was_undone_is_no_longer_blamed(nights, last, night):
    nights.add(*[1] * 3, *[1.1] * 3, *[1.43] * 3, last)
    assert status(nights)[1] == [("slower", night, size(last - 1))]
    assert len(nights.open[0]["steps"]) == 1


def test_one_good_night_keeps_the_date_and_the_cause(nights):
    upgraded(nights, [1] * 17 + [1.2] * 6 + [1] + [1.2] * 4, on=17)
    assert (status(nights)[1], nights.open[0]["changed"]) == ([("slower", 17, size(0.2))], UPGRADE)


@pytest.mark.parametrize("after", [1, 17])
def test_two_fast_nights_open_nothing(nights, after):
    nights.add(*[1] * 9, 0.95, 0.95, *[1] * after)
    assert status(nights) == ("fine", [])


def test_another_failure_has_its_own_date(nights):
    nights.add()
    nights.add(status="wrong", reason="out[1, 2] is 3.5, not 3 (off by 0.5, allowed 0.01)")
    nights.add(status="wrong", reason="out[7, 0] is -1e-05, not 0.4 (off by 0.4, allowed 0.02)")
    assert status(nights)[1] == [("failed", 1, None)]
    nights.add(1, 1, status="crashed", reason="illegal memory access")
    assert status(nights)[1] == [("failed", 3, None)]
    assert nights.open[0]["changed"] == ["commit: c0ffee2 \u2192 c0ffee3"]


@pytest.mark.parametrize("bad_nights", [1, 2])
@pytest.mark.parametrize("good_nights", [1, 2, 3, 10])
@pytest.mark.parametrize("share", [0.55, 1])
def test_a_broad_regression_is_not_taken_for_noise(tmp_path, share, good_nights, bad_nights):
    nights, draw = Nights(tmp_path / "runs", steady_rows(20), noise=0.003), random.Random(1)
    nights.add(*[1] * good_nights, samples=False)
    for _ in range(bad_nights):  # each slows the same rows further, and unevenly
        for row in nights.rows[: round(20 * share)]:
            row["latency_us"] *= draw.uniform(1.12, 1.25)
        nights.add(samples=False)
    assert [kind for kind, *_ in status(nights)[1]] == ["slower"] * round(20 * share)


def test_real_runs_of_the_same_code_open_no_regression(tmp_path):
    site = gemmbench.dashboard(ROOT / "results/checks/h200/repeat", tmp_path)
    assert (site.runs, [found for found in site.open if found["kind"] != "uncompared"]) == (2, [])


def timed_with(**settings):
    return {"settings": real_run().manifest["settings"] | settings}


@pytest.mark.parametrize(
    ("setting", "words"),
    [({"cache": "flush"}, "cache: rotate \u2192 flush"), ({"pacing": "slow"}, "pacing: none \u2192 slow")],
)
def test_any_timing_setting_starts_new_levels_and_takes_the_blame(nights, setting, words):
    nights.add(1, 1, 1)
    status(nights)
    (page,) = nights.site.index.parent.glob("*-*.html")
    night = {"on": everywhere, "manifest": timed_with(**setting)}
    nights.add(1.4, **night)
    assert status(nights) == ("new", [])
    nights.add(1.4, **night)
    assert status(nights) == ("fine", [])
    assert f"New levels since 2026-01-04 02:00, for {words}." in page.read_text()
    assert json.dumps(f"+40.0% on 2026-01-04 02:00 (a new level): {words}") in page.read_text()
    nights.add(1.54, **night)
    assert status(nights)[1] == [("slower", 5, size(0.1))] * len(nights.rows)


@pytest.mark.parametrize("setting", [{"pacing": "none"}, {"timeout": 9.0}, {"budget": 2.0}, {"seed": 1}])
def test_other_settings_hide_no_regression(nights, setting):
    nights.add(1, 1)
    nights.add(1.4, manifest=timed_with(**setting))
    assert status(nights)[1] == [("slower", 2, size(0.4))]


def test_a_new_timing_setting_closes_no_open_problem(nights):
    nights.add(1, 1, 1.5, 1.5)
    nights.add(3, 3, manifest=timed_with(pacing="slow"))
    assert status(nights) == ("regressed", [("slower", 2, size(0.5))])
    nights.add(2, manifest=timed_with(pacing="slow"))
    assert status(nights) == ("fine", [])


def test_methods_that_alternate_are_judged_apart(nights):
    for factor in (1, 1, 1.2):
        nights.add(factor)
        nights.add(0.5, on=everywhere, manifest=timed_with(cache="hot"))
    assert status(nights)[1] == [("slower", 4, size(0.2))]
    assert nights.open[0]["history"] == "decode on NVIDIA H200 (cache rotate)"
