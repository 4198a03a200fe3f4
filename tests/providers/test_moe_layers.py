"""The built-in providers on MoE layers."""

import json
import os
import subprocess
import sys

import pytest

from devices import A100, H100
from gemmbench import Problem, Unsupported, load_suite
from gemmbench.testing import check_call
from helpers import ROOT, chosen_config

pytestmark = pytest.mark.usefixtures("quick_interpreter")


def with_the_gpus_steps(monkeypatch, provider):
    """On a CPU the steps around the GEMMs are torch's own, unless the test asks for the Triton kernels."""
    from gemmbench_providers.common.unfused import launch

    monkeypatch.setattr(f"gemmbench_providers.{provider}.kernels_for", lambda _: launch)


def layer(m, n, k, dtype, experts, top_k, **fields):
    return Problem(m, n, k, dtype, op="moe", experts=experts, top_k=top_k, **fields)


@pytest.mark.parametrize(
    ("problem", "pins"),
    [
        (layer(1, 40, 72, "fp16", 5, 3), {}),
        (layer(37, 72, 40, "fp16", 3, 2, routing="skewed"), {"block_m": 16}),
        (layer(3, 16, 16, "fp16", 1, 1), {}),
        (layer(9, 64, 128, "fp16_int4", 3, 2, scale_block=64), {"block_k": 32}),
        (layer(9, 128, 256, "fp16_int4_sym", 3, 2), {}),
        (layer(9, 200, 264, "fp8_block", 3, 2), {}),
    ],
    ids=str,
)
def test_triton_on_ragged_edges_and_empty_experts(triton_device, problem, pins, monkeypatch):
    if not problem.requantizes:  # the interpreter rounds to fp8 wrongly
        with_the_gpus_steps(monkeypatch, "triton.moe.provider")
    assert check_call("triton", problem, triton_device, pins) < (0.04 if problem.requantizes else 2e-3)


@pytest.mark.parametrize("interpreter", ["0", "1"])
def test_torch_with_its_own_steps_and_with_the_kernels_around_its_gemms(monkeypatch, interpreter):
    if interpreter == "1" and os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("the interpreter is used only where there is no GPU")
    if interpreter == "1":
        with_the_gpus_steps(monkeypatch, "vendors.torch.moe")
    assert check_call("torch", layer(600, 24, 16, "fp16", 5, 2), "cpu") < 2e-3  # over one block of pairs


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bf16", "fp8_block", "bf16_int4_sym"])
@pytest.mark.parametrize("name", ["torch", "vllm", "triton"])
def test_on_a_gpu(hopper, name, dtype):
    if name == "vllm":
        pytest.importorskip("vllm")
    try:
        assert check_call(name, layer(200, 256, 512, dtype, 16, 4), hopper) < 0.04
    except Unsupported as declined:
        assert name != "triton" and dtype != "bf16", declined


def test_triton_takes_the_shipped_suite_and_torch_says_where_it_would_loop():
    problems = [case.problem for case in load_suite("moe-layer").cases]
    assert {chosen_config("triton", problem, H100)["block_m"] for problem in problems} == {16, 32, 64, 128}
    with pytest.raises(Unsupported, match="reads the row counts on the host"):
        chosen_config("torch", problems[0], A100)


def test_tritons_kernels_compile_for_hopper_and_fit():
    pytest.importorskip("triton")
    environment = {**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, ROOT / "tests/support/compile_moe.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    shared = json.loads(done.stdout)
    assert shared.keys() == {"sort_pairs", "quantize_blocks", "expert_gemm", "combine"}
    assert max(shared.values()) <= H100.shared_memory
