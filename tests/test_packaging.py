import ast
import shutil
import subprocess
import sys
import zipfile

import gemmbench
from helpers import ROOT

SOURCES = {"gemmbench": "gemmbench", "suites": "gemmbench_suites", "providers": ""}


def test_the_wheel_holds_every_source_file_under_gemmbench_names(tmp_path):
    for name in SOURCES:
        shutil.copytree(
            ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    expected = {
        f"{package}/{path.relative_to(tmp_path / folder)}".lstrip("/")
        for folder, package in SOURCES.items()
        for path in (tmp_path / folder).rglob("*.*")
    }
    subprocess.run(
        [sys.executable, "-P", "-m", "build", "--wheel", "--no-isolation", tmp_path],
        check=True,
        capture_output=True,
    )
    names = zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist()
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert all(name.startswith("gemmbench") for name in names)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_providers_use_only_the_public_api_and_their_own_backend():
    public = {f"gemmbench.{name}" for name in gemmbench.__all__}
    backends = {
        "gemmbench_triton": "triton",
        "gemmbench_tilelang": "tilelang",
        "gemmbench_deepgemm": "deep_gemm",
    }
    for path in ROOT.glob("providers/**/*.py"):
        package = path.relative_to(ROOT / "providers").parts[0]
        for name in imports(path):
            top = name.partition(".")[0]
            if top.startswith("gemmbench") or top in backends.values():
                assert name in public or top in (package, backends.get(package)), f"{path} imports {name}"


def test_the_harness_imports_no_provider():
    assert [
        name
        for path in ROOT.glob("gemmbench/**/*.py")
        for name in imports(path)
        if name.startswith("gemmbench_")
    ] == []


def test_every_public_name_exists():
    assert all(getattr(gemmbench, name) is not None for name in gemmbench.__all__)
