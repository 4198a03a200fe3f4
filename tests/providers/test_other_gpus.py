"""Decisions for cards that the tests cannot run on, against described devices."""

import sys
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location
from types import SimpleNamespace

import pytest
import torch
from torch.utils import cpp_extension

from devices import A100, B200, H100, MI300X, RTX4090, Absent
from gemmbench import Groups, Problem, Unsupported, torch_dtype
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
        (grouped(), A100, "no grouped GEMM for sm_80"),
        (grouped(), H100, "cuBLAS 13.4"),
        (grouped(), B200, "cuBLAS 13.3"),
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
        (grouped(), RTX5090, "loops over mm"),
        (grouped(), RTX4090, "loops over mm"),
        (grouped(), MI300X, "CK kernel"),
        (grouped("fp32"), H100, "loops over mm"),
        (grouped(out_dtype="fp32"), H100, "operands' type"),
        (grouped("fp8_block"), H100, "no grouped call"),
        (grouped("fp8_row"), MI300X, None),
        (grouped("fp8_row"), RTX4090, "only for sm_90 and gfx942"),
        (grouped("fp8_row"), B200, "only for sm_90 and gfx942"),
        (grouped("fp8_row", out_dtype="fp16"), H100, "bf16 output"),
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


@pytest.mark.parametrize(
    ("has_backend", "cuda", "device", "runs"),
    [
        (True, "13.3", H100, True),
        (True, "13.0", H100, False),
        (False, "13.3", H100, False),
        (True, "13.3", RTX4090, False),
    ],
)
def test_torch_takes_fp16_groups_only_where_it_has_a_kernel(monkeypatch, has_backend, cuda, device, runs):
    switches = {"prefer_cublaslt_grouped_gemm": False} if has_backend else {}
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(**switches))
    monkeypatch.setattr(torch.version, "cuda", cuda)
    reason = TorchProvider().unsupported(grouped("fp16"), device)
    if runs:
        assert (reason, TorchProvider().configs(grouped("fp16"), device)) == (None, [{"library": "cublaslt"}])
    else:
        assert "loops over mm" in reason


def test_a_rocm_build_without_grouped_fp8_declines(monkeypatch):
    def refuse(*_, **__):
        raise NotImplementedError("grouped gemm is not supported without USE_MSLK on ROCM")

    monkeypatch.setattr(torch, "_scaled_grouped_mm", refuse)
    problem, device, provider = grouped("fp8_row"), Absent(**vars(MI300X)), TorchProvider()
    provider.setup(problem, device, provider.configs(problem, device)[0])
    values = make_values(problem, device, 0)
    with pytest.raises(Unsupported, match="USE_MSLK"):
        provider.run(*provider.pack(values.a, values.b), torch.empty(0))


@pytest.fixture
def deep_gemm(tmp_path, monkeypatch):
    """The folder of a package that stands in for DeepGEMM."""
    module = module_from_spec(spec_from_file_location("deep_gemm", tmp_path / "__init__.py"))
    module.bf16_gemm_nt = lambda a, b, out: torch.mm(a, b.T, out=out)
    module.m_grouped_bf16_gemm_nt_contiguous = lambda *_: None
    module.get_mk_alignment_for_contiguous_layout = lambda: 128
    module._C = None
    monkeypatch.setitem(sys.modules, "deep_gemm", module)
    return tmp_path


def test_deepgemm_runs_on_sm_120_only_in_builds_with_kernels_for_it(deep_gemm, monkeypatch):
    def add(name):
        (deep_gemm / name).parent.mkdir(parents=True)
        (deep_gemm / name).touch()

    add("bin/nvcc")
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", str(deep_gemm))
    device = Absent(**vars(RTX5090))
    assert "no kernels for sm_120" in DeepGemmProvider().unavailable(device)
    add("include/deep_gemm/impls/sm120_bf16_gemm.cuh")
    assert DeepGemmProvider().unavailable(device) is None


OWN_KERNEL = "void deep_gemm::sm90_bf16_gemm_impl<(cute::UMMA::Major)0, cutlass::bfloat16_t>(int*)"


@pytest.mark.parametrize(
    ("problem", "device", "kernels", "words"),
    [
        (square(), H100, [OWN_KERNEL, "epilogue"], None),
        (square(), H100, [], None),
        (square(), H100, ["nvjet_sm90_tst_64x8_64x16_4x1_v_bz_TNT", "epilogue"], "cuBLASLt"),
        (square(), RTX5090, ["void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm>()"], "cuBLASLt"),
        (grouped(), H100, [OWN_KERNEL], None),
        (grouped(), B200, [OWN_KERNEL], "default group alignment"),
        (square(), B200, [OWN_KERNEL], None),
    ],
)
def test_a_deepgemm_row_says_when_it_is_not_deepgemms_best(deep_gemm, problem, device, kernels, words):
    provider = DeepGemmProvider()
    provider.setup(problem, device, {"compiled_dims": "nk"})
    remark = provider.remark(kernels)
    assert remark is None if words is None else words in remark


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
