"""A function's keyword arguments and its kernels' autotuners, as configs."""

import json
import os
import shutil

import pytest
import torch

import gemmbench
from devices import CPU
from frameworks_check import FAULTY_CONFIG, write_faulty_example
from gemmbench import InputError, Problem, bind, load_run
from gemmbench.measure.tracing import autotuned_configs
from gemmbench.plugins.specs import Entry, resolve_here
from gemmbench.testing import check_call
from helpers import QUICK, ROOT, cli, kernel_of, measure

EXAMPLE = f"{ROOT}/examples/triton_autotuned.py:matmul"
SMALL = Problem(20, 24, 45, "fp16")


def test_check_names_the_config_that_is_wrong(triton_device, tmp_path):
    faulty = write_faulty_example(tmp_path)
    done = cli("check", faulty, "--shape=20x24x45", "--dtype=fp16", "--device", triton_device.id)
    assert (done.returncode, "3 ok, 1 wrong" in done.stdout) == (1, True), done.stdout
    assert done.stdout.partition("fail where others are right")[2].strip() == f"{FAULTY_CONFIG} (1 problem)"


def test_a_row_has_the_chosen_config_and_after_tune_nothing_searches(triton_device, tmp_path):
    def run(name, **options):
        quick = {"cache": "hot", "budget": 1e-3, "rotation_mib": 1, "device": triton_device.id}
        return gemmbench.run(SMALL, [EXAMPLE], out=tmp_path / name, **quick, **options).iloc[0]

    first = run("first")
    assert (first["config_source"], first["config"][:8]) == ("searched", "BLOCK_M=")
    assert list(load_run(tmp_path / "first").manifest["providers"][0]["libraries"]) == ["triton"]
    tuned, again = run("tuned", tune=True), run("again")
    assert (again["config_source"], again["config"]) == ("tuned", tuned["config"])
    with open(os.environ["GEMMBENCH_TUNING"]) as file:
        assert "BLOCK_K" in json.loads(file.read())["config"]


@pytest.mark.parametrize(
    ("pins", "used"),
    [
        ({"BLOCK_M": 64}, {"BLOCK_N": 64}),
        ({"BLOCK_K": 16, "num_stages": 2}, {"BLOCK_K": 16, "num_stages": 2}),
    ],
)
def test_pins_choose_among_an_autotuners_configs_or_change_them(triton_device, pins, used):
    kernel = kernel_of(EXAMPLE, SMALL, triton_device, pins).setup()
    a, b, out = (torch.ones(*size).half().to(triton_device.id) for size in ((20, 45), (45, 24), (20, 24)))
    assert kernel.run(a, b, out).unique().tolist() == [45]
    assert used.items() <= kernel.config_used.items()
    with pytest.raises(InputError, match=r"unknown config key 'BLOK_K'.*BLOCK_K"):
        check_call(EXAMPLE, SMALL, triton_device, {"BLOK_K": 16})


def test_tritons_own_search_is_recorded_and_its_winner_leads_the_offer(triton_device, monkeypatch):
    from triton.runtime.autotuner import Autotuner

    timed = []

    def bench(self, *args, config, **meta):
        timed.append(config)
        return [config.kwargs["BLOCK_M"]]

    monkeypatch.setattr(Autotuner, "_bench", bench)
    monkeypatch.setattr("gemmbench.plugins.autotuners.interpreting", lambda: False)
    entry = Entry(Problem(8, 8, 19, "fp16"), resolve_here(EXAMPLE))
    offer = autotuned_configs(entry, triton_device, search=True)
    assert ([config["BLOCK_M"] for config in offer], len(timed)) == ([64, 128, 128], 3)
    check_call(EXAMPLE, Problem(8, 8, 21, "fp16"), triton_device, offer[1])
    assert len(timed) == 3


def test_a_wrong_bf16_result_under_the_interpreter_points_to_it(triton_device):
    (outcome,) = measure(triton_device, Problem(20, 24, 45), EXAMPLE, cache="hot")
    assert outcome.status == "ok" if triton_device.is_gpu else "TRITON_INTERPRET" in outcome.reason


def test_a_tilelang_autotuner_is_watched_and_steered(monkeypatch):
    tilelang = pytest.importorskip("tilelang")
    from tilelang.autotuner.param import AutotuneResult
    from tilelang.autotuner.tuner import AutoTuner

    @tilelang.autotune(configs=[{"block": 32}, {"block": 64}])
    @tilelang.jit
    def build(size, block=16):
        pass

    # Compiling and timing need a GPU. In their place, a kernel is its block size, and the search takes 64.
    monkeypatch.setattr(type(build.jit_impl), "initialize_jit_mode", lambda *_, **__: "lazy")
    monkeypatch.setattr(type(build.jit_impl), "__call__", lambda _, size, block: block)
    monkeypatch.setattr(AutoTuner, "set_compile_args", lambda self, **_: self)
    monkeypatch.setattr(AutoTuner, "run", lambda *_, **__: AutotuneResult(config={"block": 64}, kernel=64))
    for pins, block in (({}, 64), ({"block": 32}, 32), ({}, 64)):
        kernel = kernel_of(lambda a, b: torch.tensor(build(8)), SMALL, CPU, pins).setup()
        assert (kernel.run(None, None, None), kernel.config_used) == (block, {"block": block})
    assert kernel.autotuning.offered == [{"block": 32}, {"block": 64}]


def test_two_keywords_are_swept_and_drawn(tmp_path):
    (tmp_path / "kern.py").write_text("def matmul(a, b, sign=1, *, block=8): return sign * a @ b")
    sweeps = ["--config=matmul.sign=1,-1", "--config=matmul.block=8,16", "--dtype=fp32", "--device=cpu"]
    providers = f"--providers={tmp_path}/kern.py:matmul"
    cli("run", "--shape=4x8x8", providers, *sweeps, *QUICK[1:], "--out", tmp_path / "run")
    assert [(row["config"], row["status"]) for row in load_run(tmp_path / "run").rows] == [
        (f"sign={sign} block={block}", "ok" if sign == 1 else "wrong")
        for sign in (1, -1)
        for block in (8, 16)
    ]
    assert [path.name for path in (tmp_path / "run/plots").glob("*sweep*")] == ["custom-matmul-sweep.png"]
    shutil.rmtree(tmp_path / "run")
    done = cli("tune", "--shape=4x8x8", "--dtype=fp32", providers, *QUICK, "--out", tmp_path / "run")
    assert "matmul is not tuned: it has no configs" in done.stderr


def test_a_function_gets_the_features_that_it_declares_and_its_problem():
    def fused(a, b, problem):
        product = a @ b.matrix + b.bias
        return (
            torch.nn.functional.gelu(product, approximate="tanh") if problem.activation == "gelu" else product
        )

    problem = Problem(5, 6, 7, "fp32", bias=True)
    with pytest.raises(gemmbench.Unsupported, match=r"it does not take bias$"):
        bind(fused, problem, device=CPU)
    fused.features = ["bias"]
    check_call(fused, problem, CPU)
    fused.features = ["bais"]
    with pytest.raises(InputError, match="did you mean 'bias'"):
        bind(fused, problem, device=CPU)
