import csv
import math

import pytest
from hypothesis import given, strategies as st

from gemmbench import Case, InputError, Problem, load_run
from gemmbench.store.table import COLUMNS, format_csv, parse_csv
from helpers import edit_json, store_run

RESULTS = {Problem(16, 4096, 4096): {"a": 20.0, "b": "wrong"}}
ROW = {**Problem(1, 1, 1).to_dict(), "provider": "a", "count": 1, "case": 0, "status": "error"}
text = st.text(st.characters(exclude_categories=["Cc", "Cs"])) | st.sampled_from(
    ["=1+1", "'=1", " @x", "NA", "007", '"']
)


@given(text)
def test_text_is_no_formula_and_comes_back_unchanged(label):
    lines = format_csv([{**ROW, "label": label, "reason": label}], COLUMNS).split("\n")
    (row,) = parse_csv("\n".join(lines), ["a"], [Case(Problem(1, 1, 1), label=label).to_dict()])
    assert row["label"] == row["reason"] == label
    assert not next(csv.DictReader(lines))["label"].lstrip().startswith(("=", "+", "-", "@"))


def test_a_rows_figures(tmp_path):
    run = store_run(tmp_path, RESULTS, label="NA")
    ok, wrong = run.frame.to_dict("records")
    assert ok["label"] == "NA"
    assert (ok["latency_us"], ok["samples"], ok["ci_low_us"], ok["ci_high_us"]) == (20, 7, 19.94, 20.06)
    assert (ok["p20_us"], ok["p80_us"]) == (19.964, 20.036)
    assert ok["tflops"] == pytest.approx(2 * 16 * 4096**2 / 20e6, 1e-5)
    assert ok["gbps"] == pytest.approx(2 * (4096**2 + 2 * 16 * 4096) / 20e3, 1e-5)
    assert ok["mfu"] == pytest.approx(ok["tflops"] / 989.4, 1e-5)
    assert all(
        math.isnan(wrong[name]) for name in ("latency_us", "p20_us", "tflops", "gbps", "mfu", "roofline")
    )
    assert list(run.samples) == [(0, "a", "")]


def test_every_cut_of_an_unfinished_file_reads_as_its_whole_rows(tmp_path):
    run = store_run(tmp_path, RESULTS, label="gr\u00f6\u00dfe", finished=False)
    data = (tmp_path / "results.csv").read_bytes()
    for cut in range(data.index(b"\n") + 1, len(data)):
        (tmp_path / "results.csv").write_bytes(data[:cut])
        assert load_run(tmp_path).rows == run.rows[: data[: cut + 1].count(b"\n") - 1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",20,", ",fast,", r"results.csv:2: latency_us is 'fast', not a number"),
        (",20,", ",,", r"results.csv:2: latency_us is empty"),
        (",wrong,", ",fine,", r"results.csv:3: unknown status"),
        (",wrong,", ",", r"results.csv:3: \d+ cells under"),
        (",provider,", ",who,", r"results.csv:1: the header lacks the column provider"),
    ],
)
def test_damage_is_named(tmp_path, old, new, message):
    store_run(tmp_path, RESULTS)
    path = tmp_path / "results.csv"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        load_run(tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    store_run(tmp_path, RESULTS)
    edit_json(tmp_path / "run.json", lambda manifest: manifest.update(format_version=2))
    with pytest.raises(InputError, match="needs a newer gemmbench"):
        load_run(tmp_path)
