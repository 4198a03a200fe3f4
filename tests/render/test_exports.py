import json
import shlex
import subprocess
import sys

import pytest
from hypothesis import given, strategies as st
from markdown_it import MarkdownIt

import gemmbench
from gemmbench import InputError, Problem, Provider, apply_pins, load_run, load_suite
from gemmbench.cli.options import parse_configs
from gemmbench.core.provider import format_config, parse_config
from gemmbench.measure.outcome import Outcome
from gemmbench.render.blocks import Table
from gemmbench.render.repeat import repeat_command
from gemmbench.render.text.markdown import markdown
from helpers import FAULTY, QUICK, cli, store_run

TUNED = Outcome(samples_us=[5.0] * 7, config="block_m=16 tma=true kernel=decode")
RESULTS = {
    Problem(1, 128, 256): {"a": 10.0, "b": TUNED},
    Problem(2, 128, 256): {"a": 20.0, "b": "wrong"},
    Problem(1, 128, 256, "fp16"): {"a": 30.0, "b": "unsupported"},
}


@pytest.fixture
def run(tmp_path):
    return store_run(tmp_path / "run", RESULTS, label="<script>|=1+1")


def test_json_holds_the_rows_and_their_samples(run):
    data = json.loads(gemmbench.export(run, "json"))
    assert [(row["label"], len(row["samples_us"])) for row in data["rows"][2:4]] == [
        ("<script>|=1+1", 7),
        ("<script>|=1+1", 0),
    ]
    assert data["run"] == run.manifest


def test_github_benchmark(run):
    entries = json.loads(gemmbench.export(run, "github-benchmark"))
    assert [entry["value"] for entry in entries] == [10, 5, 20, 30]
    assert all(list(entry) == ["name", "unit", "value", "range", "extra"] for entry in entries)
    assert len({entry["name"] for entry in entries}) == 4


def test_infersim_is_one_provider_and_dtype(run):
    lines = gemmbench.export(run, "infersim", provider="a", dtype="bfloat16", peak_tflops=1).splitlines()
    assert lines == ["m,k,n,latency_us,mfu", "1,256,128,10,0.0065536", "2,256,128,20,0.0065536"]
    with pytest.raises(InputError, match="choose with --provider from: a, b"):
        gemmbench.export(run, "infersim")
    with pytest.raises(InputError, match="choose with --dtype"):
        gemmbench.export(run, "infersim", provider="a")


def test_best_names_the_fastest_right_provider_with_a_typed_config(run):
    problems = json.loads(gemmbench.export(run, "best"))["problems"]
    assert [(p["m"], p["dtype"], p["provider"]) for p in problems] == [
        (1, "bf16", "b"),
        (2, "bf16", "a"),
        (1, "fp16", "a"),
    ]
    assert problems[0]["config"] == {"block_m": 16, "tma": True, "kernel": "decode"}


def test_the_command_overwrites_nothing_unasked(run, tmp_path):
    words = ["export", run.path, "--format", "markdown", "-o", tmp_path / "out.md"]
    assert [cli(*words).returncode, cli(*words).returncode, cli(*words, "--overwrite").returncode] == [
        0,
        2,
        0,
    ]
    assert "did you mean 'markdown'" in cli("export", run.path, "--format", "markdwn").stderr


def inline_parts(markdown):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    return [
        [(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"
    ]


@given(st.text("ab1 _*`[]()<>&|\\~#!;", min_size=1).map(lambda text: " ".join(text.split())).filter(bool))
def test_any_text_stays_text_in_markdown(text):
    assert inline_parts(markdown([Table(["x"], [[text]])]))[1] == [("text", text)]


def test_labels_stay_text_in_both_markdown_outputs(run):
    for output in (
        gemmbench.export(run, "markdown"),
        cli("diff", run.path, run.path, "--all", "--format=markdown").stdout,
    ):
        parts = [part for cell in inline_parts(output) for part in cell]
        assert {kind for kind, _ in parts} == {"text"}
        assert ("text", "<script>|=1+1 1x128x256 bf16") in parts


def test_a_rows_command_measures_that_row_again(tmp_path):
    flags = [
        "--shape",
        "8x16x32",
        "--dtype",
        "fp16",
        "--layout",
        "tn",
        "--batch",
        "2",
        "--accumulate",
        "--seed",
        "5",
    ]
    cli(
        "run",
        *flags,
        "--providers",
        f"{FAULTY}:Honest,torch",
        "--device",
        "cpu",
        *QUICK,
        "--out",
        tmp_path / "a",
    )
    run = load_run(tmp_path / "a")
    assert (
        cli(*shlex.split(repeat_command(run.rows[1], run.manifest))[1:], "--out", tmp_path / "b").returncode
        == 0
    )
    again = load_run(tmp_path / "b")
    assert [(Problem.from_dict(row), row["config"]) for row in again.rows] == [
        (Problem.from_dict(run.rows[1]), "library=cpu")
    ]
    assert again.manifest["settings"] == run.manifest["settings"]


def test_these_commands_never_import_torch(run, tmp_path):
    code = """if True:
        import sys
        from gemmbench.cli.commands import app
        run, site = sys.argv[1:]
        commands = [["diff", run, run], ["report", run], ["dashboard", run, "--out", site]]
        for words in [*commands, ["export", run, "--format", "best"]]:
            app(words, standalone_mode=False)
        sys.exit("torch" in sys.modules)
    """
    done = subprocess.run(
        [sys.executable, "-P", "-c", code, run.path, tmp_path / "site"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "site/index.html").exists()


def test_a_cpu_run_is_never_said_to_be_timed_by_graph(tmp_path):
    run = store_run(tmp_path / "run", RESULTS, device={"name": "a CPU", "vendor": "cpu"})
    pages = (gemmbench.write_report(run), gemmbench.dashboard(run.path, tmp_path / "site").index)
    for text in (gemmbench.export(run, "markdown"), *(page.read_text() for page in pages)):
        assert ("eager timer" in text, "graph timer" in text) == (True, False)


odd_text = st.text("a1 ,=.\"\\'-\u00e9", max_size=8)
config_values = odd_text | st.sampled_from(
    [(64, 128), [1, "a"], {"a": 1}, None, "007", "True", "1e3", 1e-7, float("inf"), True, int]
)


@given(st.lists(st.dictionaries(st.sampled_from(["tile", "warp.m"]), config_values, min_size=1), min_size=1))
def test_a_rows_command_pins_the_config_that_ran_whatever_its_values(configs):
    class Mine(Provider):
        run = None

        def configs(self, problem, device):
            return configs

    row = {**Problem(1, 1, 1).to_dict(), "provider": "mine", "config": format_config(configs[-1])}
    manifest = {"providers": [{"name": "mine", "spec": "mine"}], "device": {}, "settings": {}}
    words = shlex.split(repeat_command(row, manifest))
    sweeps = parse_configs([word.removeprefix("--config=") for word in words if word.startswith("--config=")])
    (case,) = load_suite(Problem(1, 1, 1)).pinned(sweeps).cases
    config = Mine().pin(case.problem, None, *case.configs["mine"])
    assert config in configs
    assert parse_config(format_config(config)) == parse_config(row["config"])


def test_a_value_that_is_only_known_as_text_stays_beside_a_pinned_one():
    pins = {"tile": "(64, 128)", "stages": 4}
    assert apply_pins({"tile": (64, 128), "stages": 2}, pins) == {"tile": (64, 128), "stages": 4}
