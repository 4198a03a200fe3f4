"""What `make bench` does when a package does not install."""

import subprocess
import sys

import pytest

from helpers import ROOT

BACKENDS = ["tilelang", "nvmath-python", "humming-kernels", "gpu-no-deps.txt"]


def bench(venv, broken):
    """Runs with a pip that fails for the arguments that match `broken`, and prints the others."""
    (venv / "bin").mkdir()
    for name, script in {
        "python": f'case "$*" in *"{broken}"*) exit 1;; esac; echo "installed $*"',
        "gemmbench": "echo measured",
    }.items():
        (venv / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (venv / "bin" / name).chmod(0o755)
    words = ["make", "-s", "-C", ROOT, "bench", "STACK=gpu", f"VENV={venv}", f"PYTHON={sys.executable}"]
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
