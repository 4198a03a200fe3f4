import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side; read when numpy is imported

import pytest
import torch
from hypothesis import settings

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported
torch.set_num_threads(1)

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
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
    if request.param == "interpreter" and HAS_GPU:
        pytest.skip("the interpreter is used only where there is no GPU")
    return open_device("cuda" if HAS_GPU else "cpu")


@pytest.fixture(autouse=True)
def no_stored_winners(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GEMMBENCH_TUNING", str(tmp_path_factory.mktemp("tuning") / "tuning.jsonl"))
