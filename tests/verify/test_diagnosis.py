"""`check` names the bug that a kernel has, and none that it has not."""

import itertools
import re
from dataclasses import replace

import pytest
import torch

import gemmbench
from gemmbench import Groups, Problem, Provider, Settings
from gemmbench.analysis.verdicts import separating_trait
from gemmbench.core.toolkit import find_tool
from gemmbench.measure.checker import check
from gemmbench.measure.race import Race
from gemmbench.nsight.sanitizer import findings
from gemmbench.plugins.specs import Entry, resolve_here
from helpers import ROOT, cli

M, N, K = 43, 57, 75
PROBLEM = Problem(M, N, K, "fp16")
CALLS = itertools.count()


def mm(a, b):
    return (a.float() @ b.float()).to(a.dtype)


def beyond(tensor, shape, strides=None):
    """A view that may run past the tensor's end, as a kernel's pointer does."""
    return tensor.as_strided(shape, strides or tensor.stride())


def unmasked_store(a, b, out):
    tiles = torch.zeros(64, 64, dtype=out.dtype, device=out.device)
    tiles[:M, :N] = mm(a, b)
    for columns in (slice(0, 32), slice(32, 64)):
        beyond(out, (64, 64))[:, columns] = tiles[:, columns]


def whole_tiles(a, b, out):
    out[:32, :48] = mm(a, b)[:32, :48]


def even_rows(a, b, out):
    out[::2] = mm(a, b)[::2]


def skipped_step(a, b):
    kept = [*range(16), *range(32, K)]
    return mm(a[:, kept], b[kept])


def bf16_sums(a, b):
    return sum(a[:, [k]].bfloat16() * b[[k]].bfloat16() for k in range(K)).half()


BUGS = {
    "only the first 64 of their K=75 terms. A loop in steps of 16, 32 or 64": lambda a, b: mm(
        a[:, :64], b[:64]
    ),
    "only the first 74 of": lambda a, b: mm(a[:, :-1], b[:-1]),
    "lack the first 64 of": lambda a, b: mm(a[:, 64:], b[64:]),
    "terms 16-31 are missing": skipped_step,
    "run on to 80 terms": lambda a, b: mm(beyond(a, (M, 80)), beyond(b, (80, N))),
    "about 21 rows past the end": unmasked_store,
    "reaches 7 past N=57": unmasked_store,
    "rows 32-42 of 43, and in the other rows columns 48-56 of 57": whole_tiles,
    "columns are the last, partial tile, if a tile has 16 columns": whole_tiles,
    "are never written. Every other row is wrong": even_rows,
    "B is read transposed: as row-major": lambda a, b: mm(a, beyond(b, (K, N), (N, 1))),
    "A is read transposed: as column-major": lambda a, b: mm(beyond(a, (M, K), (1, M)), b),
    "output is stored transposed": lambda a, b: mm(a, b).T.reshape(M, N),
    "row 0 has the values of row 42": lambda a, b: mm(a, b).roll(1, 0),
    "0.5 times the right ones": lambda a, b: mm(a, b) / 2,
    "Each column is off by a factor": lambda a, b: mm(a, b) * torch.linspace(2, 3, N).to(a),
    "adds onto it": lambda a, b, out: out.add_(mm(a, b)),
    "different on the next call": lambda a, b: mm(a, b) + 1 + next(CALLS),
    "errors are small": bf16_sums,
}


def checked(provider, device, problem=PROBLEM):
    entries = [Entry(problem, resolve_here(provider))]
    (outcome,) = Race(entries, replace(device, cache_bytes=1024), Settings(cache="flush")).run(check)
    return outcome


@pytest.mark.parametrize("words", BUGS)
def test_a_bug_is_named(device, words):
    outcome = checked(BUGS[words], device)
    assert outcome.status == "wrong"
    assert words in " ".join([outcome.diagnosis.where, *outcome.diagnosis.findings])


def test_a_right_kernel_is_not_timed_and_an_unknown_bug_gets_no_guess(device):
    right = checked(mm, device)
    assert (right.status, right.samples_us, right.diagnosis) == ("ok", [], None)
    unknown = checked(lambda a, b: mm(a.abs(), b), device).diagnosis
    assert (unknown.where, unknown.findings) == ("all 43 rows; all 57 columns", [])


def test_a_kernel_that_caches_its_result_is_caught_without_timing(device):
    results = {}
    outcome = checked(lambda a, b, out: out.copy_(results.setdefault(a.data_ptr(), mm(a, b))), device)
    assert (outcome.status, "fresh values" in outcome.reason) == ("wrong", True)


