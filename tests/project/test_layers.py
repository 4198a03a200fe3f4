"""Imports run one way: between the layers, between modules, and from providers to the public API."""

import ast
import graphlib
import subprocess
import sys
from importlib.util import resolve_name

import gemmbench
from helpers import ROOT

# A layer imports only itself and those on earlier lines.
LAYERS = [
    {"core"},
    {"suite", "plugins", "verify"},
    {"measure", "store"},
    {"importers", "workers", "analysis"},
    {"runner", "nsight", "history", "torch_apply"},
    {"render"},
    {"api"},
    {"cli", "testing"},
    {"__main__"},
]
BACKENDS = {
    "triton": {"triton", "common.unfused", "common.moe", "vendors.vllm"},
    "tilelang": {"tilelang"},
    "deep_gemm": {"vendors.deepgemm"},
    "nvmath": {"vendors.cublaslt"},
    "flashinfer": {"vendors.flashinfer"},
    "vllm": {"vendors.vllm"},
    "jax": {"vendors.jax"},
    "humming": {"vendors.humming"},
}

FILES = {
    ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
    for root in (ROOT, ROOT / "providers")
    for path in root.glob("gemmbench*/**/*.py")
}


def imported(module):
    """Every dotted name that it imports, inside functions and for typing too."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{source}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def own_modules(module):
    names = (name if name in FILES else name.rpartition(".")[0] for name in imported(module))
    return {name for name in names if name in FILES} - {module}


def test_no_modules_import_each_other_in_a_circle():
    graphlib.TopologicalSorter({module: own_modules(module) for module in FILES}).prepare()


def test_a_layer_imports_only_earlier_ones_and_the_harness_no_provider():
    rank = {f"gemmbench.{layer}": place for place, line in enumerate(LAYERS) for layer in line}

    def layer(module):
        return ".".join(module.split(".")[:2])

    assert [
        (module, other)
        for module in FILES
        if module.startswith("gemmbench.")
        for other in own_modules(module) - {"gemmbench"}
        if layer(other) != layer(module) and rank.get(layer(other), len(LAYERS)) >= rank[layer(module)]
    ] == []


def test_providers_use_only_the_public_api_and_their_own_backend():
    public = {f"gemmbench.{name}" for name in gemmbench.__all__}
    for module in (module for module in FILES if module.startswith("gemmbench_providers.")):
        place = module.removeprefix("gemmbench_providers.")
        own = ".".join(module.split(".")[: 3 if place.startswith("vendors") else 2])
        for name in imported(module):
            if (top := name.partition(".")[0]) == "gemmbench":
                assert name in public, f"{module} imports {name}"
            elif top == "gemmbench_providers":
                assert name.startswith((own, "gemmbench_providers.common")), f"{module} imports {name}"
            elif top in BACKENDS:
                assert place.startswith(tuple(BACKENDS[top])), f"{module} imports {name}"


def test_every_public_name_exists_and_no_subpackage_would_replace_one():
    assert all(getattr(gemmbench, name) is not None for name in gemmbench.__all__)
    assert set(gemmbench.__all__) & set().union(*LAYERS) == set()


def test_reading_a_run_needs_no_torch():
    code = "import sys, gemmbench; gemmbench.export(sys.argv[1], 'markdown'); print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, ROOT / "tests/fixtures/v1/run"], capture_output=True)
    assert done.stdout == b"False\n", done.stderr
