"""Accepting open problems, and taking that back."""

import json
import shlex
import shutil

import pytest

import gemmbench
from gemmbench import InputError
from gemmbench.render.text.status import status_markdown
from helpers import ROOT, cli, edit_json
from histories import Nights, everywhere, size, started, status, steady_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*lacks .* of the rows")  # the nights hold a part of a run

WRONG = {"status": "wrong", "reason": "out[0, 1] is 1.004, not 1 (off by 0.004)", "rel_error": 0.01}


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path / "runs")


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
    assert status(nights) == ("regressed", [("failed", 3, None)])
    gemmbench.accept(nights.root, kind="failed")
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
        ("--id=0123456789", "no open problem matches the id '0123456789'"),
        ("--undo", "no problem is accepted"),
        ("--filter=x=1", "there is no column 'x'"),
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


def test_a_failure_is_accepted_only_by_name(nights):
    nights.add()
    nights.rows[1]["latency_us"] *= 2
    nights.add(**WRONG)
    with pytest.warns(RuntimeWarning, match="left 1 failure open|lacks .* of the rows") as warned:
        assert [found["kind"] for found in gemmbench.accept(nights.root)] == ["slower"]
    assert "left 1 failure open" in str(warned[-1].message)
    assert status(nights) == ("regressed", [("failed", 1, None)])
    for flags in ([], ["--provider", nights.provider]):
        done = cli("accept", nights.root, *flags)
        assert (done.returncode, f"--id {nights.open[0]['id']}" in done.stderr) == (2, True)
    gemmbench.accept(nights.root, id=nights.open[0]["id"])
    assert (status(nights), nights.site.headline) == (("fine", []), "No regression; 1 accepted failure")


@pytest.mark.parametrize(
    ("later", "covered"),
    [
        ({"reason": "out[9, 30] is -2.005, not -2 (off by 0.005)", "rel_error": 0.012}, True),
        ({"reason": "all elements are NaN"}, False),
        ({"reason": "out[0, 1] is 401, not 1 (off by 400)"}, False),
        ({"rel_error": 0.9}, False),
        ({"rel_error": None}, False),
        ({"status": "crashed"}, False),
    ],
)
def test_an_accepted_wrong_result_covers_only_its_like(nights, later, covered):
    nights.add()
    nights.add(**WRONG)
    gemmbench.accept(nights.root, kind="failed")
    nights.add(**WRONG | later)
    assert status(nights)[1] == ([] if covered else [("failed", 2, None)])


@pytest.mark.parametrize(("first", "then"), [(WRONG, WRONG | {"rel_error": 0.9}), ({}, {})])
def test_an_old_pages_command_accepts_nothing_worse(nights, first, then):
    nights.add()
    nights.add(1.5, **first)
    status(nights)
    nights.add(1.6, **then)
    with pytest.raises(InputError, match="may have changed since the page was built"):
        gemmbench.accept(nights.root, id=nights.open[0]["id"])


def test_each_problems_command_accepts_it_alone_and_can_be_undone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    row = steady_rows(1)[0]
    nights = Nights(tmp_path / "-my runs; $HOME's", [row | {"pins": f"a={pin}"} for pin in (1, 2, 3)])
    options = {"threshold": 1, "baseline": nights.add(samples=False)}
    nights.add(1.025, on=everywhere, samples=False)

    def run(command, *more):
        assert cli(*shlex.split(command)[1:], *more).returncode == 0
        status(nights, **options)

    status(nights, **options)
    first, second, third = nights.open
    run(second["command"], "--note", "sums in <fp32> now")
    assert nights.open == [first, third]
    (accepted,) = nights.site.accepted
    assert (accepted["provider"], accepted["change"]) == (second["provider"], 0.025)
    for text in (nights.site.index.read_text(), status_markdown(nights.site)):
        assert "sums in &lt;fp32&gt; now" in text
    run(third["command"])
    run(accepted["command"])
    assert nights.open == [first, second]


def test_undo_takes_back_the_latest_acceptance_only(nights):
    nights.add(1, 1.5)
    gemmbench.accept(nights.root, note="first")
    nights.add(1.8)
    gemmbench.accept(nights.root, note="second")
    nights.add(1.8)
    assert [found["note"] for found in gemmbench.accept(nights.root, undo=True)] == ["second"]
    assert status(nights)[1] == [("slower", 2, size(0.2))]
    assert [found["note"] for found in nights.site.accepted] == ["first"]
    gemmbench.accept(nights.root, undo=True)
    assert (status(nights)[1], nights.site.accepted) == ([("slower", 1, size(0.8))], [])


def test_records_that_have_no_id_still_hold_and_can_be_undone(nights):
    nights.add()
    nights.rows[1]["latency_us"] *= 2
    path = nights.add(**WRONG) / "accepted.jsonl"
    shutil.copy(ROOT / "tests/fixtures/v1/accepted.jsonl", path)
    nights.add(**WRONG)
    assert status(nights) == ("fine", [])
    listed = {found["kind"]: found for found in nights.site.accepted}
    assert {kind: found["note"] for kind, found in listed.items()} == {"failed": "known", "slower": "known"}
    gemmbench.accept(nights.root, undo=True, id=listed["failed"]["id"])
    assert status(nights)[1] == [("failed", 1, None)]
    assert json.loads(path.read_text())["kind"] == "slower"
