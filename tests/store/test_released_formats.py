"""Files that format 1 stored. They are never edited: every later release must open them whole."""

import shutil
from collections import Counter

import pytest

import gemmbench
from gemmbench import Case, Problem
from gemmbench.store.table import COLUMNS
from gemmbench.store.tuning import TuningFile
from helpers import ROOT, edit_json

V1 = ROOT / "tests/fixtures/v1"


def test_the_suite_still_expands_to_what_its_run_recorded():
    recorded = gemmbench.load_run(V1 / "run").manifest["suite"]["cases"]
    assert gemmbench.load_suite(V1 / "suite.yaml").cases == tuple(map(Case.from_dict, recorded))


def test_the_run_opens_whole(tmp_path):
    run = gemmbench.load_run(V1 / "run")
    assert Counter(row["status"] for row in run.rows) == {"ok": 5, "unsupported": 2, "unavailable": 7}
    assert (run.rows[0]["label"], len(run.samples), len(gemmbench.totals(run))) == ("=1+1", 5, 4)
    assert gemmbench.diff(run, run).attrs["regressions"] == 0
    assert gemmbench.write_report(run, tmp_path).exists()
    assert gemmbench.dashboard(V1, tmp_path).damaged == []


def test_the_columns_keep_their_places():
    *released, last = (V1 / "run/results.csv").read_text().splitlines()[0].split(",")
    assert (list(COLUMNS)[: len(released)], list(COLUMNS)[-1]) == (released, last)


def test_the_tuning_file_opens_whole():
    ((key, config),) = TuningFile(V1 / "tuning.jsonl", warn=pytest.fail).winners.items()
    assert (key.device, key.problem, config["num_stages"], config["swap"]) == (
        "NVIDIA H200",
        Problem(24, 6144, 4096),
        6,
        True,
    )


@pytest.mark.parametrize("spec", ["gemmbench_torch:TorchProvider", "gemmbench_torch.provider:TorchProvider"])
def test_a_run_that_names_a_built_in_provider_by_its_old_package_names_it_as_now(tmp_path, spec):
    folder = shutil.copytree(V1 / "run", tmp_path / "run")
    edit_json(folder / "run.json", lambda manifest: manifest["providers"][0].update(spec=spec))
    assert gemmbench.load_run(folder).manifest["providers"][0]["spec"] == "torch"
