"""A run is one object: every reader takes a Run, its folder, or the rows that `run` returned."""

import inspect
import json

import pandas as pd
import pytest

import gemmbench
from gemmbench import InputError, Problem, load_run
from gemmbench.store import reader
from helpers import QUICK, ROOT, cli, store_run

RESULTS = {Problem(m, 8, 8): {"a": 10.0, "b": 5.0, "c": "unsupported" if m == 1 else 2.0} for m in (1, 2, 3)}


@pytest.fixture
def run(tmp_path):
    return store_run(tmp_path / "run", RESULTS)


def test_every_reader_takes_the_rows_of_a_real_run(tmp_path):
    options = {"device": "cpu", "cache": "hot", "budget": 0.01, "plots": False}
    rows = gemmbench.run(Problem(8, 8, 8, "fp32"), "torch,torch", out=tmp_path / "run", **options)
    folder = rows.attrs["path"]
    assert load_run(rows) == load_run(folder)
    assert gemmbench.compare(rows).equals(gemmbench.compare(folder))
    assert gemmbench.diff(rows, rows).equals(gemmbench.diff(folder, folder))
    assert gemmbench.export(rows, "json") == gemmbench.export(folder, "json")
    assert gemmbench.write_report(rows) == tmp_path / "run/report.html"
    assert gemmbench.totals(rows) == []
    assert gemmbench.merge([rows], tmp_path / "merged", plots=False).rows == load_run(folder).rows
    assert gemmbench.dashboard(tmp_path / "merged", tmp_path / "site", baseline=rows).runs == 2
    assert "plots" in inspect.signature(gemmbench.run).parameters


def test_filtered_rows_stand_for_those_rows_alone(run, tmp_path):
    rows = run.frame.query("m > 1 and provider != 'a'").sort_values("latency_us")
    assert gemmbench.compare(rows)[["m", "baseline", "speedup"]].values.tolist() == [
        [2, "b", 2.5],
        [3, "b", 2.5],
    ]
    assert len(json.loads(gemmbench.export(rows, "json"))["rows"]) == 4
    for old, new in ((run, rows), (rows, run)):
        assert gemmbench.diff(old, new)["verdict"].tolist() == ["same"] * 4
    assert "only some of the run" in gemmbench.write_report(rows).read_text()
    assert "only some of the run" not in gemmbench.write_report(run.frame).read_text()
    with pytest.raises(InputError, match="whole runs"):
        gemmbench.merge([rows], tmp_path / "merged")
    with pytest.raises(InputError, match="whole run"):
        gemmbench.dashboard(run.path, tmp_path / "site", baseline=rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(latency_us=rows["latency_us"] / 2), "not edited"),
        (lambda rows: rows[["m", "provider"]], "lack the column case"),
        (lambda rows: rows.query("m > 9"), "no row of"),
        (lambda rows: pd.DataFrame(rows.to_dict()), "names no run folder"),
    ],
)
def test_rows_that_no_longer_say_what_was_measured_are_refused(run, change, message):
    with pytest.raises(InputError, match=message):
        gemmbench.compare(change(run.frame))


def test_rows_of_several_models_are_read_one_model_at_a_time(run, tmp_path):
    other = store_run(tmp_path / "other", {problem: {"a": 1.0, "b": 4.0} for problem in RESULTS})
    rows = pd.concat([run.frame, other.frame])
    rows.attrs = {"path": str(run.path), "paths": [str(run.path), str(other.path)]}
    assert load_run(rows.tail(6)) == other
    with pytest.raises(InputError, match="several runs"):
        load_run(rows)


@pytest.mark.parametrize("command", ["run", "compare"])
def test_a_command_reads_its_results_once(tmp_path, monkeypatch, command):
    parse, calls = reader.parse_csv, []
    monkeypatch.setattr(reader, "parse_csv", lambda *arguments: calls.append(1) or parse(*arguments))
    flags = ["--shape=8x8x8", "--dtype=fp32", "--providers=torch,torch", "--device=cpu", *QUICK]
    assert (cli(command, *flags, "--out", tmp_path / "run").returncode, len(calls)) == (0, 1)


def test_a_run_prints_as_one_short_line(monkeypatch):
    monkeypatch.chdir(ROOT / "results/checks")
    run = load_run("h100/decode")
    assert repr(run) == f"<Run h100/decode: decode on NVIDIA H100 80GB HBM3, {len(run.rows)} rows>"