def test_the_wrong_group_is_named(device):
    class SecondLosesATerm(Provider):
        def unsupported(self, problem, device):
            return None

        def run(self, a, b, out):
            for group, (start, rows) in enumerate(zip(a.starts.tolist(), a.rows.tolist(), strict=True)):
                k = 31 if group == 1 else 32
                out[start : start + rows] = mm(a.matrix[start : start + rows, :k], b[group, :k])

    found = checked(SecondLosesATerm, device, Problem(12, 16, 32, "fp16", groups=Groups((3, 5, 4)))).diagnosis
    assert (found.where.split(";")[0], "first 31 of" in found.findings[0]) == ("group 1 of 3", True)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kern.py").write_text(
        "def tail(a, b):\n    k = len(b) // 32 * 32\n    return a[:, :k] @ b[:k]\ndef broken(a, b): 1 / 0"
    )
    (tmp_path / "s.yaml").write_text("dtypes: [fp32]\nshapes: [{m: 8, n: 8, k: [32, 48, 96, 112]}]")
    words = ["check", "kern.py:tail", "s.yaml", "--device=cpu"]
    done = cli(*words, "--picture=error.png")
    assert done.returncode == 1
    for expected in ("2 ok, 2 wrong", "first 32 of", "Likewise: 8x8x112", "a K that is not a multiple of 32"):
        assert expected in done.stdout
    assert (tmp_path / "error.png").read_bytes().startswith(b"\x89PNG")
    done = cli(*words, "--filter=k=32", "--picture=error.png")
    assert (done.returncode, "No wrong element to draw" in done.stdout) == (0, True)
    done = cli("check", "kern.py:broken", "--shape=8x8x8", "--device=cpu")
    assert (done.returncode, re.findall(r'File ".*/(.*)"', done.stdout)) == (1, ["kern.py"])
    assert cli(*words, "--sanitizer=memcheck").returncode == 3
    (tmp_path / "mine.png").write_text("mine")
    assert [cli(*words, flag).returncode for flag in ("--picture=mine.png", "--sanitizer=all")] == [2, 2]
    assert {path.name for path in tmp_path.iterdir()} - {"__pycache__"} == {
        "kern.py",
        "s.yaml",
        "error.png",
        "mine.png",
    }


@pytest.mark.parametrize(
    ("failed", "trait"),
    [
        (Problem(64, 64, 64, "fp16"), "the dtype fp16"),
        (Problem(64, 64, 64, layout="nn"), "a row-major B"),
        (Problem(128, 72, 64), "an N that is not a multiple of the tile (any from 16 to 64)"),
        (Problem(128, 64, 64), None),
    ],
)
def test_what_only_the_failed_problems_have_is_named(failed, trait):
    assert separating_trait([failed] * 2, [Problem(128, 64, 64)] * 2) == trait


def test_the_sanitizers_lines_stand_under_their_problem():
    output = """========= COMPUTE-SANITIZER
gemmbench calls 8x8x8 bf16
gemmbench calls 9x9x9 bf16
========= Invalid __global__ write of size 2 bytes
=========     at gemm+0x70 in gemm.cu:12
=========
RuntimeError: CUDA error
========= ERROR SUMMARY: 1 error"""
    assert findings(output, 1).splitlines() == [
        "9x9x9 bf16:",
        "Invalid __global__ write of size 2 bytes",
        "    at gemm+0x70 in gemm.cu:12",
        "ERROR SUMMARY: 1 error",
    ]
    assert findings("ImportError: no torch\n========= ERROR SUMMARY: 0 errors", 1).endswith("no torch")


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("tl.cdiv(k, BLOCK_K)", "k // BLOCK_K", "drops the K tail"),
        (", (rows < m) & (columns < n))", ")", "the store of an edge tile lacks its mask"),
        ("*b.stride()", "n, 1", "B is read transposed"),
    ],
)
def test_a_bug_in_the_triton_example_is_named(triton_device, tmp_path, right, wrong, words):
    source = (ROOT / "examples/triton_matmul.py").read_text()
    (tmp_path / "kern.py").write_text(source.replace(right, wrong))
    assert words in checked(f"{tmp_path}/kern.py:matmul", triton_device).diagnosis.findings[0]


@pytest.mark.gpu
@pytest.mark.skipif(not find_tool("compute-sanitizer"), reason="needs compute-sanitizer")
def test_the_sanitizer_finds_a_load_without_a_mask(tmp_path):
    source = (ROOT / "examples/wmma_gemm.cu").read_text().replace("first + line < lines && ", "")
    (tmp_path / "gemm.cu").write_text(source)
    sanitized = gemmbench.check(tmp_path / "gemm.cu", Problem(60, 64, 64), sanitizer="memcheck").attrs[
        "sanitizer"
    ]
    assert (sanitized.clean, "gemm.cu:" in sanitized.output) == (False, True)
