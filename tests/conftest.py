import functools
import gc
import importlib.util
import os
from dataclasses import replace

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side; read when numpy is imported
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX leaves the others no GPU memory

os.environ.pop("COLUMNS", None)  # or tables would be fitted to it

import pytest
from hypothesis import settings

pytest_plugins = ["browsing"]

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


@pytest.fixture
def hopper(gpu):
    if gpu.capability != 90:
        pytest.skip("the kernel needs Hopper")
    return gpu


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


@pytest.fixture
def quick_interpreter(monkeypatch):
    """Spare the interpreter work that changes no result, and that would take most of its time."""
    if os.environ.get("TRITON_INTERPRET") != "1" or not importlib.util.find_spec("triton"):
        return
    from triton.runtime import interpreter

    # It patches the whole language again at each call of a function; once in a launch is enough.
    patch_once, launch = functools.cache(interpreter._patch_lang), interpreter.GridExecutor.__call__

    def launch_afresh(*args, **kwargs):
        patch_once.cache_clear()
        launch(*args, **kwargs)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)
    # It works out whether each integer operation overflows, and looks at the answer only when debugging.
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
