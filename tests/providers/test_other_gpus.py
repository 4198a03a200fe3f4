"""Decisions for cards that the tests cannot run on, against described devices."""

from dataclasses import replace

import pytest
import torch

from devices import A100, B200, H100, MI300X, RTX4090, Absent
from gemmbench import Groups, Problem, torch_dtype
from gemmbench.core.peaks import published_peaks
from gemmbench.verify.values import make_values
from gemmbench_providers.tilelang import TileLangProvider
from gemmbench_providers.triton import TritonProvider
from gemmbench_providers.vendors.cublaslt import CublasLtProvider
from gemmbench_providers.vendors.deepgemm import DeepGemmProvider
from gemmbench_providers.vendors.flashinfer import FlashInferProvider
from gemmbench_providers.vendors.inductor import InductorProvider
from gemmbench_providers.vendors.torch import TorchProvider

B300 = replace(B200, name="NVIDIA B300", arch="sm_103")
RTX5090 = replace(RTX4090, name="NVIDIA GeForce RTX 5090", arch="sm_120")


def square(dtype="bf16", **fields):
    return Problem(**{"m": 256, "n": 256, "k": 256, "dtype": dtype, **fields})


def grouped(dtype="bf16", kind="contiguous", **fields):
    return square(dtype, groups=Groups((100, 156), kind), **fields)


DECISIONS = {
    CublasLtProvider: [
        (square("int8", m=1), H100, None),
        (square("int8", out_dtype="int8", batch=3), A100, None),
        (square("int8", out_dtype="fp16"), H100, "only int32 or int8"),
        (square("int8", m=17, layout="tn"), H100, "M=17 is not a multiple of 4"),
        (Problem(107, 233, 311, layout="tt", accumulate=True), A100, None),
        (square("tf32"), replace(A100, arch="sm_75"), "no tf32"),
        (square("fp8", out_dtype="fp8"), RTX4090, None),
        (square("fp8"), A100, "no fp8"),
        (square("fp8", layout="nn"), H100, "layout nt"),
        (square("fp8", layout="nn"), B300, None),
        (square("fp8", layout="nn"), RTX5090, "layout nt"),
        (square("fp8", batch=2), H100, "one tensor scale"),
        (square("fp8", k=264), H100, "K=264"),
        (square("fp8_e5m2"), H100, "cannot multiply"),
        (square("bf16_fp8"), H100, "cannot multiply"),
        (square("fp8_row", out_dtype="fp32"), H100, None),
        (square("fp8_row"), B200, "only on sm_90"),
        (square("fp8_block", m=1), H100, None),
        (square("fp8_block", m=1, accumulate=True), H100, "multiple of 4"),
        (square(sparsity="2:4"), H100, "2:4"),
        (grouped(), H100, "grouped"),
    ],
    TorchProvider: [
        (Problem(17, 16, 16, "int8"), H100, None),
        (Problem(17, 16, 16, "int8", layout="tn"), H100, "M=17"),
        (Problem(17, 16, 16, "int8", layout="tt"), H100, "M=17"),
        (square("fp8", layout="nn"), H100, "layout nt"),
        (square("fp8", layout="nn"), B200, None),
        (square("fp8_row", layout="nn"), B200, "layout nt"),
        (square("fp8_e5m2"), H100, "e5m2"),
        (square("fp8_e5m2"), MI300X, None),
        (square("fp8_row", out_dtype="fp32"), H100, None),
        (square("fp8_row", out_dtype="fp16"), MI300X, "only bf16"),
        (grouped(), B300, None),
        (grouped(), RTX5090, "Hopper"),
        (grouped("fp8_row"), H100, None),
        (grouped("fp8_row", layout="nn"), H100, "layout nt"),
        (grouped(kind="masked"), H100, "masked"),
        (square(m=1024, groups=Groups((1,) * 1024)), H100, "1024 groups"),
    ],
    DeepGemmProvider: [
        (grouped(k=96), H100, "multiple of 64"),
        (grouped(kind="masked", k=96), H100, "multiple of 64"),
        (grouped(k=96), B200, None),
        (square(k=96), H100, None),
    ],
    FlashInferProvider: [
        (square("fp8_block", m=1), H100, None),
        (square("fp8_row"), H100, "fp8_block"),
        (square("fp8_block", out_dtype="fp16"), H100, "only bf16"),
        (square("fp8_block", k=192), H100, "multiple of 128"),
        (square("fp8_block", n=96), H100, "N of 64"),
        (square("fp8_block", layout="nn"), H100, "layout nt"),
        (grouped("fp8_block"), H100, "groups"),
    ],
    InductorProvider: [
        (square("fp8_row"), H100, None),
        (square("fp8"), A100, "no fp8"),
        (square("fp8_block"), H100, "tensor or row scales"),
        (square("int8", out_dtype="fp16"), H100, None),
        (square("int8", m=16), H100, "M > 16"),
        (square(out_dtype="fp32", batch=2), H100, None),
        (square(out_dtype="fp32", m=1), H100, "single row"),
        (square(accumulate=True), H100, "accumulate"),
    ],
}


