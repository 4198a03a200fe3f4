"""Providers share a process, yet one cannot affect another's row, nor hide a fault of its own."""

import contextlib
import os
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import faulty
import gemmbench
from devices import CPU
from gemmbench import Problem, Provider
from helpers import measure

PROBLEM = Problem(16, 64, 128, "fp32")
HEAD = """import importlib.util, os, sys, torch
from gemmbench import Provider
HERE = os.path.dirname(__file__)
"""
RIGHT = "import torch\ndef gemm(a, b, out): torch.mm(a, b, out=out)\n"
ZEROS = "def gemm(a, b, out): out.zero_()\n"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text))


def provider(path, run="torch.mm(a, b, out=out)", top=""):
    write(path, f"{HEAD}{top}\nclass Mine(Provider):\n    def run(self, a, b, out): {run}\n")
    return f"{path}:Mine"


def run(*providers, problems=PROBLEM):
    return gemmbench.run(
        problems, providers, device="cpu", cache="flush", budget=1e-3, plots=False, out="run"
    )


BY_PATH = """
spec = importlib.util.spec_from_file_location("kernel", HERE + "/some/where.py")
sys.modules["kernel"] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
"""


@pytest.mark.parametrize(
    ("helper", "top", "call"),
    [
        ("kernel.py", "import kernel", "kernel.gemm(a, b, out)"),
        ("kernel.py", "", "import kernel; kernel.gemm(a, b, out)"),
        ("kernel.py", "", "importlib.import_module('ker' + 'nel').gemm(a, b, out)"),
        ("kernel.py", "sys.path.insert(0, HERE); from kernel import gemm", "gemm(a, b, out)"),
        ("ops/__init__.py", "", "from ops import gemm; gemm(a, b, out)"),
        ("ops/fast.py", "", "from ops.fast import gemm; gemm(a, b, out)"),
        ("../src/kernel.py", "sys.path.append(HERE + '/../src')", "import kernel; kernel.gemm(a, b, out)"),
        ("some/where.py", BY_PATH, "import kernel; kernel.gemm(a, b, out)"),
        # Named like a library that is installed, and already imported.
        ("psutil.py", "import psutil", "psutil.gemm(a, b, out)"),
        ("src/psutil.py", "sys.path.insert(0, HERE + '/src'); import psutil", "psutil.gemm(a, b, out)"),
    ],
)
def test_two_versions_each_run_their_own_helper(helper, top, call):
    for version, kernel in (("old", RIGHT), ("new", ZEROS)):
        write(f"{version}/bench/{helper}", kernel)
    old, new = (provider(f"{version}/bench/mine.py", call, top) for version in ("old", "new"))
    rows = run(old, new, old, problems=[PROBLEM, Problem(8, 8, 8)])
    assert rows["status"].tolist() == ["ok", "wrong", "ok"] * 2, rows["reason"].tolist()


def test_a_helper_is_imported_once_and_is_not_lent_to_others():
    write("a/kernel.py", f"open('imports', 'a').write('x')\n{RIGHT}")
    call = "import kernel; kernel.gemm(a, b, out)"
    rows = run(provider("a/mine.py", call), provider("b/mine.py", call))
    assert (rows["status"].tolist(), Path("imports").read_text()) == (["ok", "error"], "x")


def test_a_torch_operator_defined_twice_gives_no_false_verdict():
    operator = "@torch.library.custom_op('mine::gemm', mutates_args=['out'])\n"
    operator += "def gemm(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None: "
    call = "torch.ops.mine.gemm(a, b, out)"
    rows = run(
        provider("old.py", call, operator + "out.zero_()"),
        provider("new.py", call, operator + "torch.mm(a, b, out=out)"),
    )
    assert rows["status"].tolist() == ["error", "ok"]
    assert "mine::gemm" in rows["reason"][0]


def test_what_a_file_sets_as_it_loads_is_its_own():
    look = "print(torch.get_default_dtype(), torch.get_num_threads(), os.environ.get('MY_TILE')); "
    lossy = provider("lossy.py", look + "torch.mm(a.bfloat16().float(), b.bfloat16().float(), out=out)")
    top = "torch.set_default_dtype(torch.bfloat16); torch.set_num_threads(3); os.environ['MY_TILE'] = '8'"
    rows = run(lossy, provider("other.py", look + "torch.mm(a, b, out=out)", top))
    assert rows["status"].tolist() == ["wrong", "ok"]
    lines = Path("run/worker.log").read_text().splitlines()
    assert lines[0] == f"torch.float32 {os.environ['OMP_NUM_THREADS']} None"
    assert set(lines[1:]) == {"torch.bfloat16 3 8"}


@pytest.mark.parametrize(
    ("change", "look"),
    [
        (lambda: torch.set_default_dtype(torch.float64), torch.get_default_dtype),
        (lambda: torch.set_default_device("meta"), lambda: torch.empty(0).device),
        (lambda: torch.set_num_threads(2), torch.get_num_threads),
        (lambda: torch.set_grad_enabled(False), torch.is_grad_enabled),
        (lambda: torch.set_flush_denormal(True), lambda: sys.float_info.min / 2),
        (lambda: torch.set_float32_matmul_precision("medium"), torch.get_float32_matmul_precision),
        (
            lambda: torch.set_float32_matmul_precision("medium"),
            lambda: torch.backends.mkldnn.matmul.fp32_precision,
        ),
        (
            lambda: setattr(torch.backends, "fp32_precision", "tf32"),
            lambda: torch.backends.cuda.matmul.fp32_precision == "tf32",
        ),
        (lambda: torch.set_autocast_enabled("cpu", True), lambda: torch.is_autocast_enabled("cpu")),
    ],
)
def test_process_wide_switches_stay_with_the_provider_that_set_them(change, look):
    before, seen = look(), {"watches": set(), "changes": set()}

    class Watches(Provider):
        def run(self, a, b, out):
            seen[self.name].add(look())
            out.copy_(a.double() @ b.double())

    class Changes(Watches):
        def setup(self, problem, device, config):
            change()

    outcomes = measure(CPU, PROBLEM, Changes, Watches, cache="flush")
    assert [outcome.status for outcome in outcomes] == ["ok", "ok"], outcomes
    assert seen["watches"] == {before} == {look()}
    assert len(seen["changes"] - {before}) == len(seen["changes"]) == 1


