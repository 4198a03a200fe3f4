"""The vendor libraries get their best call. What they take on each card is in test_other_gpus.py."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import pytest
import torch
from torch.utils import cpp_extension

from devices import A100, CPU, H100, MI300X
from fake_cublaslt import Heuristic
from gemmbench import Groups, InputError, Problem, Unsupported
from gemmbench.core.provider import format_config, parse_config
from gemmbench.testing import check_call
from gemmbench.verify.values import make_values
from gemmbench_providers.vendors.cublaslt import CublasLtProvider, provider as cublaslt
from gemmbench_providers.vendors.cublaslt.algorithm import Algorithm, Search
from gemmbench_providers.vendors.deepgemm import DeepGemmProvider
from gemmbench_providers.vendors.flashinfer import FlashInferProvider
from gemmbench_providers.vendors.humming import HummingProvider
from gemmbench_providers.vendors.inductor import InductorProvider
from gemmbench_providers.vendors.torch import TorchProvider

MIB = 2**20
DECODE = Problem(16, 4096, 4096)
LIBRARIES = [
    (CublasLtProvider, "nvmath", "nvmath-python"),
    (DeepGemmProvider, "deep_gemm", "sgl-deep-gemm"),
    (FlashInferProvider, "flashinfer", "flashinfer-python"),
    (HummingProvider, "humming", "humming-kernels"),
]


def install(monkeypatch, name, **contents):
    """Put a module with only `contents` in the library's place."""
    for loaded in [
        key
        for key in sys.modules
        if key.startswith((f"{name}.", "gemmbench_providers.vendors.cublaslt.matmul"))
    ]:
        monkeypatch.delitem(sys.modules, loaded)
    module = ModuleType(name)
    vars(module).update(contents, __spec__=ModuleSpec(name, None))
    monkeypatch.setitem(sys.modules, name, module)


@pytest.mark.parametrize(("provider", "module", "package"), LIBRARIES)
def test_an_absent_backend_is_unavailable_with_the_fix(monkeypatch, provider, module, package):
    assert all("NVIDIA" in provider().unavailable(device) for device in (CPU, MI300X))
    monkeypatch.setitem(sys.modules, module, None)
    assert package in provider().unavailable(H100)


def test_the_humming_that_vllm_pins_is_too_old_and_no_failure(monkeypatch):
    install(monkeypatch, "humming", __version__="0.1.10")
    assert "0.1.10 is too old" in HummingProvider().unavailable(H100)


@pytest.mark.parametrize(("provider", "module", "package"), LIBRARIES)
def test_a_broken_backend_raises_with_the_fix(monkeypatch, tmp_path, provider, module, package):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").touch()
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", str(tmp_path))
    install(monkeypatch, module)
    with pytest.raises(RuntimeError, match=package):
        provider().unavailable(H100)


@pytest.mark.parametrize(("provider", "module"), [library[:2] for library in LIBRARIES[1:3]])
def test_a_backend_without_its_compiler_is_unavailable(monkeypatch, provider, module):
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", None)
    install(monkeypatch, module)
    assert "nvcc" in provider().unavailable(H100)


def test_the_best_of_every_workspace_limit_contends_and_no_neighbour_is_checked():
    library = Heuristic()
    contenders = Search(DECODE, library)[: CublasLtProvider.contenders]
    assert [(config["algo"], config["tile"]) for config in contenders[:6]] == [
        *((mib, "64x8") for mib in (32, 1, 0, 64, 8)),
        (32, "64x16"),
    ]
    assert library.checks == 0


def test_reducing_in_fp32_contends_only_on_misaligned_problems():
    def reductions(problem):
        return {config["reduction"] for config in Search(problem, Heuristic())[: CublasLtProvider.contenders]}

    assert reductions(Problem(1000, 999, 1001)) - reductions(DECODE) == {"compute_type"}
    assert Search(Problem(1000, 999, 1001), Heuristic())[0]["reduction"] == "compute_type"


def test_tuning_goes_on_to_distinct_neighbours_that_the_library_accepts():
    search = Search(Problem(16, 4096, 1024), Heuristic())
    neighbours = list(search)[len(search.offered) :]
    assert len({format_config(config) for config in search}) == len(search)
    assert {config["split_k"] for config in neighbours} == {1, 2, 4, 6, 8}
    assert all((config["split_k"] == 1) == (config["reduction"] == "none") for config in neighbours)
    tiles = [config["tile"] for config in neighbours]
    assert tiles.index("128x8") < tiles.index("512x512")


def test_a_config_read_back_from_its_row_is_the_same_algorithm():
    search = Search(DECODE, Heuristic())
    assert all(search.pinned(parse_config(format_config(config)))._asdict() == config for config in search)


def test_a_pin_prefers_an_offered_algorithm_to_a_changed_one():
    search = Search(DECODE, Heuristic())
    assert search.pinned({}) == search.offered[0]
    assert search.pinned({"split_k": 1}) == Algorithm(0, "64x8")
    assert search.pinned({"split_k": 4}) == Algorithm(32, "64x8", split_k=4, reduction="compute_type")


def test_cublaslt_has_configs_and_checks_pins_for_a_card_that_is_not_here():
    assert CublasLtProvider().configs(DECODE, A100)
    with pytest.raises(InputError, match="did you mean 'tile'"):
        CublasLtProvider().pin(DECODE, A100, {"tiles": "64x8"})


