"""The commands and their Python twins, end to end on the CPU."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gemmbench
from gemmbench import Problem, Provider, load_run
from helpers import FAULTY, QUICK, ROOT, cli

FIVE_LINES = """import torch
from gemmbench import Provider
class Mine(Provider):
    def run(self, a, b, out):
        torch.mm(a, b, out=out)
"""
DESIGNED_COLUMNS = """suite label m n k dtype out_dtype layout sparsity batch groups count provider config
status reason latency_us p20_us p80_us samples tflops gbps mfu roofline rel_error device timer cache regime"""
CPU = ["--device", "cpu"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)


def test_a_provider_of_five_lines_runs_beside_torch(tmp_path):
    (tmp_path / "my kernels").mkdir()
    (tmp_path / "my kernels" / "triton.py").write_text(FIVE_LINES)
    words = [
        "run",
        str(ROOT / "suites/smoke.yaml"),
        "--providers",
        "torch,my kernels/triton.py:Mine",
        *CPU,
        "--cache",
        "flush",
        "--budget",
        "0.01",
    ]
    done = cli(*words)
    assert done.returncode == 0, done.stderr
    (folder,) = tmp_path.glob("results/cpu/smoke/*")
    run = load_run(folder)
    assert run.frame.groupby("provider")["status"].apply(list).to_dict() == {
        "torch": ["ok"] * 8,
        "mine": ["ok"] * 8,
    }
    assert set(DESIGNED_COLUMNS.split()) <= set(run.frame)
    assert shlex.split(run.manifest["command"]) == ["gemmbench", *words]
    assert len(run.manifest["suite"]["cases"]) == 8
    assert run.manifest["environment"]["precision_flags"]["allow_tf32"] is False
    plots = {path.stem for path in folder.glob("plots/*.png")}
    assert plots == {"smoke", "smoke-bf16", "smoke-fp32", "smoke-dtypes"}
    assert "winner" in done.stdout
    assert cli("compare", folder, "--providers", "torch,my kernels/triton.py:Mine").returncode == 0


@pytest.mark.parametrize(
    ("options", "command"),
    [
        ({"shard": "2/8", "untuned": True}, "run --shard=2/8 --untuned"),
        ({"tune": True, "tuning": "my file"}, "run --tune --tune-budget=10.0 '--tuning=my file'"),
        ({"tune": "again", "tune_budget": 1, "each_model": True}, "tune --each-model --tune-budget=1"),
    ],
)
def test_a_run_from_python_records_the_command_that_repeats_it(options, command):
    Path("s.yaml").write_text("shapes: [[8, 8, 8]]\ndtypes: [fp32]")
    frame = gemmbench.run("s.yaml", "torch", device="cpu", plots=False, cache="hot", budget=0.01, **options)
    name, *flags = shlex.split(command)
    words = shlex.split(load_run(frame.attrs["path"]).manifest["command"])
    common = ["--device=cpu", "--providers=torch"]
    assert words == ["gemmbench", name, "s.yaml", *common, *flags, "--cache=hot", "--budget=0.01"]
    assert cli(*words[1:], "--no-plots", "--out", "again").returncode == 0


def test_absent_broken_and_unwilling_providers_give_rows_with_reasons(tmp_path):
    (tmp_path / "needs.py").write_text("import a_missing_library")
    (tmp_path / "typo.py").write_text("def (:")
    providers = f"torch,triton,tilelang,deepgemm,needs.py:Needs,typo.py:Typo,{FAULTY}:Absent,{FAULTY}:Honest"
    done = cli(
        "run", "--shape", "8x8x8", "--dtype", "int8", "--providers", providers, *CPU, *QUICK, "--out", "r"
    )
    assert done.returncode == 1
    rows = load_run("r").rows
    assert [row["status"] for row in rows] == ["ok", *["unavailable"] * 3, *["error"] * 3, "unsupported"]
    hints = [
        "",
        "needs a GPU",
        "NVIDIA",
        "Hopper",
        "a_missing_library",
        "SyntaxError",
        "named Absent",
        "unsupported()",
    ]
    assert all(hint in row["reason"] and hint in done.stdout for row, hint in zip(rows, hints, strict=True))


def test_exit_3_when_nothing_can_be_measured():
    done = cli("compare", "--providers", "triton,deepgemm", *CPU)
    assert (done.returncode, "needs a GPU" in done.stdout) == (3, True)
    assert cli("run", "smoke", "--device", "cuda:99").returncode == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run", "name a suite"),
        ("run decodee", "did you mean 'decode'"),
        ("run smoke --providers trition", "did you mean 'triton'"),
        ("run smoke --providers nowhere.py:Mine", "cannot read the file"),
        ("run --shape 4x4", "write MxNxK"),
        ("run --shape 4x0x4", "n: must be a whole number"),
        ("run --shape 4x4x4 --dtype fp7", "unknown dtype 'fp7'"),
        ("run smoke --dtype bf16", "--filter dtype=bf16"),
        ("run smoke --timer wall", "unknown timer 'wall'"),
        ("run smoke --timeout 0", "timeout must be a positive number"),
        ("run smoke --resume", "--resume needs --out"),
        ("run smoke --config block_m=16", "cannot read --config"),
        ("run smoke --device gpu", "unknown device 'gpu'"),
        ("compare --providers torch", "at least two providers"),
    ],
)
def test_bad_usage_exits_2_with_the_cause_and_writes_nothing(tmp_path, words, message):
    done = cli(*words.split())
    assert (done.returncode, "Traceback" in done.stderr, list(tmp_path.iterdir())) == (2, False, [])
    assert message in done.stderr


def test_a_suite_cannot_name_code_to_run(tmp_path):
    (tmp_path / "mine.py").write_text("open('ran', 'w')")
    (tmp_path / "s.yaml").write_text("providers: ['mine.py:Mine']\nshapes: [1x1x1]")
    assert cli("run", "s.yaml").returncode == 2
    assert not (tmp_path / "ran").exists()


def test_cases():
    lines = cli("cases", "decode", "--csv", "--filter", "qkv").stdout.splitlines()
    assert lines[:2] == [
        "label,m,n,k,dtype,out_dtype,layout,sparsity,batch,groups,accumulate,count,scale_block,bias,activation,quantize,"
        "fast_accum,op,experts,top_k,routing",
        "qkv,1,1920,13312,fp16,fp16,nt,dense,1,,false,1,0,false,none,false,false,gemm,0,0,uniform",
    ]
    assert len(lines) - 1 == len(gemmbench.cases("decode", filter="qkv")) == 15


def test_providers_runs_each_one():
    found = gemmbench.providers(["torch", "deepgemm", f"{FAULTY}:WritesNothing"], device="cpu")
    assert found["status"].tolist() == ["ok", "unavailable", "wrong"]
    assert found["version"][0].startswith(torch.__version__)


def test_python_takes_classes_sweeps_and_the_same_provider_twice():
    class Chunked(Provider):
        def configs(self, problem, device):
            return [{"rows": 8, "note": "x"}]

        def setup(self, problem, device, config):
            self.rows = config["rows"]

        def run(self, a, b, out):
            for left, part in zip(a.split(self.rows), out.split(self.rows), strict=True):
                torch.mm(left, b, out=part)

    options = {"device": "cpu", "cache": "hot", "budget": 0.01, "plots": False, "peak_tflops": 2.0, "jobs": 2}
    frame = gemmbench.run(
        Problem(8, 8, 8), ["torch", "torch", Chunked], configs={"chunked": {"rows": [2, 4]}}, **options
    )
    assert frame[["provider", "config", "config_source", "status"]].values.tolist() == [
        ["torch", "library=cpu", "rule", "ok"],
        ["torch#2", "library=cpu", "rule", "ok"],
        ["chunked", "rows=2 note=x", "pinned", "ok"],
        ["chunked", "rows=4 note=x", "pinned", "ok"],
    ]
    assert frame["mfu"].tolist() == pytest.approx((frame["tflops"] / 2).tolist(), 1e-4)
    comparison = gemmbench.compare(frame.attrs["path"], ["torch", Chunked])
    assert comparison["latency_us"].tolist() == [frame["latency_us"][2:].min()]


def test_a_script_needs_no_main_guard(tmp_path):
    call = (
        "gemmbench.run('smoke', [Mine], filter='odd', device='cpu', cache='flush', budget=0.01, plots=False)"
    )
    (tmp_path / "script.py").write_text(f"{FIVE_LINES}import gemmbench\nprint({call}['status'].tolist())")
    assert (
        subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stdout
        == "['ok', 'ok']\n"
    )


def test_an_ascii_terminal_still_gets_its_output(tmp_path, monkeypatch):
    (tmp_path / "s.yaml").write_text("shapes: [{label: gr\u00f6\u00dfe, m: 1, n: 1, k: 1}]", encoding="utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert cli("cases", "s.yaml", cwd=tmp_path).stdout.startswith(r"gr\xf6\xdfe  1x1x1")
