"""The opponents on quantised and fused problems: the library's own call, and the kernels around it."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from devices import A100, B200, CPU, H100, Absent
from fake_cublaslt import Heuristic
from gemmbench import Groups, Problem, Unsupported, load_suite
from gemmbench.testing import check_call
from gemmbench.verify.values import make_values
from gemmbench_providers.common.unfused import UnfusedProvider, gemm_of, provider as unfused
from gemmbench_providers.vendors.cublaslt import CublasLtProvider, provider as cublaslt
from gemmbench_providers.vendors.cublaslt.algorithm import Search
from gemmbench_providers.vendors.deepgemm import DeepGemmProvider
from gemmbench_providers.vendors.humming import HummingProvider
from gemmbench_providers.vendors.torch import TorchProvider
from helpers import ROOT
from plain_layer import layer

GROUPS = Groups((3, 0, 6))
AROUND = [
    Problem(5, 1100, 32, "fp16", bias=True),
    Problem(5, 42, 32, "fp32", activation="gelu"),
    Problem(5, 42, 32, "fp16", batch=3, bias=True, activation="swiglu"),
    Problem(9, 42, 32, "fp16", groups=replace(GROUPS, kind="masked"), bias=True, activation="swiglu"),
    Problem(9, 42, 32, "fp16", groups=GROUPS, bias=True, activation="gelu"),
    Problem(5, 42, 200, "int8_row", "fp16"),
    Problem(5, 42, 200, "int8_row", "fp16", quantize=True, bias=True, activation="swiglu"),
    Problem(21, 42, 200, "fp8", "fp16", quantize=True),
    Problem(21, 42, 200, "fp8_block", "fp16", quantize=True),
    Problem(9, 42, 200, "fp8_row", "fp16", groups=GROUPS, quantize=True),
]


class Library(UnfusedProvider):
    """Multiplies anything, and fuses nothing."""

    features = TorchProvider.features

    def unsupported(self, problem, device):
        return None

    def setup(self, problem, device, config):
        if problem.groups and problem.groups.kind == "contiguous":
            problem = self.unpad(problem, device)
        self.gemm = gemm_of(problem)
        self.setup_prologue_epilogue(problem, self.gemm, device)

    def pack_gemm(self, a, b):
        return a, b

    def run_gemm(self, a, b, out):
        out.copy_(layer(self.gemm, a, b))


@pytest.mark.parametrize("problem", AROUND, ids=str)
def test_the_kernels_around_a_gemm(problem, triton_device, monkeypatch):
    from gemmbench_providers.common.unfused import launch

    monkeypatch.setattr(unfused, "kernels_for", lambda device: launch)
    assert check_call(Library, problem, triton_device) < 2**-10


@pytest.mark.parametrize("problem", AROUND, ids=str)
def test_the_same_steps_on_a_cpu(problem):
    assert check_call(Library, problem, CPU) < 2**-10


def test_they_compile_to_wide_accesses_behind_a_wait():
    pytest.importorskip("triton")
    done = subprocess.run(
        [sys.executable, ROOT / "tests/support/compile_unfused.py"],
        env={**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == dict.fromkeys(
        ["quantize_blocks", "find_peaks", "quantize_tensor", "epilogue"], True
    )


@pytest.mark.parametrize("fused", [True, False])
def test_torchs_own_bias_contends_with_the_second_pass(fused):
    problem = Problem(8, 16, 32, bias=True)
    assert [config["fused"] for config in TorchProvider().configs(problem, CPU)] == [True, False]
    assert (check_call(TorchProvider, problem, CPU, {"fused": fused}) < 2**-9) == fused


@pytest.mark.parametrize(
    ("provider", "problem"),
    [(TorchProvider, Problem(8, 16, 384, dtype, quantize=True)) for dtype in ("fp8", "fp8_row", "fp8_block")]
    + [(TorchProvider, Problem(9, 16, 384, "fp8_row", groups=GROUPS, quantize=True))]
    + [(CublasLtProvider, Problem(3, 16, 384, dtype, quantize=True)) for dtype in ("fp8_row", "fp8_block")],
)
def test_a_library_reads_the_very_memory_that_a_is_quantised_into(provider, problem, monkeypatch):
    matmul = SimpleNamespace(algo=lambda _: torch.zeros(8).numpy())
    monkeypatch.setattr(cublaslt, "_search", lambda *_: (matmul, Search(problem, Heuristic())))
    instance, device = provider(), Absent(**vars(H100))
    instance.setup(problem, device, instance.configs(problem, device)[0])
    values = make_values(problem, CPU, 0)
    (_, views, _), _ = instance.pack(values.a, values.b)
    room = instance._room()
    read = [view.within(room).data_ptr() for view in views[0][:2]]
    assert read == [room.data.data_ptr(), room.scale.data_ptr()]


def test_cublaslt_tries_its_own_epilogue_and_the_second_kernel(monkeypatch):
    problem, provider, refused = Problem(16, 256, 256, bias=True, activation="gelu"), CublasLtProvider(), []

    def search(gemm, device):
        if gemm in refused:
            raise Unsupported("no algorithm")
        return None, Search(gemm, Heuristic())

    monkeypatch.setattr(cublaslt, "_search", search)
    monkeypatch.setattr(cublaslt, "_can_ask", lambda device: True)
    configs = provider.configs(problem, H100)[: provider.contenders]
    assert [config["fused"] for config in configs] == [True, False] * CublasLtProvider.contenders
    assert all(provider.pin(problem, H100, config) == config for config in configs)
    assert "fused" not in provider.configs(replace(problem, activation="swiglu"), H100)[0]
    refused.append(problem)
    assert not any(config["fused"] for config in provider.configs(problem, H100))


@pytest.mark.parametrize(
    ("provider", "problem", "device", "reason"),
    [
        (TorchProvider, Problem(1, 8, 96, "bf16_int4", scale_block=32), H100, None),
        (TorchProvider, Problem(1, 8, 128, "fp16_int4"), H100, "only bf16"),
        (TorchProvider, Problem(1, 8, 128, "bf16_int4"), CPU, "multiple of 16"),
        (TorchProvider, Problem(1, 8, 128, "bf16_mxfp4"), H100, "no call for bf16 activations with e2m1"),
        (TorchProvider, Problem(16, 8, 128, "int8_row"), H100, "M > 16"),
        (CublasLtProvider, Problem(1, 8, 128, "int8_row", quantize=True), A100, None),
        (CublasLtProvider, Problem(1, 8, 128, "int8_row", batch=2), H100, "no batch"),
        (CublasLtProvider, Problem(1, 8, 128, "int8_row", accumulate=True), H100, "cannot accumulate"),
        (DeepGemmProvider, Problem(9, 8, 128, "fp8_block", groups=GROUPS, quantize=True), H100, None),
        (DeepGemmProvider, Problem(1, 8, 128, "fp8_block", quantize=True), B200, "for Hopper"),
        (HummingProvider, Problem(9, 5760, 2880, "bf16_mxfp4", groups=GROUPS, bias=True), H100, None),
        (HummingProvider, Problem(1, 12, 128, "bf16_int4"), H100, "multiple of 8"),
        (HummingProvider, Problem(20, 1024, 8896, "fp8_block"), H100, "multiples of 128"),
        (HummingProvider, Problem(20, 208, 1024, "fp8_block"), H100, "multiples of 128"),
        (HummingProvider, Problem(1, 8, 128), H100, "only for weights with scales"),
    ],
)
def test_what_an_opponent_takes(provider, problem, device, reason):
    answer = provider().unsupported(problem, device)
    assert answer is None if reason is None else reason in answer


def test_every_shipped_problem_has_an_opponent_on_hopper():
    opponents = [
        provider() for provider in (TorchProvider, CublasLtProvider, DeepGemmProvider, HummingProvider)
    ]
    for case in load_suite(["quant", "fused"]).cases:
        assert not all(opponent.unsupported(case.problem, H100) for opponent in opponents), case


@pytest.mark.gpu
@pytest.mark.parametrize("provider", [TorchProvider, CublasLtProvider])
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    "problem",
    [Problem(32, 256, 256, bias=True, activation="gelu"), Problem(32, 256, 256, "fp8_row", bias=True)],
    ids=str,
)
def test_both_ways_to_an_epilogue_are_right(gpu, provider, problem, fused):
    """A run hides a contender that fails behind one that passes."""
    if reason := provider().unavailable(gpu) or provider().unsupported(problem, gpu):
        pytest.skip(reason)
    assert check_call(provider, problem, gpu, {"fused": fused}) < 2**-7