def test_pack_may_work_in_place(device):
    class InPlace(Provider):
        def pack(self, a, b):
            return a.t_(), b.neg_()

        def run(self, a, b, out):
            torch.mm(a.T, b, out=out).neg_()

    outcomes = measure(device, PROBLEM, faulty.Honest, InPlace, faulty.Honest)
    assert [(o.status, o.repacked) for o in outcomes] == [("ok", ""), ("ok", "b"), ("ok", "")], outcomes


def test_running_out_of_memory_just_before_a_providers_step_is_oom_and_so_is_tried_again(monkeypatch):
    guards = iter([contextlib.nullcontext()] * 2)  # enough to list the contenders, but not to set one up

    def unpatched():
        if guard := next(guards, None):
            return guard
        raise MemoryError

    monkeypatch.setattr("gemmbench.measure.race.unpatched", unpatched)
    rows = measure(CPU, Problem(8, 8, 8), "torch", "torch")
    assert [(row.status, row.retry_alone) for row in rows] == [("oom", True)] * 2


def test_a_leak_costs_only_the_row_that_leaks():
    top = """
import psutil, resource
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**32,) * 2)
kept = []
def leak():
    while True:
        kept.append(torch.empty(2**20))
"""
    needs_room = provider("other.py", "torch.empty(2**24); torch.mm(a, b, out=out)")
    rows = run(provider("leaks.py", "leak()", top), needs_room, "torch", problems=[PROBLEM, Problem(8, 8, 8)])
    assert rows["status"].tolist() == ["oom", "ok", "ok"] * 2, rows["reason"].tolist()


def test_only_an_absent_backend_is_unavailable(tmp_path, monkeypatch):
    hook = "class Mine(Provider):\n    def unavailable(self, device): {}\n    def run(self, a, b, out): pass"
    adapters = {
        "absent": ("import a_backend_that_is_not_installed", "unavailable"),
        "absent_in_hook": (hook.format("import a_backend_that_is_not_installed"), "unavailable"),
        "renamed": ("from torch import no_such_name", "error"),
        "moved": ("import torch.no_such_module", "error"),
        "broken_hook": (hook.format("1 / 0"), "error"),
        "crashes": ("os.abort()", "crashed"),
    }
    for name, (text, _) in adapters.items():
        write(f"site/{name}.py", HEAD + text)
    points = "".join(f"{name} = {name}:Mine\n" for name in adapters)
    write("site/adapters-1.dist-info/entry_points.txt", f"[gemmbench.providers]\n{points}")
    monkeypatch.syspath_prepend(tmp_path / "site")
    rows = run(*adapters, provider("typo.py", top="import trtion"))
    assert rows["status"].tolist() == [*(status for _, status in adapters.values()), "error"]


def test_a_traceback_survives_a_chatty_provider():
    loud = provider("loud.py", "print('x' * 2**21); torch.mm(a, b, out=out)")
    run(loud, provider("bad.py", "1 / 0"), loud)
    log = Path("run/worker.log").read_text()
    assert ("ZeroDivisionError" in log, "bytes left out" in log, len(log) < 2**24) == (True, True, True)


def test_torch_compile_is_never_silently_eager_and_sees_each_problem_afresh():
    graphs, eager = [], []

    def backend(graph, inputs):
        graphs.append(all(isinstance(value, torch.Tensor) for value in inputs))  # no symbolic size
        return graph

    @torch.compile(backend=backend)
    def gemm(a, b, tile):
        if not torch.compiler.is_compiling():
            eager.append(tile)
        return a @ b if tile else None

    class Compiled(faulty.Returns):
        contenders = 10

        def configs(self, problem, device):
            return [{"tile": f"t{tile}"} for tile in range(10 if problem.m == 2 else 1)]

        def setup(self, problem, device, config):
            self.tile = config["tile"]

        def run(self, a, b, out):
            return gemm(a, b, self.tile)

    for m in range(2, 12):
        assert measure(CPU, Problem(m, 8, 8, "fp32"), Compiled, cache="flush")[0].status == "ok"
    assert (eager, graphs) == ([], [True] * 19)


def test_bind_gives_a_ready_kernel_and_leaves_the_process_as_it_was():
    class Doubles(faulty.TurnsOnTf32):
        def configs(self, problem, device):
            return [{"tile": 1, "stages": 2}]

        def pack(self, a, b):
            return a, 2 * b

    a, b = torch.ones(16, 128), torch.ones(128, 64)
    kernel = gemmbench.bind(Doubles, PROBLEM, {"tile": 4}, device="cpu")
    assert (kernel.config, kernel(a, b).unique().tolist()) == ({"tile": 4, "stages": 2}, [256])
    assert not torch.backends.cuda.matmul.allow_tf32
    assert gemmbench.bind("torch", PROBLEM, device="cpu")(a, b).unique().tolist() == [128]
    with pytest.raises(gemmbench.Unsupported):
        gemmbench.bind(Doubles, Problem(8, 8, 8, "int8"), device="cpu")