@pytest.mark.parametrize(
    ("provider", "problem", "device", "reason"),
    [
        pytest.param(provider, *decision, id=f"{provider.name} {decision[0]} {decision[1].arch}")
        for provider, decisions in DECISIONS.items()
        for decision in decisions
    ],
)
def test_an_opponent_takes_what_its_library_can_run(provider, problem, device, reason):
    answer = provider().unsupported(problem, device)
    assert answer is None if reason is None else reason in answer


@pytest.mark.parametrize(
    ("name", "fp8", "gbps"),
    [
        ("NVIDIA B200", 4500, 7700),
        ("NVIDIA GB200", 5000, 8000),
        ("NVIDIA GH200 480GB", 1978.9, 4000),
        ("NVIDIA GH200 144G HBM3e", 1978.9, 4900),
        ("NVIDIA GeForce RTX 5090", 838, 1792),
    ],
)
def test_cards_with_like_names_have_their_own_peaks(name, fp8, gbps):
    assert (published_peaks(name).fp8, published_peaks(name).gbps) == (fp8, gbps)


def test_torch_reports_hipblaslt_on_amd():
    assert "hipBLASLt" in TorchProvider().version(MI300X)
    assert "cuBLAS" in TorchProvider().version(H100)
    assert TorchProvider().configs(Problem(1, 1, 1), MI300X) == [{"library": "hipblaslt"}]


def test_fp8_is_fnuz_only_where_the_card_needs_it():
    assert [torch_dtype("fp8", device) for device in (H100, MI300X)] == [
        torch.float8_e4m3fn,
        torch.float8_e4m3fnuz,
    ]
    assert torch_dtype("fp8_e5m2", MI300X) == torch.float8_e5m2fnuz
    a = make_values(Problem(512, 8, 4096, "fp8"), Absent(**vars(MI300X)), 0).a
    assert a.data.dtype == torch.float8_e4m3fnuz
    assert a.dense().isfinite().all()


@pytest.mark.parametrize(
    "problem", [Problem(16, 4096, 4096), Problem(4096, 4096, 4096, "fp8_block")], ids=str
)
def test_triton_has_rules_of_its_own_for_amd(problem):
    amd, nvidia = (TritonProvider().configs(problem, device) for device in (MI300X, H100))
    assert amd[0].items() >= {"matrix_instr_nonkdim": 16, "num_stages": 2, "kpack": 2}.items()
    assert "waves_per_eu" in amd[0]
    assert not any(config["kernel"] == "persistent" or config.get("tma") for config in amd)
    assert not any("kpack" in config for config in nvidia)


def test_what_a_card_lacks_is_declined_by_name():
    assert "NVIDIA" in TileLangProvider().unavailable(MI300X)
    assert all("Hopper" in DeepGemmProvider().unavailable(device) for device in (MI300X, A100))
    assert "cuSPARSELt" in TorchProvider().unsupported(Problem(64, 64, 64, sparsity="2:4"), MI300X)
    assert TorchProvider().unsupported(Problem(64, 64, 64, "fp8"), MI300X) is None
    for provider in (TorchProvider, TritonProvider, TileLangProvider):
        assert "has no fp8" in provider().unsupported(Problem(64, 64, 64, "fp8"), A100)


def test_blackwell_gets_power_of_two_block_scales():
    scale = make_values(Problem(64, 8, 1024, "fp8_block"), Absent(**vars(B200)), 0).a.scale
    assert torch.frexp(scale).mantissa.unique().tolist() == [0.5]
