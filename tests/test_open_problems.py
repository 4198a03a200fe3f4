"""What stays open in a history, and what closes it."""

import json
import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gemmbench
from gemmbench import InputError, Problem
from gemmbench.report.history import History, Reading, find_runs
from gemmbench.report.levels import Level
from gemmbench.report.open_problems import judge_history, overall
from gemmbench.store.table import COLUMNS, format_csv
from helpers import ROOT, cli, edit_json, store_run
from histories import Nights, real_run, started, steady_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*lacks .* of the rows")  # the nights hold a part of a run


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path / "runs")


def status(nights, **options):
    """The state, and each open problem's kind, first night and size."""
    site = gemmbench.dashboard(nights.root, nights.root.parent / "site", **options)
    stored = json.loads(site.index.with_name("status.json").read_text())
    assert (stored["state"], stored["open"]) == (site.state, site.open)
    assert ("No regression" in site.index.read_text()) == (site.state == "fine")
    nights.open, dates = site.open, [started(night) for night in range(nights.count)]
    return site.state, [(found["kind"], dates.index(found["since"]), found["change"]) for found in site.open]


def size(change, within=0.001):
    return pytest.approx(change, abs=within)


def everywhere(row):
    return True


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
        ([1, 1, 0.98, 0.98, 1.025], [("slower", 4, size(1.025 / 0.98 - 1))]),
        ([1, 1, 1, 0.9, 1, 1], []),  # one lucky night sets no level
        ([1, 1, 1.029, 1.029, 1.5], [("slower", 4, size(0.5))]),
        ([1, 1, 1.032, 1.029, 1.032], [("slower", 2, size(0.032))]),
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


def test_a_year_of_steady_rows_opens_nothing():
    """In memory, since the files would take most of the time."""
    rows = [{**row, "flags": ""} for row in real_run().rows if row["status"] == "ok"][:200]
    (summary,), draw, history = find_runs(real_run().path, []), random.Random(0), History("decode", {})
    for _ in range(365):
        history.add(summary, [r | {"latency_us": r["latency_us"] * draw.gauss(1, 0.003)} for r in rows], [])
    judgements = list(judge_history(history, 0.03).values())
    assert (len(judgements), overall(judgements)) == (200, ("fine", "No regression"))


@given(st.lists(st.floats(0.9, 1.1) | st.floats(0.1, 10), min_size=2, max_size=20), st.floats(0, 0.2))
def test_a_clear_slowdown_is_always_open_and_a_time_at_the_level_never_is(times, threshold):
    first, *rest = (Reading(run, "ok", "", us, 0, "", "graph", "", "") for run, us in enumerate(times))
    level = Level(first, threshold, 0.003, fixed=False)
    for reading in rest:
        level.see(reading)
        assert level.reading.us <= 1.02 * first.us
        if reading.us > 1.02 * (1 + threshold) * level.reading.us:
            assert level.slowdown.before.run < level.slowdown.first.run <= reading.run
        if reading.us <= level.reading.us:
            assert level.slowdown is None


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


def test_accepting_sets_a_new_level_for_the_chosen_rows_only(nights):
    nights.add()
    nights.add(1.5, on=lambda row: row in nights.rows[:2])
    done = cli("accept", nights.root.parent, "--provider", nights.provider, "--note", "for accuracy")
    assert (done.returncode, done.stdout.count("slower +50.0%")) == (0, 1)
    assert status(nights) == ("regressed", [("slower", 1, size(0.5))])
    assert nights.open[0]["provider"] != nights.provider
    nights.add(1.5)
    assert status(nights) == ("fine", [])
    nights.add(1.65)
    assert status(nights) == ("regressed", [("slower", 3, size(0.1))])


def test_an_accepted_failure_covers_no_other_and_no_slowdown(nights):
    nights.add()
    nights.add(status="oom")
    assert [found["kind"] for found in gemmbench.accept(nights.root, kind="failed")] == ["failed"]
    nights.add(status="oom")
    assert status(nights) == ("fine", [])
    nights.add(status="wrong")
    assert status(nights) == ("regressed", [("failed", 1, None)])
    gemmbench.accept(nights.root)
    nights.add(1.5)
    assert status(nights) == ("regressed", [("slower", 4, size(0.5))])


def test_a_removed_problem_and_a_new_timer_can_be_accepted_but_a_shared_gpu_cannot(nights):
    night = {"keep": lambda row: row["case"] != nights.rows[-1]["case"], "timer": "eager"}
    nights.add()
    nights.add(2, **night)
    gemmbench.accept(nights.root)
    nights.add(2, **night)
    assert status(nights) == ("fine", [])
    nights.add(3, flags="shared", **night)
    with pytest.raises(InputError, match="another process used the GPU; measure again"):
        gemmbench.accept(nights.root)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--provider=nobody", "unknown provider"),
        ("--kind=slow", "did you mean 'slower'"),
        ("--filter=m=77", "no open problem matches"),
        ("--filter=x=1", "no column 'x'"),
    ],
)
def test_accept_names_a_bad_choice_and_stores_nothing(nights, flag, message):
    folder = nights.add(1, 2)
    done = cli("accept", nights.root, flag)
    assert (done.returncode, message in done.stderr, (folder / "accepted.jsonl").exists()) == (2, True, False)


def test_acceptances_open_however_they_were_saved_and_never_touch_a_users_file(nights):
    path = nights.add(1, 2) / "accepted.jsonl"
    path.write_text("mine")
    with pytest.raises(InputError, match="is not a gemmbench list"):
        gemmbench.accept(nights.root)
    assert (path.read_text(), status(nights)[0]) == ("mine", "regressed")
    path.unlink()
    gemmbench.accept(nights.root, note="caf\u00e9")
    text = path.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(text + "\n", encoding=encoding, newline="\r\n")
        assert status(nights) == ("fine", [])
    edit_json(path.with_name("run.json"), lambda manifest: manifest.update(started=started(2)))
    nights.count += 1
    assert status(nights)[0] == "regressed"  # it was another run that was accepted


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
