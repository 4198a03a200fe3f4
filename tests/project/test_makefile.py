"""What `make bench` does when a package does not install, and `make reference` when a run fails."""

import subprocess
import sys

import pytest

from helpers import ROOT

BACKENDS = ["tilelang", "nvmath-python", "humming-kernels", "gpu-no-deps.txt"]


def bench(venv, broken):
    """Runs with a pip that fails for the arguments that match `broken`, and prints the others."""
    pip = f'case "$*" in *"{broken}"*) exit 1;; esac; echo "installed $*"'
    return make("bench", venv, {"python": pip, "gemmbench": "echo measured"})


def make(target, venv, programs):
    (venv / "bin").mkdir()
    for name, script in programs.items():
        (venv / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (venv / "bin" / name).chmod(0o755)
    words = ["make", "-s", "-C", ROOT, target, "STACK=gpu", f"VENV={venv}", f"PYTHON={sys.executable}"]
    return subprocess.run(words, capture_output=True, text=True)


@pytest.mark.parametrize("broken", BACKENDS)
def test_a_backend_that_does_not_install_costs_only_itself(tmp_path, broken):
    done = bench(tmp_path, broken)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "measured")
    assert [name for name in BACKENDS if name not in done.stdout] == [broken]
    assert done.stderr.count("did not install") == 1


def test_nothing_runs_if_gemmbench_itself_does_not_install(tmp_path):
    done = bench(tmp_path, "-e .")
    assert done.returncode != 0
    assert "measured" not in done.stdout


@pytest.mark.parametrize("failing", ["nothing", "quant"])
def test_a_failed_reference_run_keeps_the_docs_and_does_not_stop_the_others(tmp_path, failing):
    programs = {
        "python": 'echo "$*"',
        "nvidia-smi": "echo NVIDIA H200",
        "gemmbench": f'echo "$2"; test "$2" != suites/{failing}.yaml',
    }
    done = make("reference", tmp_path, programs)
    runs = [line for line in done.stdout.splitlines() if line.startswith("suites/")]
    assert len(runs) == 6 and all((ROOT / suite).exists() for suite in runs)
    assert ("update_docs" in done.stdout) == (done.returncode == 0) == (failing == "nothing")
