"""Setting a kernel against its last version: `diff` over a folder, the gate, and what the terminal shows."""

import json
import shutil

import pytest
import yaml
from hypothesis import given, strategies as st

import gemmbench
from gemmbench import NothingMeasuredError, Problem
from gemmbench.measure.outcome import Outcome
from gemmbench.render.text.run import run_blocks
from gemmbench.render.text.terminal import panels, show, span
from gemmbench.render.wording import rate_text
from helpers import ROOT, cli, edit_json, store_run

ONE, TWO, HALF = Problem(1, 64, 64), Problem(2, 64, 64), Problem(1, 64, 64, "fp16")


def test_a_folder_stands_for_its_latest_like_run(tmp_path):
    def store(day, results=None, **more):
        started = f"2026-01-0{day}T00:00:00+00:00"
        return store_run(tmp_path / str(day), results or {ONE: {"a": 10.0}}, started=started, **more).path

    def chosen(*places):
        facts = gemmbench.diff(*places).attrs
        return facts["old"][-1] + facts["new"][-1]

    first, second = store(1), store(2)
    store(3, {TWO: {"a": 10.0}})
    store(4, finished=False)
    edit_json(store(5) / "run.json", lambda manifest: manifest["settings"].update(cache="hot"))
    last = store(6, {ONE: {"a": 12.0}})
    assert chosen(tmp_path) == chosen(last) == chosen(tmp_path, last) == "26"
    assert (chosen(tmp_path, second), chosen(first, tmp_path)) == ("12", "16")
    assert cli("diff", tmp_path).returncode == 1
    with pytest.raises(NothingMeasuredError, match="no earlier finished run"):
        gemmbench.diff(first)


def test_a_part_of_a_suite_is_compared_on_that_part(tmp_path):
    whole = store_run(tmp_path / "whole", {ONE: {"a": 10.0}, TWO: {"a": 10.0}, HALF: {"a": "wrong"}}).path
    part = store_run(tmp_path / "part", {ONE: {"a": 10.0}}).path
    done = cli("diff", whole, part)
    assert (done.returncode, f"{part} has only part of the other run's problems: 2" in done.stdout) == (
        0,
        True,
    )
    assert gemmbench.diff(part, whole)["verdict"].tolist() == ["broken", "same"]
    stopped = store_run(tmp_path / "stopped", {ONE: {"a": 10.0}, TWO: {}}, finished=False)
    assert gemmbench.diff(whole, stopped)["verdict"].tolist() == ["gone", "same"]


def test_a_diff_is_filtered_and_given_as_json(tmp_path):
    old = store_run(tmp_path / "old", {ONE: {"a": 10.0, "b": "oom"}, TWO: {"a": 10.0, "b": 1.0}}).path
    new = store_run(tmp_path / "new", {ONE: {"a": 10.0, "b": 1.0}, TWO: {"a": 20.0, "b": 1.0}}).path
    done = cli("diff", old, new, "--filter=m=1", "--format=json")
    data = json.loads(done.stdout)
    assert (done.returncode, data["regressions"], cli("diff", old, new).returncode) == (0, 0, 1)
    assert [(row["verdict"], row["m"], row["old_us"]) for row in data["rows"]] == [
        ("fixed", 1, None),
        ("same", 1, 10),
    ]


@pytest.mark.parametrize(
    ("name", "times", "verdict"),
    [
        ("a#2", [10.1, 10.1], "Passed"),
        ("a#2", [10.5, 9.0], "Failed: a#2 is at 0.9524x in bf16"),
        ("a#2", [10.0, "unsupported"], "Failed: a#2 has lost 1x64x64 fp16"),
        ("b", [10.0, "unsupported"], "Passed: every geometric mean is at least 0.975x, with 1 of 2"),
        ("b", [10.0, "wrong"], "Failed: 1 row failed"),
        ("b", ["unavailable"] * 2, "Failed: b could not be compared"),
    ],
)
def test_the_gate(tmp_path, name, times, verdict):
    store_run(
        tmp_path, {problem: {"a": 10.0, name: us} for problem, us in zip([ONE, HALF], times, strict=True)}
    )
    done = cli("compare", tmp_path, "--min-speedup=0.975")
    assert (done.returncode, verdict in done.stdout) == (int("Failed" in verdict), True)


@pytest.mark.parametrize("flag", ["busy", "shared"])
@pytest.mark.parametrize("name", ["a", "b"])
@pytest.mark.parametrize("format", ["text", "markdown"])
def test_disturbed_times_never_pass_the_gate(tmp_path, flag, name, format):
    times = {"a": 10.0, "b": 10.0}
    store_run(tmp_path, {ONE: times, TWO: times | {name: Outcome(samples_us=[10.0] * 7, flags=[flag])}})
    done = cli("compare", tmp_path, "--min-speedup=0.975", "--format", format)
    assert (done.returncode, "Inconclusive: " in done.stdout, "Passed" in done.stdout) == (
        3,
        True,
        False,
    )
    assert cli("compare", tmp_path, "--min-speedup=0.975", "--filter=m=1").returncode == 0
    assert cli("compare", tmp_path, "--min-speedup=2").returncode == 1
    assert cli("compare", tmp_path).returncode == 0


