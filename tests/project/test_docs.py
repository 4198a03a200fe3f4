"""The docs stay true: their tables, examples, links and lists of names."""

import pkgutil
import re
import runpy
import sys

import pytest

import gemmbench
import update_docs
from doc_tables import DRAWN, figure, same_launch_gaps, stored
from gemmbench.store.table import COLUMNS, FAILURES
from gemmbench.suite.load import parse_suite, shipped_suites
from gemmbench.testing import check_call
from helpers import ROOT

PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
RUNS = sorted(
    path.parent.relative_to(ROOT / "results").as_posix()
    for folder in ("reference", "checks")
    for path in ROOT.glob(f"results/{folder}/**/run.json")
)
REFERENCE = [name for name in RUNS if name.startswith("reference")]


def page(name):
    return PAGES[ROOT / "docs" / name]


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.S)


def test_the_generated_tables_are_up_to_date():
    assert update_docs.main(check=True) == 0


@pytest.mark.parametrize(
    ("name", "words"),
    [("python.md", gemmbench.__all__), ("run-folder.md", COLUMNS), ("suites.md", shipped_suites())],
)
def test_every_name_is_documented(name, words):
    assert [word for word in words if not re.search(rf"`{word}[`(]", page(name))] == []


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            linked = (path.parent / target).resolve() if target else path
            assert linked.exists(), (path, target)
            headings = re.findall(r"^#+ (.*)", PAGES.get(linked, ""), re.M)
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ]


def test_the_example_suites_load():
    assert [len(parse_suite(text).cases) for text in blocks("suites.md", "yaml")] == [13, 4, 1]


def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    function, mine, tests = blocks("providers.md", "python")
    for source in (function, *re.findall(r"```python\n(# kern.py.*?)```", PAGES[ROOT / "README.md"], re.S)):
        exec(source, names := {})
        assert check_call(names["matmul"], gemmbench.Problem(5, 6, 7, "fp32"), "cpu") < 1e-6
    (tmp_path / "mine.py").write_text(mine)
    (tmp_path / "use.py").write_text("\n".join([*blocks("python.md", "python"), tests, "test_one_shape()"]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        runpy.run_path("use.py")
    finally:
        sys.modules.pop("mine", None)
    assert "torch#2" in capsys.readouterr().out


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_is_whole_and_clean(name):
    run = stored(name)
    ok = [row for row in run.rows if row["status"] == "ok"]
    assert run.manifest["finished"]
    assert [row for row in run.rows if row["status"] in FAILURES] == []
    assert {row["case"] for row in ok} == set(range(len(run.manifest["suite"]["cases"])))
    assert len(run.samples) == len(ok)


@pytest.mark.parametrize("name", [name for name in RUNS if name.startswith("checks") and "vllm" not in name])
def test_a_smaller_run_has_the_shipped_problems_that_its_command_selects(name):
    manifest = stored(name).manifest
    suite = gemmbench.load_suite(manifest["suite"]["name"])
    shipped = suite.filtered(re.findall(r"--filter (\S+)", manifest["command"])).cases
    assert tuple(map(gemmbench.Case.from_dict, manifest["suite"]["cases"])) == shipped


@pytest.mark.parametrize("name", REFERENCE)
def test_a_reference_run_has_the_whole_shipped_suite_and_the_same_card_as_the_others(name):
    run = stored(name)
    cases = tuple(map(gemmbench.Case.from_dict, run.manifest["suite"]["cases"]))
    assert cases == gemmbench.load_suite(run.path.name).cases
    assert run.device == stored("reference/decode").device


@pytest.mark.parametrize("quantize", [False, True])
@pytest.mark.parametrize("name", RUNS)
def test_torch_and_cublaslt_tie_where_they_make_the_same_launches(name, quantize, request):
    if (name, quantize) == (DRAWN, True):
        reason = "two fp8_row pairs are 1.4% and 3.7% apart; docs/results.md has the likely cause"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert [gap for gap in same_launch_gaps(stored(name), [quantize]) if gap > 0.01] == []


def test_the_reference_runs_have_such_pairs_with_and_without_quantize():
    for quantize in (False, True):
        assert sum(len(same_launch_gaps(stored(name), [quantize])) for name in RUNS) > 20


def test_the_files_and_functions_on_the_way_to_the_timed_call_exist():
    steps = re.findall(r"^\| `([\w/]+)\.py` \| `([\w.]+)` \|", page("architecture.md"), re.M)
    assert steps[-1] == ("measure/loop", "Loop.call")
    for file, function in steps:
        assert callable(pkgutil.resolve_name(f"gemmbench.{file.replace('/', '.')}:{function}"))


def test_a_loss_is_never_rounded_up_to_a_tie():
    assert [figure(ratio) for ratio in (0.9961, 0.984, 1, 1.046)] == ["0.99", "0.98", "1.00", "1.05"]
