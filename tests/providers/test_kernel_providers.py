"""What the Triton and TileLang providers share."""

import subprocess
import sys
import types

import pytest

from devices import H100, MI300X
from gemmbench import InputError, Problem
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
    ("provider", "kernel", "keys"),
    [
        (TritonProvider(), "tiled", "num_warps num_stages split_k group_m"),
        (TritonProvider(), "decode", "num_warps num_stages split_k swap tma"),
        (TritonProvider(), "persistent", "num_warps num_stages ctas_per_sm group_m"),
        (TritonProvider(), "specialized", "num_stages group_m tail_pieces out_stages"),
        (TileLangProvider(), "tiled", "threads num_stages specialize group_m"),
        (TileLangProvider(), "decode", "threads num_stages specialize split_k"),
        (TileLangProvider(), "sparse", "threads num_stages specialize group_m operands"),
        (TileLangProvider(), "persistent", "threads num_stages group_m multicast out_stages split_k"),
    ],
)
def test_a_config_has_its_kernels_keys_in_the_order_of_stored_runs(provider, kernel, keys):
    config = provider.pin(Problem(256, 256, 256), H100, {"kernel": kernel})
    assert " ".join(config) == f"kernel block_m block_n block_k {keys}"
    assert provider.parse(config).as_config(H100) == config


def test_amds_options_come_last():
    config = TritonProvider().configs(Problem(256, 256, 256), MI300X)[0]
    assert list(config)[-4:] == ["group_m", "matrix_instr_nonkdim", "kpack", "waves_per_eu"]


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
