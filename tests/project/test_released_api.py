"""What release 0.1 offered. Its description and its plugin are never edited: later releases keep both."""

import json

import pytest

import gemmbench
import released
from gemmbench import Groups, Problem
from helpers import ROOT

V1 = ROOT / "tests/fixtures/v1"
THEN = json.loads((V1 / "api.json").read_text())


def test_every_name_is_there_and_takes_the_same_calls():
    now = released.names()
    assert THEN["names"].keys() - now.keys() == set()
    for name, old in THEN["names"].items():
        if old is not None:
            # A parameter that was required may have gained a default: every old call still gives it.
            now[name] = [bare if (bare := new.partition("=")[0]) in old else new for new in now[name]]
            positional = [parameter for parameter in old if not parameter.startswith("*")]
            assert now[name][: len(positional)] == positional, name
            assert set(old) <= set(now[name]), name
            assert all("=" in new or new.startswith("**") for new in set(now[name]) - set(old)), name


@pytest.mark.parametrize("part", ["flags", "config_keys"])
def test_every_command_flag_and_config_key_is_there(part):
    now = getattr(released, part)()
    assert {
        name: set(old) - set(now[name]) for name, old in THEN[part].items() if set(old) - set(now[name])
    } == {}


def test_a_plugin_of_then_runs(tmp_path):
    problems = [
        *(Problem(16, 32, 144, dtype) for dtype in ("bf16", "int8", "fp8_row", "fp8_block", "bf16_fp8")),
        Problem(16, 32, 128, "fp8", sparsity="2:4"),
        Problem(16, 32, 128, "fp16", batch=2, accumulate=True),
        Problem(16, 32, 128, groups=Groups((3, 13))),
    ]
    providers = [f"{V1}/plugin.py:{name}" for name in ("EveryHook", "Mine")]
    options = {"device": "cpu", "cache": "flush", "budget": 1e-3, "plots": False}
    rows = gemmbench.run(problems, providers, out=tmp_path, **options)
    assert rows.groupby("provider")["status"].apply(list).to_dict() == {
        "hooks": ["ok"] * 8,
        "mine": ["ok"] + ["unsupported"] * 7,
    }
