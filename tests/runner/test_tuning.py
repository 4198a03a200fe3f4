import json
from dataclasses import replace

import pytest

import gemmbench
from devices import CPU
from gemmbench import Problem, load_run
from gemmbench.plugins.kernel import contenders
from gemmbench.plugins.loading import load
from gemmbench.plugins.source import source_hash
from gemmbench.plugins.specs import Entry, resolve
from gemmbench.store.tuning import TuningFile, TuningKey
from helpers import cli

# The fastest-looking configs are wrong or crash; of the rest, only `repeats` = 1 does no needless work.
PROVIDER = """
import ctypes, torch
from gemmbench import Provider

class Wasteful(Provider):
    def configs(self, problem, device):
        return [{"repeats": repeats} for repeats in (100, 0, -1, 1, 200)]

    def setup(self, problem, device, config):
        self.repeats = config["repeats"]

    def run(self, a, b, out):
        if self.repeats < 0:
            ctypes.string_at(0)
        for _ in range(self.repeats):
            torch.mm(a, b, out=out)
"""
KEY = TuningKey("a GPU", "mine", "1.0", "abc", Problem(1, 2, 3))


def test_the_winner_is_stored_used_and_never_used_stale(tmp_path):
    (tmp_path / "mine.py").write_text(PROVIDER)
    store, spec = tmp_path / "tuning.jsonl", f"{tmp_path}/mine.py:Wasteful"
    flags = [
        "--shape",
        "8x8x8",
        "--providers",
        spec,
        "--device",
        "cpu",
        "--tuning",
        store,
        "--no-plots",
        "--budget",
        0.01,
    ]
    done = cli("tune", *flags, "--tune-budget", 100, "--out", tmp_path / "tuned")
    assert done.returncode == 0, done.stderr
    assert "wasteful is wrong on 8x8x8 bf16 with 1 of its configs, such as [repeats=0]" in done.stderr
    assert "wasteful crashes on 8x8x8 bf16 with 1 of its configs, such as [repeats=-1]" in done.stderr
    (row,) = load_run(tmp_path / "tuned").rows
    assert (row["status"], row["config"], row["config_source"]) == ("ok", "repeats=1", "tuned")

    def chosen(**options):
        options |= {
            "device": "cpu",
            "tuning": store,
            "out": tmp_path / "r",
            "overwrite": True,
            "plots": False,
        }
        frame = gemmbench.run(Problem(8, 8, 8), spec, **options, cache="flush", budget=0.01)
        return frame["config"][0], frame["config_source"][0]

    assert chosen(tune=True) == ("repeats=1", "tuned")
    assert len(store.read_text().splitlines()) == 1
    assert chosen(untuned=True) == ("repeats=100", "rule")
    assert chosen(configs={"wasteful": {"repeats": 2}}) == ("repeats=2", "pinned")
    (tmp_path / "mine.py").write_text(PROVIDER + "# edited\n")
    store.write_text(store.read_text() + "{torn")
    with pytest.warns(RuntimeWarning, match="tuning.jsonl:2"):
        assert chosen() == ("repeats=100", "rule")


def test_an_installed_providers_winner_outlives_a_change_of_its_source_if_it_is_still_on_offer(tmp_path):
    (tmp_path / "mine.py").write_text(PROVIDER)
    entry = Entry(Problem(8, 8, 8), *resolve(f"{tmp_path}/mine.py:Wasteful"))
    for repeats, expected in [(1, [100, 1]), (100, [100]), (7, [100])]:
        kernels = contenders(replace(entry, once_tuned={"repeats": repeats}), CPU)
        assert [kernel.config["repeats"] for kernel in kernels] == expected


@pytest.mark.parametrize(
    "damage", ['{"format_version": 1, "dev', "[]", "\udcff", '{"format_version": 2}', '{"format_version": 1}']
)
def test_a_damaged_line_is_a_warning_and_costs_no_other(tmp_path, damage):
    path, warnings = tmp_path / "t.jsonl", []
    TuningFile(path, warnings.append).add(KEY, {"tile": 1})
    path.write_bytes(path.read_bytes() + damage.encode(errors="surrogateescape"))
    TuningFile(path, warnings.append).add(KEY._replace(version="2.0"), {"tile": 2})
    assert TuningFile(path, warnings.append).winners == {
        KEY: {"tile": 1},
        KEY._replace(version="2.0"): {"tile": 2},
    }
    assert len(warnings) == 2
    assert all("t.jsonl:2" in warning for warning in warnings)
    assert json.loads(path.read_bytes().splitlines()[0])["device"] == "a GPU"


def test_all_that_a_provider_imports_names_or_includes_is_part_of_its_source(tmp_path):
    files = {
        "mine/mine.py": f"import helper\nSOURCE = 'gemm.cu'\nFLAGS = ['-I../include']\n{PROVIDER}",
        "mine/helper.py": "import importlib\ndef later(): importlib.import_module('late')",
        "mine/late.py": "",
        "mine/gemm.cu": '#include <cuda.h>\n#include "parts/tile.cuh"\n  # include <shared.h>',
        "mine/parts/tile.cuh": '#include "mma.inl"',
        "mine/parts/mma.inl": "",
        "include/shared.h": "",
    }
    for name, text in {**files, "mine/unrelated.py": "", "include/unrelated.h": ""}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    provider = load(*resolve(f"{tmp_path}/mine/mine.py:Wasteful"))[0]
    hashes = [source_hash(provider)]
    for name in ("mine/unrelated.py", "include/unrelated.h", *files):
        (tmp_path / name).write_text(files.get(name, "") + "\n\n")
        hashes.append(source_hash(provider))
    assert (len(set(hashes[:3])), len(set(hashes))) == (1, 1 + len(files))
