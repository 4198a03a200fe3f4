"""Functions and CUDA files as providers, and the examples of both."""

import functools
import inspect
import os
import pickle
import select
import shutil
import types
from dataclasses import replace

import pytest
import torch

import gemmbench
from devices import CPU, H100
from gemmbench import InputError, Problem, Unsupported, bind, load_run
from gemmbench.core.errors import CompileError
from gemmbench.core.toolkit import find_tool
from gemmbench.plugins import nvcc
from gemmbench.plugins.loading import load
from gemmbench.plugins.specs import resolve, resolve_here
from gemmbench.runner import build_ahead
from gemmbench.testing import check_call
from gemmbench.workers.service import Service
from helpers import QUICK, ROOT, cli, kernel_of

TRITON, CUDA = f"{ROOT}/examples/triton_matmul.py:matmul", ROOT / "examples/wmma_gemm.cu"
SMALL = Problem(5, 6, 7, "fp32")
NVML = """def nvmlInit(): pass
def nvmlDeviceGetHandleByIndex(index): pass
def nvmlDeviceGetCudaComputeCapability(handle): return 9, 0"""


class Module(torch.nn.Module):
    def forward(self, a, b, c):
        torch.mm(a, b, out=c)


@pytest.mark.parametrize(
    ("function", "returns"),
    [
        (lambda a, b: a @ b, True),
        (lambda a, b, activation="": a @ b, True),
        (torch.mm, True),
        (functools.partial(lambda scale, a, b: scale * a @ b, 1), True),
        (lambda a, b, c: torch.mm(a, b, out=c), False),
        (lambda a, b, out=None: torch.mm(a, b, out=out), False),
        (lambda a, b, *, out: torch.mm(a, b, out=out), False),
        (Module(), False),
    ],
)
def test_a_function_returns_the_product_or_writes_it(function, returns):
    assert check_call(function, SMALL, CPU) < 1e-6
    assert load(resolve_here(function))[0].returns_output == returns


def test_a_function_is_told_what_is_wrong_with_it():
    with pytest.raises(InputError, match=r"must take \(a, b\) or \(a, b, out\), not \(x\)"):
        bind(lambda x: x, SMALL, device=CPU)
    with pytest.raises(InputError, match="returned None"):
        check_call(lambda a, b: None, SMALL, CPU)
    with pytest.raises(AssertionError, match=r"tensor \[5, 6\], not a torch.float64 tensor \[6, 5\]"):
        check_call(lambda a, b: (a @ b).T.double(), SMALL, CPU)


def test_a_function_lists_other_dtypes():
    def scaled(a, b):
        return (a.dense() @ b.dense()).bfloat16()

    problem = Problem(8, 8, 128, "fp8_row")
    with pytest.raises(Unsupported, match=r"scaled\.dtypes"):
        bind(scaled, problem, device=CPU)
    scaled.dtypes = ["fp8_row"]
    check_call(scaled, problem, CPU)
    with pytest.raises(Unsupported, match="does not take batch"):
        bind(scaled, replace(problem, batch=2), device=CPU)
    scaled.dtypes = "fp9"
    with pytest.raises(InputError, match="unknown dtype 'fp9'"):
        bind(scaled, problem, device=CPU)


def test_functions_run_from_a_file_and_from_python(tmp_path):
    hashes = []
    for number, body in enumerate(["a @ b", "torch.mm(a, b)"]):
        (tmp_path / "helper.py").write_text(f"import torch\ndef product(a, b): return {body}")
        (tmp_path / "kern.py").write_text("from helper import product as matmul")
        providers = [f"{tmp_path}/kern.py:matmul", lambda a, b: -a @ b]
        rows = gemmbench.run(
            SMALL, providers, device="cpu", cache="hot", budget=1e-3, out=tmp_path / str(number)
        )
        assert rows[["provider", "status"]].values.tolist() == [["matmul", "ok"], ["lambda", "wrong"]]
        hashes.append(load_run(rows.attrs["path"]).manifest["providers"][0]["source_sha256"])
    assert len(set(filter(None, hashes))) == 2
    assert not (tmp_path / "0/plots").exists()


def test_compiled_functions_reach_a_worker_with_their_options():
    jit = pytest.importorskip("triton.runtime.jit")

    def kernel(pointer, size):
        pass

    kernel = jit.JITFunction(kernel, do_not_specialize=["size"])
    compiled = torch.compile(lambda a, b: a @ b, backend="eager", fullgraph=True, dynamic=False)
    (plugin,) = resolve([lambda: (kernel, compiled)])
    sent_kernel, sent_compiled = pickle.loads(plugin.pickled)()
    assert (sent_kernel.src, sent_kernel.do_not_specialize) == (kernel.src, ["size"])
    context = inspect.getclosurevars(sent_compiled).nonlocals["self"]
    assert (sent_compiled is compiled, context.fullgraph, context._dynamic) == (False, True, False)
    generator = (number for number in ())
    with pytest.raises(InputError, match="put it in a file"):
        resolve([lambda a, b: generator])


