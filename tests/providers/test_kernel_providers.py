"""What the Triton and TileLang providers share."""

import subprocess
import sys
import types

import pytest

from devices import H100, MI300X
from gemmbench import InputError, Problem
from gemmbench.core.provider import format_config, parse_config
from gemmbench_providers.tilelang import TileLangProvider
from gemmbench_providers.triton import TritonProvider

each_provider = pytest.mark.parametrize(
    "provider", [TritonProvider(), TileLangProvider()], ids=lambda p: p.name
)


def install(monkeypatch, name, version, find_nvcc=lambda: (13, 0)):
    """Stand in for a library."""
    monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(__version__=version))
    nvcc = types.SimpleNamespace(get_cuda_version=find_nvcc)
    monkeypatch.setitem(sys.modules, "tilelang.contrib.nvcc", nvcc)


def test_configs_are_chosen_without_either_library():
    script = """
import sys
sys.modules["triton"] = sys.modules["tilelang"] = None
from gemmbench import Device, Problem
from gemmbench_providers.tilelang import TileLangProvider
from gemmbench_providers.triton import TritonProvider
hopper = Device("", "nvidia", "sm_90", 132, 232448)
for provider in TritonProvider(), TileLangProvider():
    print(provider.configs(Problem(4096, 4096, 4096), hopper)[0]["kernel"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["specialized", "persistent"], done.stderr


@pytest.mark.parametrize(
    ("provider", "device"), [(TritonProvider(), H100), (TritonProvider(), MI300X), (TileLangProvider(), H100)]
)
@pytest.mark.parametrize("problem", [Problem(8, 512, 512), Problem(2048, 2048, 256, "bf16_int4")], ids=str)
def test_every_config_comes_back_from_a_results_table_as_a_pin(provider, device, problem):
    for config in provider.configs(problem, device):
        assert provider.pin(problem, device, parse_config(format_config(config))) == config


@each_provider
def test_a_config_may_lack_keys_or_have_another_kernels(provider):
    tile = {"kernel": "tiled", "block_m": 64, "block_n": 64, "block_k": 64}
    assert provider.parse(tile | {"out_stages": 1}) == provider.parse(tile | {"num_stages": 3})
    with pytest.raises(TypeError, match="stages"):
        provider.parse(tile | {"stages": 3})
    with pytest.raises(InputError, match="unknown kernel 'tile'; choose from: tiled, decode, "):
        provider.parse(tile | {"kernel": "tile"})


@each_provider
def test_a_missing_or_old_library_is_unavailable(provider, monkeypatch):
    install(monkeypatch, provider.name, "3.10.0+git1a2b")
    assert provider.unavailable(H100) is None
    install(monkeypatch, provider.name, "0.1.9")
    assert f"0.1.9 is too old; pip install '{provider.name}>=" in provider.unavailable(H100)
    monkeypatch.setitem(sys.modules, provider.name, None)
    assert f"not installed; pip install '{provider.name}>=" in provider.unavailable(H100)


def test_tilelang_without_nvcc_is_unavailable(monkeypatch, tmp_path):
    install(monkeypatch, "tilelang", "0.1.16", lambda: subprocess.run(tmp_path / "nvcc"))
    assert "nvcc on the PATH" in TileLangProvider().unavailable(H100)


@each_provider
def test_a_library_that_fails_to_import_is_not_called_absent(provider, monkeypatch, tmp_path):
    (tmp_path / f"{provider.name}.py").write_text("import its_missing_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, provider.name, raising=False)
    with pytest.raises(ModuleNotFoundError, match="its_missing_dependency"):
        provider.unavailable(H100)


@each_provider
def test_a_fault_in_a_kernels_module_is_raised(provider, monkeypatch):
    install(monkeypatch, provider.name, "9.0")
    monkeypatch.setitem(sys.modules, f"gemmbench_providers.{provider.name}.launch", None)
    monkeypatch.setitem(sys.modules, f"gemmbench_providers.{provider.name}.kernels.tiled.launch", None)
    problem = Problem(128, 128, 128)
    assert provider.unavailable(H100) is None
    with pytest.raises(ImportError, match=r"tiled\.launch"):
        provider.setup(problem, H100, provider.pin(problem, H100, {"kernel": "tiled"}))
