"""From a provider with a table of configs, through `tune`, to the files that `export` writes."""

import json
import shlex
from dataclasses import replace

import pytest
from hypothesis import given, strategies as st

import gemmbench
from gemmbench import ConfigTable, InputError, Problem, load_run
from gemmbench.analysis.config_tables import Size, TunedTable
from helpers import cli

# A call takes so many milliseconds. Tile 1 is the library's own, and tile 0 is fast but wrong.
PROVIDER = """
import time, torch
from gemmbench import ConfigTable, Provider

MILLISECONDS = {
    4: {1: 9, 2: 1, 3: 5},
    8: {1: 9, 2: 5, 3: 1},
    16: {1: 5, 2: 9, 3: 1},
    32: {1: 1, 2: 5, 3: 5},
}

class Tabled(Provider):
    def configs(self, problem, device):
        return [{"kernel": "a", "tile": tile} for tile in (1, 0, 2, 3)]

    def config_table(self, problem, device):
        own = [(1, {"tile": 1}), (100, {"tile": 9})]
        return ConfigTable(f"N={problem.n}.json", ["tile"], own, "export FOLDER={folder}")

    def setup(self, problem, device, config):
        self.seconds = MILLISECONDS[problem.m].get(config["tile"], 0) / 1000

    def run(self, a, b, out):
        if self.seconds:
            time.sleep(self.seconds)
            torch.mm(a, b, out=out)
"""


def nearest(listed, m):
    """As vLLM looks a config up."""
    return listed[min(listed, key=lambda size: abs(int(size) - m))]


def tune(folder, *flags):
    shape = ["--shape", "4,8,16,32x8x8", "--providers", f"{folder}/tabled.py:Tabled", "--device", "cpu"]
    quick = ["--tuning", folder / "tuning.jsonl", "--rotation-mib", 1, "--cache", "hot", "--no-plots"]
    done = cli("tune", *shape, *quick, "--tune-budget", 100, "--out", folder / "run", *flags)
    assert done.returncode == 0, done.stderr
    return load_run(folder / "run")


@pytest.mark.slow
def test_a_tune_resumes_and_its_export_has_the_winners_where_they_are_no_slower(tmp_path):
    (tmp_path / "tabled.py").write_text(PROVIDER)
    store, table = tmp_path / "tuning.jsonl", tune(tmp_path).path / "results.csv"
    kept = store.read_text().splitlines(keepends=True)[:3]
    store.write_text("".join(kept))
    table.write_text(table.read_text().splitlines(keepends=True)[0])
    tuned = tune(tmp_path, "--resume")
    assert store.read_text().splitlines(keepends=True)[:-1] == kept

    tuned = replace(tuned, rows=[row | {"flags": ""} for row in tuned.rows])  # other tests keep the host busy
    out = tmp_path / "my configs"
    text = gemmbench.export(tuned, "vllm", out=out)
    listed = json.loads((out / "N=8.json").read_text())
    tiles = {m: nearest(listed, m)["tile"] for m in range(1, 200)}
    assert tiles == {
        **dict.fromkeys(range(1, 100), 1),
        **dict.fromkeys(range(4, 7), 2),
        **dict.fromkeys(range(7, 17), 3),  # beyond 16, tile 3 may be slower than the library's own
        **dict.fromkeys(range(100, 200), 9),
    }
    assert shlex.split(text.splitlines()[-1]) == ["export", f"FOLDER={out}"]
    assert [line.split()[0] for line in text.splitlines() if "vLLM's own" in line] == ["32"]

    with pytest.raises(InputError, match="exists; give --overwrite"):
        gemmbench.export(tuned, "vllm", out=out)
    shared = replace(tuned, rows=[row | {"flags": "shared"} for row in tuned.rows])
    with pytest.raises(InputError, match="no undisturbed time"):
        gemmbench.export(shared, "vllm", out=tmp_path / "none")
    assert "give that with --out" in cli("export", tuned.path, "--format", "vllm").stderr

    manifest = json.loads((tuned.path / "run.json").read_text())
    manifest["config_tables"][0]["name"] = "../N=8.json"
    (tuned.path / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r"config_tables\.0\.name"):
        gemmbench.export(tuned.path, "vllm", out=out)


@given(st.data())
def test_no_listed_config_was_slower_at_a_neighbouring_size(data):
    firsts = sorted({1, *data.draw(st.sets(st.integers(2, 40), max_size=4))})
    table = ConfigTable("t.json", ["tile"], [(first, {"tile": -first}) for first in firsts], "")
    sizes = []
    for m in sorted(data.draw(st.sets(st.integers(1, 40), min_size=1, max_size=8))):
        own = f"tile={table.own_at(m)['tile']}"
        rows = {p: {"pins": p, "latency_us": data.draw(st.integers(1, 4))} for p in (own, "tile=1", "tile=2")}
        sizes.append(Size(m, rows, rows[own], min(rows.values(), key=lambda row: row["latency_us"])))
    listed = TunedTable(table, Problem(1, 1, 1), sizes).listed()
    for size in sizes:
        assert f"tile={nearest(listed, size.m)['tile']}" == size.chosen["pins"]
    for m in range(1, 90):
        if (config := nearest(listed, m)) != table.own_at(m):
            low, high = [s for s in sizes if s.m <= m][-1], next(s for s in sizes if s.m >= m)
            assert high.m <= 2 * low.m
            for size in (low, high):
                assert size.rows[f"tile={config['tile']}"]["latency_us"] <= size.own["latency_us"]