@pytest.mark.parametrize("layout", ["nt", "tn"])
def test_the_triton_example_is_right(triton_device, layout):
    check_call(TRITON, Problem(130, 20, 45, "fp16", layout=layout), triton_device)


@pytest.mark.skipif(not find_tool("nvcc"), reason="needs nvcc")
def test_a_cuda_file_is_built_once_called_and_built_again_when_a_header_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (header := tmp_path / "my headers/tile.h").parent.mkdir()
    header.write_text("")
    (source := tmp_path / "my gemm.cu").write_text(
        f'// nvcc: -I"my headers"\n#include <tile.h>\n{CUDA.read_text()}'
    )
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: types.SimpleNamespace(cuda_stream=0))
    tensor, real_nvcc = torch.zeros(1), nvcc._nvcc
    exec(NVML, vars(nvml := types.ModuleType("pynvml")))
    monkeypatch.setattr(build_ahead, "pynvml", nvml)
    build_ahead.main(source)
    monkeypatch.setattr(nvcc, "_nvcc", None)  # from here on, the library must come from the cache

    def call(problem):
        kernel_of(source, problem, H100).setup().provider.run(tensor, tensor, tensor)

    with pytest.raises(Unsupported, match="only bf16 in layout nt"):
        call(Problem(8, 8, 8, layout="nn"))
    with pytest.raises(Unsupported, match="multiple of 8"):
        call(Problem(8, 8, 7))
    with pytest.raises(InputError, match=r"a CUDA call in my gemm\.cu failed"):
        call(Problem(8, 2**23, 8))  # too many blocks, so it never starts even on a GPU

    monkeypatch.setattr(nvcc, "_nvcc", real_nvcc)
    header.write_text("\n#error the tile is too large")
    with pytest.raises(CompileError, match=r"tile\.h:2:.*the tile is too large"):
        nvcc.build(find_tool("nvcc"), source, 90)

    service = Service(lambda *_: None)
    service._device = replace(H100, index=1)
    info = service.probe(*resolve([source]))
    assert (info.name, info.status, "2 | #error the tile" in info.compiler_output) == (
        "my gemm",
        "error",
        True,
    )


@pytest.fixture
def nvcc_that_does(tmp_path, monkeypatch):
    """Puts a shell script first on the PATH, and returns a source for it."""

    def install(commands):
        (tmp_path / "nvcc").write_text(f'#!/bin/bash\n[ "$1" = --version ] && exit\n{commands}')
        (tmp_path / "nvcc").chmod(0o755)
        (tmp_path / "gemm.cu").touch()
        return tmp_path / "gemm.cu"

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return install


def test_a_file_that_is_saved_during_its_build_is_not_taken_for_built(nvcc_that_does):
    source = nvcc_that_does('sleep 0.05; echo "gemm.o : gemm.cu" > "${@: -1}"; echo edit >> gemm.cu')
    with pytest.raises(InputError, match=r"gemm\.cu was saved while"):
        nvcc.build(find_tool("nvcc"), source, 90)


def test_a_build_ahead_ends_with_the_run(nvcc_that_does, tmp_path, monkeypatch):
    source = nvcc_that_does("exec > pipe; echo -n started; sleep 100")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "pynvml.py").write_text(NVML)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    pipe = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with build_ahead.building_ahead([str(source)], "auto"):
        assert select.select([pipe], [], [], 60)[0]
        assert os.read(pipe, 99) == b"started"
    assert select.select([pipe], [], [], 60)[0]
    assert os.read(pipe, 99) == b""  # no writer is left
    os.close(pipe)


def test_a_cuda_file_is_unavailable_on_a_cpu_and_travels_with_its_headers(tmp_path):
    done = cli("run", "--shape=8x8x8", "--providers", CUDA, "--device=cpu", "--out", tmp_path / "run", *QUICK)
    assert (done.returncode, "needs an NVIDIA GPU" in done.stdout) == (3, True)
    (tmp_path / "gemm.cu").write_text('#include "tile.h"')
    shutil.copy(CUDA, tmp_path / "tile.h")
    assert [name for name, _ in resolve([tmp_path / "gemm.cu"])[0].bundled().files] == ["gemm.cu", "tile.h"]


@pytest.mark.gpu
@pytest.mark.parametrize("example", [TRITON, CUDA], ids=["triton", "cuda"])
def test_an_example_is_timed_beside_torch_and_passes_the_sanitizer(example, tmp_path):
    problems = [Problem(107, 233, 312), Problem(256, 256, 512)]
    rows = gemmbench.run(problems, ["torch", example], out=tmp_path, plots=False)
    assert rows[["status", "timer"]].values.tolist() == [["ok", "graph"]] * 4
    if not find_tool("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    sanitized = gemmbench.check(example, problems, sanitizer="memcheck").attrs["sanitizer"]
    assert sanitized.clean, sanitized.output
