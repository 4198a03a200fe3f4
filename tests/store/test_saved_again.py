"""A run folder that an editor, pandas or a spreadsheet has saved again."""

import contextlib
import shutil
import warnings

import pandas as pd
import pytest

import gemmbench
from gemmbench import InputError, Problem, load_run
from gemmbench.store.destination import Destination
from helpers import ROOT, cli, edit_json, store_run

RESULTS = {
    Problem(1, 64, 64): {"a": 10.5, "b": "wrong"},
    Problem(2, 64, 64, accumulate=True): {"a": 20.0, "b": 30.25},
}


def with_pandas(change=lambda frame: frame, **options):
    return lambda path: change(pd.read_csv(path)).to_csv(path, **{"index": False, **options})


SAVES = {
    "pandas": with_pandas(),
    "with an index": with_pandas(index=True),
    "ones and zeros": with_pandas(lambda frame: frame.astype({"accumulate": int})),
    "columns reversed": with_pandas(lambda frame: frame.iloc[:, ::-1]),
    "an added column": with_pandas(lambda frame: frame.assign(mine="=A1")),
    "capitals": with_pandas(lambda frame: frame.rename(columns=str.title)),
    "a blank line": lambda path: path.write_text(path.read_text() + "  \n"),
    "semicolons": with_pandas(sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"),
    "unicode text": with_pandas(sep="\t", encoding="utf-16"),
    "no last newline": lambda path: path.write_text(path.read_text().rstrip("\n")),
}


def ours(run, like):
    return [{name: row[name] for name in like.rows[0]} for row in run.rows]


@contextlib.contextmanager
def resumed(run):
    with Destination(out=run.path, resume=True).open({**run.manifest}) as (writer, done):
        yield writer, done


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("save", SAVES)
def test_it_reads_the_same_and_resumes(tmp_path, save, finished):
    whole = store_run(tmp_path / "whole", RESULTS, label="007", shard=None)
    run = store_run(tmp_path / "run", RESULTS, label="007", shard=None, finished=finished)
    path = run.path / "results.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    SAVES[save](path)
    with warnings.catch_warnings(action="ignore"):
        assert ours(load_run(run.path), whole) == whole.rows[:3]
        with resumed(run) as (writer, done):
            assert len(done) == 3
            writer.add(whole.rows[3:], whole.samples, whole.launches)
    after = load_run(run.path)
    assert (ours(after, whole), after.samples) == (whole.rows, whole.samples)


def test_an_added_column_survives_resuming_and_merging_unchanged(tmp_path):
    run = store_run(tmp_path / "run", RESULTS, shard=None)
    notes = ["=A1", "-5", "'x", "two\nlines"]
    with_pandas(lambda frame: frame.assign(mine=notes))(run.path / "results.csv")
    gemmbench.merge([run.path], tmp_path / "merged", plots=False)
    with resumed(run):
        pass
    for folder in ("run", "merged"):
        assert pd.read_csv(tmp_path / folder / "results.csv")["mine"].tolist() == notes


def test_samples_without_a_last_newline_are_whole(tmp_path):
    samples = store_run(tmp_path, RESULTS).samples
    SAVES["no last newline"](tmp_path / "samples.jsonl")
    assert load_run(tmp_path).samples == samples


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",true,", ",WAHR,", ":4: accumulate is 'WAHR', not true or false"),
        (",true,", ",false,", ":4: accumulate is False, but run.json has True"),
        (",dense,", ",02:04,", ":2: sparsity is '02:04', but run.json has 'dense'"),
        (",7,", ",7.5,", ":2: samples is '7.5', not a whole number"),
        (",0\n", ",9\n", ":2: case is 9, but run.json has cases 0 to 1"),
        (",case\n", ",case,m\n", ":1: the column m is there twice"),
    ],
)
def test_what_cannot_be_understood_is_named(tmp_path, old, new, message):
    store_run(tmp_path, RESULTS)
    path = tmp_path / "results.csv"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        load_run(tmp_path)


@pytest.mark.parametrize("line", [1, 2, 14])
def test_a_finished_run_that_lacks_any_row_says_so(tmp_path, line):
    shutil.copytree(ROOT / "tests/fixtures/v1/run", tmp_path / "run")
    with warnings.catch_warnings(action="error"):
        load_run(tmp_path / "run")
    lines = (tmp_path / "run/results.csv").read_text().splitlines(keepends=True)
    (tmp_path / "run/results.csv").write_text("".join(lines[:line] + lines[line + 1 :]))
    with (
        pytest.warns(RuntimeWarning, match="lacks 1 of the rows"),
        pytest.raises(InputError, match="lack rows"),
    ):
        gemmbench.merge([tmp_path / "run"], tmp_path / "merged")


def test_the_commands_print_that_warning(tmp_path):
    store_run(tmp_path, RESULTS)
    with_pandas(lambda frame: frame[:2])(tmp_path / "results.csv")
    assert cli("export", tmp_path, "--format", "best").stderr.startswith(
        f"warning: {tmp_path}/results.csv lacks 2 of the rows"
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda manifest: manifest.pop("device"), "run.json: device: field required"),
        (lambda manifest: manifest["providers"].append(1), "run.json: providers.2: "),
        (
            lambda manifest: manifest["suite"]["cases"][0].pop("m"),
            "run.json: suite.cases.0.m: field required",
        ),
    ],
)
def test_a_damaged_manifest_names_the_place(tmp_path, damage, message):
    store_run(tmp_path, RESULTS)
    edit_json(tmp_path / "run.json", damage)
    with pytest.raises(InputError, match=message):
        load_run(tmp_path)
