"""Functions of JAX, CuPy and NumPy arrays, and the `jax` provider."""

import functools
import gc
import weakref

import numpy as np
import pytest
import torch

import gemmbench
from devices import CPU
from gemmbench import InputError, Problem, Unsupported, bind, load_run
from gemmbench.plugins.libraries import framework_of
from gemmbench.testing import check_call
from helpers import ROOT, measure

EXAMPLES = ROOT / "examples/frameworks.py"
SMALL = Problem(5, 6, 7, "fp32")


@pytest.mark.parametrize(
    ("source", "framework"),
    [
        ("def f(a, b): return a @ b", "torch"),
        ("import numpy as np\ndef f(a, b): return a @ b", "numpy"),
        ("import numpy as np, torch\ndef f(a, b): return a @ b", "torch"),
        ("import numpy as np, torch\ndef f(a: np.ndarray, b): return a @ b", "numpy"),
        ("import numpy as np, torch\ndef f(a: 'np.ndarray', b): return a @ b", "numpy"),
        (
            "import torch\nfrom numpy import dot\ndef g(a, b): return dot(a, b)\nf = lambda a, b: g(a, b)",
            "numpy",
        ),
        ("from numpy import matmul as f", "numpy"),
        ("import numpy as np\ndef f(a, b, c): np.matmul(a.numpy(), b.numpy(), out=c.numpy())", "torch"),
        ("import numpy as np, torch\ndef f(a, b): return torch.as_tensor(np.dot(a, b))", "torch"),
        ("def f(a, b):\n import cupy, numpy\n return cupy.dot(a, b)", "cupy"),
        ("def f(a, b, c):\n import cupy\n cupy.launch(a.data_ptr())", "torch"),
        ("def f(a, b): return a @ b\nf.framework = 'jax'", "jax"),
    ],
)
def test_a_function_gets_the_arrays_that_its_code_is_for(source, framework):
    exec(source, names := {})
    assert framework_of(names["f"]) == framework


def test_numpy_works_in_the_tensors_own_memory_and_lets_it_go():
    seen = []

    def product(a: np.ndarray, b, out):
        seen.extend(array.ctypes.data for array in (a, b, out))
        np.matmul(a, b, out=out)

    a, b, out = torch.randn(5, 7), torch.randn(6, 7).T, torch.empty(5, 6)
    kernel = bind(product, SMALL, device=CPU)
    torch.testing.assert_close(kernel(a, b, out), a @ b)
    assert seen == [tensor.data_ptr() for tensor in (a, b, out)]
    storage = weakref.ref(a.untyped_storage())
    del a
    gc.collect()
    assert storage() is None
    with pytest.raises(Unsupported, match="NumPy cannot take bfloat16"):
        check_call(product, Problem(5, 6, 7), CPU)


@pytest.mark.filterwarnings("ignore:__array__")
def test_a_wrong_guess_at_the_framework_says_how_to_state_it():
    def product(a: torch.Tensor, b):
        return np.dot(a, b)

    with pytest.raises(InputError, match=r'set product\.framework = "numpy"'):
        check_call(product, SMALL, CPU)
    product.framework = "jacks"
    with pytest.raises(InputError, match="unknown framework 'jacks'"):
        check_call(product, SMALL, CPU)


def test_jax_functions_pass_every_check_and_wrong_ones_do_not(device):
    jax = pytest.importorskip("jax")
    from jax.experimental import pallas

    def kernel(a, b, out):
        out[...] = jax.numpy.dot(a[...], b[...], precision="highest")

    def with_pallas(a, b):
        shape = jax.ShapeDtypeStruct((a.shape[0], b.shape[1]), a.dtype)
        return pallas.pallas_call(kernel, shape, interpret=True)(a, b)

    def biased(a, b):
        return jax.numpy.dot(a, b.matrix, precision="highest") + b.bias

    biased.features = ["bias"]
    jitted = jax.jit(functools.partial(jax.numpy.matmul, precision="highest"))
    short = jax.jit(lambda a, b: a[:, 1:] @ b[1:])
    outcomes = measure(device, Problem(16, 32, 64, "fp32"), jitted, with_pallas, short, cache="flush")
    assert [outcome.status for outcome in outcomes] == ["ok", "ok", "wrong"], outcomes
    check_call(biased, Problem(1, 6, 7, "fp32", layout="tn", bias=True), device)
    with pytest.raises(InputError, match="cannot be written to"):
        check_call(lambda a, b, out: jax.numpy.dot(a, b), SMALL, device)


@pytest.mark.parametrize(
    "problem",
    [
        Problem(9, 1, 40, "bf16", layout="tt"),
        Problem(9, 5, 300, "fp16", "fp32", batch=2),
        Problem(8, 8, 64, "int8", layout="nn"),
    ],
    ids=str,
)
def test_the_jax_provider_is_right(device, problem):
    pytest.importorskip("jax")
    check_call("jax", problem, device)


def test_one_run_ranks_the_frameworks_and_records_their_versions(tmp_path):
    jax = pytest.importorskip("jax")
    providers = ["torch", "jax", *(f"{EXAMPLES}:with_{name}" for name in ("numpy", "jax", "cupy"))]
    rows = gemmbench.run(SMALL, providers, device="cpu", cache="hot", budget=1e-3, out=tmp_path)
    assert rows["status"].tolist() == ["ok"] * 4 + ["unavailable"], rows["reason"].tolist()
    libraries = load_run(tmp_path).manifest["providers"][3]["libraries"]
    assert (libraries["jax"], libraries["numpy"]) == (jax.__version__, np.__version__)


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["jax", "cupy"])
def test_beside_a_framework_that_cannot_be_captured_all_get_the_kernel_timer(gpu, framework):
    pytest.importorskip(framework)
    problem = Problem(2048, 2048, 2048, "fp16")
    ours, theirs = measure(gpu, problem, "torch", f"{EXAMPLES}:with_{framework}")
    assert [(o.status, o.timer) for o in (ours, theirs)] == [("ok", "kernel")] * 2, theirs
    assert "fallback" not in theirs.flags