def test_cublaslt_pads_block_scales_and_rows_as_the_library_reads_them(monkeypatch):
    problem, provider = Problem(3, 256, 384, "fp8_block"), CublasLtProvider()
    matmul = SimpleNamespace(algo=lambda _: torch.zeros(8).numpy())
    monkeypatch.setattr(cublaslt, "_search", lambda *_: (matmul, Search(problem, Heuristic())))
    provider.setup(problem, H100, {})
    values = make_values(problem, CPU, 0)
    (a, a_scale), (b, b_scale, _) = provider.pack(values.a, values.b)
    assert provider.returns_output
    assert [part.shape for part in (a, a_scale, b_scale)] == [(4, 384), (3, 4), (2, 4)]
    assert all(part.is_contiguous() for part in (a, a_scale, b_scale))
    assert b is values.b.data
    assert torch.equal(a[:3].float(), values.a.data.float())
    assert torch.equal(a_scale.T[:3], values.a.scale)
    assert torch.equal(b_scale.T[:3], values.b.scale)


def test_deepgemms_dependent_launch_reaches_only_its_own_calls(monkeypatch):
    switch, seen = [False], []

    def gemm(a, b, out, compiled_dims):
        seen.append(switch[-1])
        if out is None:
            raise RuntimeError("no output")

    library = SimpleNamespace(set_pdl=switch.append, get_pdl=lambda: switch[-1])
    install(monkeypatch, "deep_gemm", bf16_gemm_nt=gemm, _C=library)
    off, on = DeepGemmProvider().configs(DECODE, H100)[: DeepGemmProvider.contenders]
    old_pin = DeepGemmProvider().pin(DECODE, H100, {"compiled_dims": "mnk"})
    for config in (on, off, old_pin, {"compiled_dims": "nk"}, on):
        provider = DeepGemmProvider()
        provider.setup(DECODE, H100, config)
        provider.run((None, []), None, torch.empty(0))
    with pytest.raises(RuntimeError, match="no output"):
        provider.run((None, []), None, None)
    assert (seen, switch[-1]) == ([True, False, False, False, True, True], False)


def test_torch_multiplies_no_padding_and_puts_each_group_back():
    groups = Groups((3, 0, 130))
    problem, provider = Problem(133, 16, 32, groups=groups), TorchProvider()
    provider.setup(problem, CPU, {"library": "cutlass"})
    values = make_values(problem, CPU, 0)
    (rows, _, ends), _ = provider.pack(values.a, values.b)
    assert ends.tolist() == [3, 3, 133]
    assert rows.shape == (133, 32)
    padded, real = provider.unpack(rows[:, :16]), values.a.row_group >= 0
    assert padded.shape == (problem.stored_rows, 16)
    assert torch.equal(padded[real], values.a.matrix[real, :16])


@pytest.mark.parametrize(
    ("message", "raised"),
    [("CUBLAS_STATUS_NOT_SUPPORTED", Unsupported), ("CUBLAS_STATUS_EXECUTION_FAILED", RuntimeError)],
)
def test_torch_declines_only_what_its_library_refuses(monkeypatch, message, raised):
    def int_mm(a, b, out):
        raise RuntimeError(f"CUDA error: {message} when calling cublasLtMatmul")

    monkeypatch.setattr(torch, "_int_mm", int_mm)
    with pytest.raises(raised, match=message):
        check_call(TorchProvider, Problem(20, 16, 16, "int8"), "cpu")


@pytest.mark.parametrize(
    "problem",
    [Problem(8, 16, 32, batch=2), Problem(8, 16, 32, "int8", "int8"), Problem(8, 16, 32, "int8", "fp16")],
    ids=str,
)
def test_inductor_is_given_the_right_function(monkeypatch, problem):
    """Inductor's own C++ takes half a minute to build, so here its input runs eagerly."""
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    assert check_call(InductorProvider, problem, "cpu") < 2**-8


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("provider", "problem", "pins"),
    [
        (CublasLtProvider, Problem(3, 256, 384, "fp8_block"), None),
        (CublasLtProvider, Problem(1, 256, 512, "int8"), None),
        (TorchProvider, Problem(133, 128, 128, "fp8_row", groups=Groups((3, 0, 130))), None),
        (DeepGemmProvider, Problem(16, 256, 512), {"pdl": True}),
    ],
    ids=str,
)
def test_calls_that_the_conformance_suite_does_not_make(gpu, provider, problem, pins):
    if reason := provider().unavailable(gpu) or provider().unsupported(problem, gpu):
        pytest.skip(reason)
    assert check_call(provider, problem, gpu, pins) < 2**-8


@pytest.mark.gpu
def test_cublaslt_rebuilds_an_algorithm_from_its_config_alone(gpu):
    if reason := CublasLtProvider().unavailable(gpu):
        pytest.skip(reason)
    from gemmbench_providers.vendors.cublaslt.matmul import Matmul

    problem = Problem(16, 512, 4096)
    search, unsearched = CublasLtProvider().configs(problem, gpu), Matmul(problem, gpu)
    assert all(unsearched.accepts(algorithm) for algorithm in search.offered)
    neighbour = search[len(search.offered)]
    assert check_call(CublasLtProvider, problem, gpu, neighbour) < 2**-8


def test_flashinfers_small_bf16_kernel_is_declined_in_the_releases_where_it_can_hang(monkeypatch):
    library = SimpleNamespace(__version__="0.6.13", __spec__=ModuleSpec("flashinfer", None))
    monkeypatch.setitem(sys.modules, "flashinfer", library)
    assert "can hang" in FlashInferProvider().unsupported(Problem(16, 4096, 4096), H100)
    assert FlashInferProvider().unsupported(Problem(16, 4096, 4096, "fp8_block"), H100) is None
    library.__version__ = "0.6.14"
    assert FlashInferProvider().unsupported(Problem(16, 4096, 4096), H100) is None
