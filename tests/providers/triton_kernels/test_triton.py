"""The Triton kernels: in the interpreter without a GPU, for real with one, and compiled for other GPUs."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from hypothesis import given, strategies as st

from devices import A100, B200, H100, MI300X, RTX4090
from gemmbench import DTYPES, InputError, Problem, Unsupported, bind, load_suite
from gemmbench.core.problem import LAYOUTS
from gemmbench.testing import check_call
from gemmbench_providers.triton import TritonProvider
from helpers import ROOT, SIZES, assert_right_and_repeatable

KEYS = ("block_m", "block_n", "block_k", "num_warps", "split_k")
PINS = [
    dict(zip(KEYS, values, strict=True))
    for values in [
        (16, 16, 16, 1, 1),
        (32, 16, 64, 2, 2),
        (16, 64, 32, 2, 8),
        (64, 64, 32, 4, 4),
        (128, 64, 16, 4, 1),
        (128, 128, 32, 8, 2),
        (256, 128, 32, 8, 1),
    ]
]
SHAPES = [(256, 256, 256), (384, 128, 640), (107, 233, 256), (107, 233, 311)]
INTERPRETABLE = [
    case
    for case in load_suite("conformance").cases
    if not case.problem.sparse
    and case.problem.recipe.math != "bf16"
    and case.problem.out_dtype != "fp8"
    and case.problem.k < 8192
]


pytestmark = pytest.mark.usefixtures("quick_interpreter")


@pytest.mark.parametrize("case", INTERPRETABLE, ids=str)
def test_the_conformance_problems_in_the_interpreter(case):
    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("with a GPU, the conformance test runs these for real")
    pytest.importorskip("triton")
    assert check_call(TritonProvider, case.problem, "cpu") < 2**-7


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("pins", PINS, ids=lambda pins: "-".join(map(str, pins.values())))
def test_pinned_tiles(triton_device, pins, layout):
    one_tile = (pins["block_m"], pins["block_n"], pins["block_k"] * pins["split_k"])
    # The interpreter is slow, so each layout takes one of the larger shapes, and only with the larger tiles.
    larger = SHAPES if triton_device.is_gpu else [SHAPES[LAYOUTS.index(layout)]] * (pins["block_m"] >= 64)
    for shape in [one_tile, *larger]:
        problem = Problem(*shape, "fp16", layout=layout)
        assert check_call(TritonProvider, problem, triton_device, {"kernel": "tiled", **pins}) < 2**-11


@pytest.mark.parametrize("dtype", ["fp16", "fp8_block", "int8"])
@pytest.mark.parametrize(
    "pins",
    [
        {"kernel": "decode", "split_k": 1, "tma": False},
        {"kernel": "decode", "split_k": 3, "tma": True},
        {"kernel": "decode", "split_k": 2, "swap": False, "tma": False},
        {"kernel": "decode", "split_k": 12, "swap": True, "tma": True},
        {"kernel": "tiled", "split_k": 3},
        {"kernel": "persistent", "block_m": 64, "block_n": 64, "num_warps": 4},
    ],
    ids=str,
)
def test_each_kernel_on_ragged_edges(triton_device, dtype, pins):
    few_sms = replace(triton_device, sm_count=3)  # so that a persistent program takes several tiles
    assert check_call(TritonProvider, Problem(40, 304, 1104, dtype), few_sms, pins) < 2**-7


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "out_dtype", "block_m", "block_n", "tail_pieces"),
    [
        ("bf16", "bf16", 128, 256, 4),
        ("bf16", "bf16", 192, 160, 7),
        ("fp16", "fp32", 256, 128, 2),
        ("fp16", "fp16", 128, 64, 1),
        ("fp16", "fp16", 64, 48, 7),
        ("int8", "int32", 256, 128, 4),
        ("int8", "fp16", 128, 128, 2),
        ("fp8", "fp16", 64, 128, 3),
        ("fp8_row", "bf16", 128, 144, 3),
        ("fp8_block", "bf16", 256, 128, 4),
        ("fp8_block", "bf16", 128, 192, 2),
        ("fp8_block", "fp32", 128, 64, 1),
    ],
)
def test_the_specialized_kernel_on_ragged_edges(hopper, dtype, out_dtype, block_m, block_n, tail_pieces):
    few_sms = replace(hopper, sm_count=7)  # so that a program takes several tiles, and the last wave is split
    pins = {"block_m": block_m, "block_n": block_n, "tail_pieces": tail_pieces, "num_stages": 3, "group_m": 2}
    for shape in [(601, 1328, 1104), (3, 16, 16), (block_m - 3, 2 * block_n - 16, 4432)]:
        assert_right_and_repeatable(TritonProvider, Problem(*shape, dtype, out_dtype), few_sms, pins)


@pytest.mark.parametrize("tma", [False, True])
def test_the_decode_kernel_in_layout_nn(triton_device, tma):
    pins = {"kernel": "decode", "split_k": 2, "tma": tma}
    assert check_call(TritonProvider, Problem(5, 136, 520, "fp16", layout="nn"), triton_device, pins) < 2**-11


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_persistent_kernel_in_every_layout(triton_device, layout):
    problem = Problem(264, 392, 136, "fp16", layout=layout)
    assert check_call(TritonProvider, problem, triton_device, {"kernel": "persistent"}) < 2**-11


@given(
    SIZES,
    SIZES,
    SIZES,
    st.sampled_from([name for name in DTYPES if DTYPES[name].b_format.bits >= 8]),
    st.sampled_from(LAYOUTS),
    st.sampled_from([A100, RTX4090, H100, B200, MI300X]),
)
def test_there_is_a_valid_config_for_anything(m, n, k, dtype, layout, device):
    problem = Problem(m, n, k, dtype, layout=layout)
    general = TritonProvider().parse(TritonProvider().pin(problem, device, {"kernel": "tiled"}))
    best = TritonProvider().candidates(problem, device)[0]
    for config in general, best:
        assert config.invalid(config.fused_problem(problem), device) is None
    assert best.stage_bytes(problem) * (best.num_stages - (device.vendor == "amd")) <= device.shared_memory


def test_the_tuner_is_offered_nothing_that_spills_or_splits_into_a_second_wave():
    def splits(n):  # the specialized kernel's schedule has its own test
        offered = TritonProvider().candidates(Problem(16, n, 8192), H100)
        return {config.split_k for config in offered if config.kernel != "specialized"}

    assert splits(65536) == {1}
    assert max(splits(1920)) > 4
    for config in TritonProvider().candidates(Problem(4096, 4096, 4096, layout="nn"), H100):
        assert config.block_m * config.block_n // (32 * config.num_warps) <= 128


@pytest.mark.gpu
def test_a_bound_kernel_takes_operands_of_another_alignment(gpu):
    kernel = bind(TritonProvider, Problem(16, 256, 256, "fp16"), device=gpu)
    memory = torch.randint(-3, 4, (16 * 256 + 1,), device=gpu.id).half()
    b = torch.randint(-3, 4, (256, 256), device=gpu.id).half().T
    for start in (0, 0, 1, 1, 0):
        a = memory[start : start + 16 * 256].view(16, 256)
        assert kernel(a, b).equal((a.float() @ b.float()).half())


def test_pins_choose_a_kernel_that_can_honour_them():
    provider, decode = TritonProvider(), Problem(40, 4096, 4096)
    assert provider.pin(decode, H100, {"split_k": 2})["kernel"] == "decode"
    assert provider.pin(decode, H100, {"block_m": 16})["kernel"] == "tiled"  # too few rows for the others
    assert provider.pin(Problem(4096, 4096, 4096), H100, {"split_k": 2})["kernel"] == "tiled"
    large = Problem(1024, 13312, 4096)
    few_tiles = Problem(96, 256, 32768)
    assert provider.pin(few_tiles, H100, {"kernel": "specialized"})["tail_pieces"] > 1
    assert provider.pin(large, H100, {"num_stages": 3})["kernel"] == "specialized"
    assert provider.pin(large, H100, {"ctas_per_sm": 2})["kernel"] == "persistent"
    assert provider.pin(large, H100, {"out_stages": 1})["kernel"] == "specialized"
    assert provider.pin(few_tiles, H100, {"kernel": "specialized", "block_n": 64})["tail_pieces"] == 1
    with pytest.raises(InputError, match="did you mean 'block_m'"):
        provider.pin(decode, H100, {"blockm": 16})
    with pytest.raises(InputError, match="takes a value like"):
        provider.pin(decode, H100, {"block_m": "large"})
    with pytest.raises(Unsupported, match="power of two"):
        check_call(TritonProvider, Problem(8, 8, 8, "fp16"), "cpu", {"block_n": 48})


@pytest.mark.slow
def test_the_kernels_compile_for_other_gpus():
    """In one process, since starting one takes as long as compiling five kernels."""
    import devices

    pytest.importorskip("triton")
    instructions = {"A100": "mma.sync", "H100": "wgmma", "B200": "tcgen05.mma", "MI300X": "v_mfma"}
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    environment["TRITON_DISABLE_LINE_INFO"] = "1"
    command = [sys.executable, ROOT / "tests/support/cross_compile.py", *instructions]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    for name, kernels in zip(instructions, map(json.loads, done.stdout.splitlines()), strict=True):
        device = getattr(devices, name)
        special = {90: {"persistent", "specialized", "specialized_dequant"}, 100: {"persistent"}}.get(
            device.capability, set()
        )
        assert {k["kernel"] for k in kernels} == {"tiled", "decode", "dequant"} | special, name
        for kernel in kernels:
            assert kernel["shared"] <= device.shared_memory, (name, kernel)
            assert kernel["uses"], (name, kernel)
            if (name, kernel["kernel"]) == ("H100", "dequant"):  # the weights stay in their registers
                assert not kernel["shuffles"], kernel
        assert any(instructions[name] in kernel["uses"] for kernel in kernels), name
