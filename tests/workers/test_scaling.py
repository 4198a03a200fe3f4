"""Several workers, shards and a Ray cluster."""

import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, strategies as st

import gemmbench
from gemmbench import Case, InputError, Problem, load_run
from gemmbench.cli.options import with_ray_address
from gemmbench.suite.shards import Shard, cost
from gemmbench.workers.worker import DeviceWorker
from helpers import QUICK, ROOT, cli, edit_json

SUITE = "shapes: [{m: [1, 2, 3, 4, 5, 6, 7, 8], n: 8, k: 8, count: 2}]"
OPTIONS = {"cache": "hot", "budget": 0.01, "plots": False}
PROVIDER = """
import os, pathlib, time, torch
from gemmbench import Provider
from beside import FOLDER

class Mine(Provider):
    def configs(self, problem, device):
        return [{"tile": 1}, {"tile": 2}]

    def setup(self, problem, device, config):
        while problem.m >= 5 and not (FOLDER / "go").exists():
            (FOLDER / f"waiting-{os.getpid()}").touch()
            time.sleep(0.05)

    def run(self, a, b, out):
        torch.mm(a, b, out=out)
"""


def rows_of(folder):
    return Counter(
        (row["case"], Problem.from_dict(row), row["provider"], row["status"]) for row in load_run(folder).rows
    )


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "s.yaml").write_text(SUITE)
    return tmp_path / "s.yaml"


def test_three_merged_shards_hold_each_row_exactly_once(suite, tmp_path):
    def run(name, *flags):
        done = cli("run", suite, "--providers", "torch,deepgemm", *QUICK, "--out", tmp_path / name, *flags)
        assert done.returncode == 0, done.stderr
        return tmp_path / name

    whole = run("whole", "--device", "cpu,cpu")
    shards = [run(f"{i}", "--shard", f"{i}/3", "--device", "cpu") for i in (1, 2, 3)]
    assert cli("merge", *shards, "--out", tmp_path / "merged").returncode == 0
    merged = load_run(tmp_path / "merged")
    assert rows_of(merged.path) == rows_of(whole)
    assert set(rows_of(whole).values()) == {1}
    assert (len(merged.samples), len(gemmbench.totals(merged)), merged.manifest["shard"]) == (8, 8, None)

    def refused(*runs):
        with pytest.raises(InputError) as error:
            gemmbench.merge(runs, tmp_path / "refused")
        assert not (tmp_path / "refused").exists()
        return str(error.value)

    assert "missing shards: 2/3; missing problems: 2x8x8 bf16, 5x8x8 bf16" in refused(shards[0], shards[2])
    assert "doubled rows: torch on 1x8x8 bf16" in refused(*shards, shards[0])
    gemmbench.merge(shards[:2], tmp_path / "part", allow_missing=True, plots=False)
    assert rows_of(run("part", "--resume", "--device", "cpu")) == rows_of(whole)
    edit_json(shards[1] / "run.json", lambda manifest: manifest["device"].update(name="another"))
    assert "a different device" in refused(*shards)


sizes = st.integers(1, 30_000)


@given(st.lists(st.builds(Problem, sizes, sizes, sizes).map(Case), max_size=30), st.integers(1, 6))
def test_shards_partition_the_suite_and_balance_its_cost(cases, count):
    parts = [Shard(number, count).select(cases) for number in range(1, count + 1)]
    assert sorted(index for part in parts for index in part) == list(range(len(cases)))
    loads = [sum(cost(cases[index]) for index in part) for part in parts]
    assert max(loads) - min(loads) <= max(map(cost, cases), default=0)


@pytest.mark.parametrize(
    "options", [{"shard": "0/3"}, {"shard": "4/3"}, {"shard": "2"}, {"device": "cuda,cuda:0"}]
)
def test_bad_shards_and_devices_are_refused(suite, options):
    with pytest.raises(InputError, match=r"I from 1 to N|names a GPU twice"):
        gemmbench.run(suite, **options)


def test_models_are_never_mixed_and_a_problem_stays_on_one_card(suite, tmp_path, monkeypatch):
    cards, real = {}, DeviceWorker.device
    # Three CPU workers, which pass for two cards of one model and one of another.
    monkeypatch.setattr(DeviceWorker, "place", lambda worker: f"card {cards.setdefault(worker, len(cards))}")
    monkeypatch.setattr(
        DeviceWorker, "device", lambda s: replace(real(s), name="B" if s.place() == "card 2" else "A")
    )
    options = {**OPTIONS, "device": "cpu,cpu,cpu", "out": tmp_path / "out"}
    with pytest.raises(InputError, match="--each-model"):
        gemmbench.run(suite, "torch,torch", **options)
    cards.clear()
    frame = gemmbench.run(suite, "torch,torch", **options, each_model=True)
    first, second = (load_run(path).frame for path in frame.attrs["paths"])
    assert (set(first["device"]), set(second["device"]), len(first), len(second)) == ({"A"}, {"B"}, 16, 16)
    assert set(first["device_id"]) == {"card 0", "card 1"}
    assert set(first.groupby("case")["device_id"].nunique()) == {1}


def test_all_means_every_gpu_or_else_the_cpu(device, suite, tmp_path):
    import torch

    if torch.cuda.is_available() and not device.is_gpu:
        pytest.skip("here, all means the GPUs")
    frame = gemmbench.run(suite, "torch", device="all", out=tmp_path / "out", jobs=1, **OPTIONS)
    expected = [f"cuda:{index}" for index in range(torch.cuda.device_count())] or ["cpu"]
    assert [worker["device_id"] for worker in load_run(frame.attrs["path"]).manifest["workers"]] == expected
    assert set(frame["status"]) == {"ok"}


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("--ray decode", "--ray=auto decode"),
        ("x --ray", "x --ray=auto"),
        ("--ray head:6379 x", "--ray head:6379 x"),
        ("", ""),
    ],
)
def test_the_ray_address_is_optional(given, meant):
    assert with_ray_address(given.split()) == meant.split()


@pytest.mark.slow
def test_a_ray_cluster_gives_the_rows_of_a_local_run_even_when_a_node_dies(suite, tmp_path):
    pytest.importorskip("ray")
    isolated = ["unshare", "--net", "--map-root-user"]
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs a network namespace, to keep Ray on loopback")
    (tmp_path / "code").mkdir()
    (tmp_path / "code/mine.py").write_text(PROVIDER)
    (tmp_path / "code/beside.py").write_text(f"import pathlib\nFOLDER = pathlib.Path({str(tmp_path)!r})")
    script = ROOT / "tests/support/ray_cluster.py"
    done = subprocess.run(
        [*isolated, sys.executable, script, tmp_path], capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert "its work is done again elsewhere" in done.stderr
    assert list(tmp_path.glob("gemmbench/providers/*/beside.py"))

    gemmbench.run(
        suite, f"torch,{tmp_path}/code/mine.py:Mine", device="cpu", out=tmp_path / "local", **OPTIONS
    )
    assert rows_of(tmp_path / "killed") == rows_of(tmp_path / "resumed") == rows_of(tmp_path / "local")
    assert len(load_run(tmp_path / "killed").manifest["workers"]) == 2
    assert len((tmp_path / "rows-meanwhile").read_text().splitlines()) > 1
    assert Counter(row["config_source"] for row in load_run(tmp_path / "tuned").rows) == {
        "tuned": 2,
        "rule": 2,
    }
