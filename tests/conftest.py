import functools
import gc
import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side; read when numpy is imported

os.environ.pop("COLUMNS", None)  # or tables would be fitted to it

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@functools.cache
def has_gpu():
    import torch

    return torch.cuda.is_available()


def pytest_collectstart():
    """Not as this file loads, or xdist's controller would import torch before it starts any worker."""
    gc.disable()
    import torch

    torch.set_num_threads(1)
    if not has_gpu():
        os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("slow"))
    gc.freeze()  # the imports' objects need never be searched for garbage
    gc.enable()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    from gemmbench.measure.hardware import open_device

    return open_device(request.param)


@pytest.fixture
def gpu():
    from gemmbench.measure.hardware import open_device

    return open_device("cuda")


@pytest.fixture(params=["interpreter", pytest.param("cuda", marks=pytest.mark.gpu)])
def triton_device(request):
    from gemmbench.measure.hardware import open_device

    pytest.importorskip("triton")
    if request.param == "interpreter" and has_gpu():
        pytest.skip("the interpreter is used only where there is no GPU")
    return open_device("cuda" if has_gpu() else "cpu")


@pytest.fixture(autouse=True)
def no_stored_winners(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GEMMBENCH_TUNING", str(tmp_path_factory.mktemp("tuning") / "tuning.jsonl"))
