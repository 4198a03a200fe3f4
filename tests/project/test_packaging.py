import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

import gemmbench
from helpers import ROOT

SOURCES = {"gemmbench": "gemmbench", "suites": "gemmbench/suite/shipped", "providers": ""}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tree")
    for name in SOURCES:
        shutil.copytree(
            ROOT / name,
            folder / name,
            symlinks=True,
            ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"),
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(tree, tmp_path_factory):
    folder = shutil.copytree(tree, tmp_path_factory.mktemp("wheel") / "tree", symlinks=True)
    subprocess.run(
        [sys.executable, "-P", "-m", "build", "--wheel", "--no-isolation", folder],
        check=True,
        capture_output=True,
    )
    return next(folder.glob("dist/*.whl"))


def test_the_wheel_holds_every_source_file_under_gemmbench_names(tree, wheel):
    expected = {
        f"{package}/{path.relative_to(tree / folder)}".lstrip("/")
        for folder, package in SOURCES.items()
        for path in (tree / folder).rglob("*.*")
    }
    names = zipfile.ZipFile(wheel).namelist()
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert all(name.startswith("gemmbench") for name in names)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_smoke_outside_the_checkout(tree, wheel, tmp_path, source):
    def run(*words, cwd=tmp_path):
        done = subprocess.run(
            words,
            cwd=cwd,
            capture_output=True,
            text=True,
            env={**os.environ, "PYTHONPATH": "", "TRITON_INTERPRET": "0"},
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    # A new environment that borrows this one's libraries, so that torch need not be installed again.
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    if source == "git":
        shutil.copytree(tree, tmp_path / "repo", symlinks=True)
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@test.invalid", "commit", "-m", "all"],
        ):
            run("git", *words, cwd=tmp_path / "repo")
    target = wheel if source == "wheel" else f"git+{(tmp_path / 'repo').as_uri()}"
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-compile",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--ignore-installed",
        target,
    )
    assert run(python, "-c", "import gemmbench; print(gemmbench.__file__)").startswith(str(site))
    command = python.with_name("gemmbench")
    quick = ["--cache", "flush", "--budget", "0.01", "--no-plots"]
    run(command, "run", "smoke", "--device", "cpu", *quick, "--out", "run")
    run(command, "report", "run")
    assert (
        sum(
            row["provider"] == "torch" and row["status"] == "ok"
            for row in gemmbench.load_run(tmp_path / "run").rows
        )
        == 8
    )
