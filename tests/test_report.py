import math
import subprocess
import sys

import pytest
from matplotlib.text import Text
from rich.console import Console

import gemmbench
from gemmbench import Problem
from gemmbench.measure.outcome import Outcome
from gemmbench.report import plots
from gemmbench.report.case_results import case_results
from gemmbench.report.plots import provider_colours, write_plots
from gemmbench.report.terminal import print_run
from helpers import ROOT, cli, store_run

RESULTS = {
    Problem(1, 64, 64): {"a": 10.0, "b": 5.0},
    Problem(2, 64, 64): {"a": 10.0, "b": 1.25},
    Problem(3, 64, 64): {"a": "unsupported", "b": 1.0},
    Problem(4, 64, 64): {"a": 10.0, "b": Outcome(samples_us=[1.0] * 7, timer="eager", flags=["fallback"])},
    Problem(1, 64, 64, "fp16"): {"a": 10.0, "b": 20.0},
    Problem(1, 64, 64, "int8"): {"a": 10.0, "b": "unavailable"},
}


def test_means_are_geometric_by_dtype_and_only_over_what_both_ran_alike(tmp_path):
    comparison = gemmbench.compare(store_run(tmp_path, RESULTS).path, "a,b")
    means = gemmbench.geometric_means(comparison).set_index("dtype")
    assert means.loc["bf16", ["speedup", "problems", "left_out"]].tolist() == pytest.approx([4, 2, 2])
    assert means.loc["fp16", "speedup"] == pytest.approx(0.5)
    assert math.isnan(means.loc["int8", "speedup"])
    assert comparison["left_out"].tolist()[2:4] == [
        "a unsupported: a says no",
        "timed differently: a by graph, b by eager",
    ]
    assert gemmbench.compare(tmp_path, "b,a", filter="dtype=fp16")["speedup"].tolist() == [2]


def test_compare_prints_what_it_left_out_and_exits_by_what_it_found(tmp_path):
    store_run(tmp_path / "fine", RESULTS, label="[red]x")
    done = cli("compare", tmp_path / "fine", "--providers", "a,b")
    assert done.returncode == 0
    for expected in (
        "[red]x 2x64x64 bf16",
        "8.000x",
        "4.000x",
        "Left out, 1 in int8: b unavailable: b says no",
    ):
        assert expected in done.stdout
    assert cli("compare", tmp_path / "fine", "--filter", "dtype=int8").returncode == 3
    assert cli("compare", tmp_path / "fine", "--providers", "a,c").returncode == 2
    assert cli("compare", tmp_path / "fine", "--timer", "eager").returncode == 2
    store_run(tmp_path / "failed", {Problem(1, 1, 1): {"a": 1.0, "b": "wrong"}})
    assert cli("compare", tmp_path / "failed").returncode == 1


def test_overlapping_intervals_are_a_tie(tmp_path):
    (result,) = case_results(store_run(tmp_path, {Problem(1, 1, 1): {"a": 10.02, "b": 10.0, "c": 10.2}}).rows)
    assert [row["provider"] for row in result.winners] == ["b", "a"]


def test_sparse_is_set_beside_dense(tmp_path):
    run = store_run(
        tmp_path,
        {
            Problem(64, 64, 64): {"a": 9.0, "b": 12.0},
            Problem(64, 64, 64, sparsity="2:4"): {"a": 8.0, "b": 6.0},
        },
    )
    console = Console(record=True, width=40)
    print_run(console, run)
    assert "64x64x64 bf16 2:4 b 6.00 a 9.00 1.500x" in " ".join(console.export_text().split())


def test_plots_take_any_label_and_stay_in_their_folder(tmp_path):
    paths = write_plots(store_run(tmp_path, RESULTS, label="../$\\frac{<script>$ \u6a21"))
    assert sorted(path.name for path in paths) == ["made-up-bf16.png", "made-up.png"]
    assert all(
        path.parent == tmp_path / "plots" and path.read_bytes().startswith(b"\x89PNG") for path in paths
    )


def test_a_provider_keeps_its_colour_whoever_else_runs(tmp_path):
    def colours(*names):
        return provider_colours(store_run(tmp_path, {Problem(1, 1, 1): dict.fromkeys(names, 1.0)}))

    together = colours("torch", "triton", "tilelang", "deepgemm")
    assert len(set(together.values())) == 4
    assert all(colours(name) == {name: colour} for name, colour in together.items())


def test_reading_results_and_listing_cases_import_no_torch(tmp_path):
    store_run(tmp_path, RESULTS)
    code = (
        "import sys, gemmbench, gemmbench.cli, gemmbench.report.plots, gemmbench.report.terminal;"
        "gemmbench.compare(sys.argv[1]); gemmbench.cases('decode'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-P", "-c", code, tmp_path]).returncode == 0


def test_log_axes_have_plain_labels(tmp_path):
    run = store_run(tmp_path, {Problem(m, 64, 64): {"a": 2.0 + m / 1000} for m in (1, 4096)})
    with plots._style():
        for _, figure in plots._finished(run, roofline=True):
            figure.draw_without_rendering()
            labels = [text.get_text() for text in figure.findobj(Text)]
            assert "10" in labels or "4096" in labels
            assert not any("$" in label for label in labels)


@pytest.mark.parametrize("suite", ["qwen3-8b", "deepseek", "sparse"])
def test_every_axis_has_labels_enough_to_read_a_value(suite):
    for title, figure in plots._finished(
        gemmbench.load_run(ROOT / "results/reference/h200" / suite), roofline=True
    ):
        for axis in (axis for axes in figure.axes if axes.axison for axis in (axes.xaxis, axes.yaxis)):
            low, high = sorted(axis.get_view_interval())
            shown = [tick for tick in axis.get_majorticklocs() if low <= tick <= high]
            assert len(shown) >= 2 or not axis.get_label_text(), (title, axis.get_label_text())


@pytest.mark.parametrize("flag", ["busy", "overlap", "above_roofline", "inexact"])
def test_a_flag_has_its_line_in_the_legend(tmp_path, flag):
    console = Console(record=True)
    print_run(
        console, store_run(tmp_path, {Problem(1, 1, 1): {"a": Outcome(samples_us=[1.0] * 7, flags=[flag])}})
    )
    assert f"* {flag}: 1 of the rows " in console.export_text()
