"""Decisions for cards that the tests cannot run on, against described devices."""

import pytest
import torch

from cross_compile import Absent
from devices import A100, B200, H100, MI300X
from gemmbench import Problem, torch_dtype
from gemmbench.measure.values import make_values
from gemmbench_deepgemm import DeepGemmProvider
from gemmbench_tilelang import TileLangProvider
from gemmbench_torch import TorchProvider
from gemmbench_triton import TritonProvider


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
