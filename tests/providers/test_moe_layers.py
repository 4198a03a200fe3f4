"""The built-in providers on MoE layers."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from devices import A100, B200, H100
from gemmbench import Problem, Unsupported, load_suite
from gemmbench.testing import check_call
from gemmbench_providers.triton.moe.provider import TritonMoe
from helpers import ROOT, chosen_config

pytestmark = pytest.mark.usefixtures("quick_interpreter")


def layer(m, n, k, dtype, experts, top_k, **fields):
    return Problem(m, n, k, dtype, op="moe", experts=experts, top_k=top_k, **fields)


def largest_error(problem):
    return 0.04 if problem.requantizes else 6e-3 if problem.recipe.math == "bf16" else 2e-3


@pytest.fixture
def interpreter_rounds_to_fp8(monkeypatch):
    """With torch's conversion, in place of its own wrong one."""
    if os.environ.get("TRITON_INTERPRET") != "1":
        return
    from triton.runtime import interpreter

    convert = interpreter._convert_float

    def rounded(values, source, target, rounding):
        if not target.is_fp8():
            return convert(values, source, target, rounding)
        return torch.from_numpy(np.array(values)).to(torch.float8_e4m3fn).view(torch.uint8).numpy()

    monkeypatch.setattr(interpreter, "_convert_float", rounded)
    monkeypatch.setattr(TritonMoe, "unsupported", lambda *_: None)


@pytest.mark.parametrize(
    ("problem", "pins"),
    [
        (layer(2, 40, 72, "fp16", 9, 3), {"block_k": 32, "split_k": 2}),  # fewer pairs than experts
        (layer(5, 40, 72, "fp16", 5, 3), {}),
        (layer(37, 72, 40, "fp16", 3, 2, routing="skewed"), {"block_m": 16}),
        (layer(70, 16, 16, "fp16", 1, 1), {}),
        (layer(9, 64, 128, "fp16_int4", 3, 2, scale_block=64), {"sort": True}),
        (layer(3, 128, 256, "fp16_int4_sym", 3, 2), {}),
        (layer(3, 128, 384, "fp8_block", 2, 1), {"down_block_n": 256}),
        (layer(20, 256, 128, "fp8_block", 2, 2), {"block_m": 64}),
    ],
    ids=str,
)
def test_triton_on_ragged_edges_and_empty_experts(triton_device, interpreter_rounds_to_fp8, problem, pins):
    assert check_call("triton", problem, triton_device, pins) < largest_error(problem)


@pytest.mark.parametrize(("m", "alignment", "masked"), [(5, 1, False), (9, 16, True), (4200, 16, False)])
def test_each_pair_gets_a_row_among_its_experts(triton_device, m, alignment, masked):
    from gemmbench_providers.common.moe.steps import Steps

    ids = torch.rand(m, 5, generator=torch.Generator().manual_seed(0)).argsort()[:, :2].int()
    ids += ids >= 2  # so one of six has no token
    steps = Steps(layer(m, 16, 16, "fp16", 6, 2), triton_device, alignment, masked)
    found = [part.cpu().long() for part in steps.sort(ids.to(triton_device.id), tiles=True)]
    tokens, places, starts, rows, ends, tile_experts = found
    assert rows.equal(ids.flatten().bincount()) and ends.equal(starts + rows)
    rooms = (rows.clamp(min=m * masked) + alignment - 1) // alignment * alignment
    assert starts.equal(rooms.cumsum(0) - rooms) and rooms.sum() <= steps.room
    assert len(places.unique()) == 2 * m and ((starts[ids] <= places) & (places < ends[ids])).all()
    assert tokens[places].equal(torch.arange(m)[:, None].expand(m, 2))
    assert tile_experts[places // alignment].equal(ids.long())


def test_torch_on_a_cpu():
    assert check_call("torch", layer(60, 24, 16, "fp16", 5, 2), "cpu") < 2e-3


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "problem", "pins"),
    [
        ("torch", layer(200, 200, 520, "bf16", 16, 4), {}),
        *(
            ("deepgemm", layer(200, 256, 512, dtype, 16, 4), {"groups": groups})
            for dtype in ("bf16", "fp8_block")
            for groups in ("masked", "contiguous")
        ),
        *(("vllm", layer(200, 256, 512, dtype, 16, 4), {}) for dtype in ("bf16", "fp8_block", "bf16_int4")),
        *(
            (name, problem, {})
            for name in ("triton", "tilelang")
            for problem in (
                layer(3, 200, 520, "fp16", 16, 4),
                layer(700, 200, 520, "bf16", 5, 2, routing="skewed"),
                layer(700, 384, 640, "fp8_block", 16, 4, routing="skewed"),
                layer(200, 96, 352, "bf16_mxfp4", 16, 4),
                layer(5, 96, 352, "bf16_nvfp4", 16, 4),
            )
        ),
        ("tilelang", layer(40, 256, 1024, "bf16_int4", 4, 2), {"split_k": 2}),
        ("tilelang", layer(40, 256, 512, "bf16_fp8", 4, 2), {}),
    ],
    ids=str,
)
def test_on_a_gpu(hopper, name, problem, pins):
    pytest.importorskip({"deepgemm": "deep_gemm"}.get(name, name))
    assert check_call(name, problem, hopper, pins) < largest_error(problem)


def test_our_kernels_take_the_shipped_suite_and_torch_says_where_it_would_loop():
    problems = [case.problem for case in load_suite("moe-layer").cases]
    for name in ("triton", "tilelang"):
        heights = {problem.m: chosen_config(name, problem, H100)["block_m"] for problem in problems}
        assert heights[1] < heights[4096]
    with pytest.raises(Unsupported, match="reads the row counts on the host"):
        chosen_config("torch", problems[0], A100)
    with pytest.raises(Unsupported, match="on sm_100"):
        chosen_config("triton", layer(9, 128, 256, "bf16_int4", 3, 2), B200)
    with pytest.raises(Unsupported, match="multiple of 128"):
        chosen_config("tilelang", layer(9, 200, 256, "fp8_block", 3, 2), H100)


def test_tritons_kernels_compile_for_hopper_and_fit():
    pytest.importorskip("triton")
    environment = {**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, ROOT / "tests/support/compile_moe.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    shared = json.loads(done.stdout)
    assert shared.keys() == {"sort_pairs", "move_rows", "expert_gemm", "combine"}
    assert max(shared.values()) <= H100.shared_memory