def test_a_new_timing_setting_was_none_before_and_otherwise_makes_runs_unlike(tmp_path):
    def store(day, **settings):
        path = store_run(tmp_path / str(day), {ONE: {"a": 10.0}}, started=f"2026-01-0{day}").path
        edit_json(path / "run.json", lambda manifest: manifest["settings"].update(settings))
        return path

    before, other, same = store(1), store(2, pause="long"), store(3, pause="none")
    assert "pause: none \u2192 long" in cli("diff", before, other).stderr
    facts = gemmbench.diff(tmp_path).attrs
    assert (facts["old"], facts["new"], facts["differences"]) == (str(before), str(same), [])


def test_a_win_and_the_gates_verdict_show_their_flags(tmp_path, capsys):
    flagged = Outcome(samples_us=[5.0] * 7, flags=["overlap"])
    show(run_blocks(store_run(tmp_path, {ONE: {"a": 10.0, "b": flagged}})))
    assert "*5.00 b (overlap) 2.00x" in " ".join(capsys.readouterr().out.split())
    assert "1x. Some times are flagged: overlap." in cli("compare", tmp_path, "--min-speedup=1").stdout


def test_the_workflow_runs_each_trees_own_kernels(triton_device, tmp_path, monkeypatch):
    job = yaml.safe_load((ROOT / ".github/workflows/gate.yml").read_text())["jobs"]["compare"]
    kernel = job["strategy"]["matrix"]["kernel"][0]
    for tree in (tmp_path / "providers", tmp_path / "base/providers"):
        shutil.copytree(ROOT / "providers", tree)
        shutil.copy(ROOT / ".github/gate_providers.py", tree)
    parts = tmp_path / "providers/gemmbench_providers/triton/kernels/parts.py"
    parts.write_text(parts.read_text().replace("tl.dot(left, right,", "tl.dot(left, -right,"))
    monkeypatch.chdir(tmp_path)
    rows = gemmbench.run(
        Problem(16, 16, 32, "fp16"),
        f"base/{kernel},{kernel}",
        device=triton_device.id,
        cache="hot",
        budget=1e-3,
    )
    assert rows[["provider", "status"]].values.tolist() == [["triton", "ok"], ["triton#2", "wrong"]]


def test_a_comparison_is_one_table_in_the_terminal_and_in_markdown(tmp_path, monkeypatch):
    store_run(tmp_path, {ONE: {"a": 10.0, "b": 5.0, "c": 20.0}}, label="x|y")
    assert "x|y 1x64x64 bf16 10.00 5.00 2.000x 20.00 0.500x" in " ".join(
        cli("compare", tmp_path).stdout.split()
    )
    assert (
        r"| x\|y 1x64x64 bf16 | 10.00 | 5.00 | 2.000x |"
        in cli("compare", tmp_path, "--format=markdown").stdout
    )
    monkeypatch.setenv("COLUMNS", "42")
    assert "x|y 1x64x64 bf16  10.00  2.000x  0.500x" in cli("compare", tmp_path).stdout


@given(st.lists(st.integers(1, 18), min_size=2, max_size=12), st.integers(40, 120))
def test_split_tables_fit_and_lose_no_column(widths, room):
    tables = panels(widths, room, 1, ())
    assert [column for table in tables for column in table[1:]] == list(range(1, len(widths)))
    assert all(span(widths, table) - widths[0] + 2 * widths[0] // 3 <= room for table in tables)


def test_a_narrow_terminal_gets_every_time_whole(tmp_path, monkeypatch, capsys):
    times = {f"provider{index}": 1000.5 + 100 * index for index in range(6)}
    monkeypatch.setenv("COLUMNS", "60")
    show(run_blocks(store_run(tmp_path, {ONE: times}, label="a_label_that_is_long " * 3)))
    table = capsys.readouterr().out.partition("\n")[2].partition("Too narrow")[0]
    assert max(map(len, table.splitlines())) <= 60
    assert all(str(us) in table for us in times.values())


def test_small_rates_read_well(tmp_path, capsys):
    assert [rate_text(rate, 3) for rate in (2.999e-06, 0.5, 12345.6)] == ["0.000003", "0.5", "12346"]
    show(run_blocks(store_run(tmp_path, {ONE: {"a": 1000.0}})))
    assert "GFLOPS GB/s roofline 1x64x64 bf16 1000.0 a 0.00819 0.0084" in " ".join(
        capsys.readouterr().out.split()
    )


@pytest.mark.parametrize(
    ("command", "flag"), [("run", "--threshold=3"), ("tune", "--min-speedup=1"), ("nightly", "--resume")]
)
def test_help_lists_no_flag_that_is_refused(command, flag):
    assert cli(command, "smoke", flag).returncode == 2
    text = cli(command, "--help").stdout
    assert ("--providers" in text, flag.partition("=")[0] in text) == (True, False)
