import json
import math
import re
import subprocess
import sys

import pytest
from hypothesis import given, strategies as st
from matplotlib.image import imread
from rich.console import Console

import gemmbench
from gemmbench import Problem
from gemmbench.analysis.winners import case_results
from gemmbench.measure.outcome import Outcome
from gemmbench.render.plots import charts, figures as plots
from gemmbench.render.plots.figures import provider_colours, write_plots
from gemmbench.render.text.run import run_blocks
from gemmbench.render.text.terminal import show
from gemmbench.render.wording import FLAGS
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


def test_a_tie_is_called_a_tie_wherever_a_winner_is_named(tmp_path):
    tied = {"a": 10.02, "b": 10.0, "c": 20.0}
    run = store_run(
        tmp_path, {Problem(64, 64, 64, **more): tied for more in ({}, {"sparsity": "2:4"}, {"dtype": "fp16"})}
    )
    run.manifest["suite"]["steps"] = [{"title": "step", "layers": 1, "calls": [[0, 1]]}]
    show(run_blocks(run), console := Console(record=True, width=200))
    text = " ".join(console.export_text().split())
    for expected in ("20.00 b = a tie", "2:4 b = a 10.00 b = a 10.00", "fp16 b = a 1.00x", "b = a 0.010"):
        assert expected in text
    assert gemmbench.export(run, "markdown").count("| b = a |") == 3
    assert json.loads(gemmbench.export(run, "best"))["problems"][0]["tied_with"] == ["a"]
    assert "Fastest, of 3 problems: a tie on 3." in cli("compare", tmp_path).stdout
    assert gemmbench.write_report(run).read_text().count("b = a") == 3 + 2 + 2 + 1


@pytest.mark.parametrize("name", ["quant", "decode", "moe-layer"])
def test_compare_leads_with_the_answer_and_fits_two_screens(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(ROOT)
    short, whole = (cli("compare", f"results/reference/{name}", *flags).stdout for flags in ([], ["--all"]))
    assert short.splitlines()[1].startswith("Fastest, of ")
    assert len(short.splitlines()) <= 50 and max(map(len, (short + whole).splitlines())) <= 80
    assert re.search("--all adds .*the times of", " ".join(short.split())) and "--all" not in whole
    compared = gemmbench.compare(f"results/reference/{name}").dropna(subset="speedup")
    assert all(f"{speedup:.3f}x" in whole for speedup in compared["speedup"])


def test_a_short_comparison_still_names_every_failure(tmp_path):
    results = {
        Problem(1, 1, 1, dtype): {"a": 1.0, "b": "unsupported"} for dtype in ("fp32", "fp16", "int8", "fp8")
    }
    store_run(tmp_path, results | {Problem(1, 1, 1): {"a": 1.0, "b": "wrong"}})
    assert "b wrong (1x1x1 bf16): b says no" in cli("compare", tmp_path).stdout


def test_sparse_is_set_beside_dense(tmp_path):
    run = store_run(
        tmp_path,
        {
            Problem(64, 64, 64): {"a": 9.0, "b": 12.0},
            Problem(64, 64, 64, sparsity="2:4"): {"a": 8.0, "b": 6.0},
        },
    )
    console = Console(record=True, width=40)
    show(run_blocks(run), console)
    assert "64x64x64 bf16 2:4 b 6.00 a 9.00 1.500x" in " ".join(console.export_text().split())


def test_plots_take_any_label_and_stay_in_their_folder(tmp_path):
    paths = write_plots(store_run(tmp_path, RESULTS, label="../$\\frac{<script>$ \u6a21\x01&"))
    assert sorted(path.name for path in paths) == ["made-up-bf16.png", "made-up-dtypes.png", "made-up.png"]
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
        "import sys, gemmbench, gemmbench.cli, gemmbench.render.plots.figures;"
        "import gemmbench.render.text.terminal;"
        "gemmbench.compare(sys.argv[1]); gemmbench.cases('decode'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-P", "-c", code, tmp_path]).returncode == 0


def test_no_winner_is_declared_without_intervals(tmp_path):
    def few(us):
        return Outcome(samples_us=[us] * 3)

    results = {
        Problem(1, 1, 1): {"a": few(11.4), "b": few(10.0), "c": "oom"},
        Problem(2, 1, 1): {"a": few(11.4), "b": 10.0, "c": 20.0},
        Problem(3, 1, 1): {"a": 11.4, "b": 10.0, "c": few(900.0)},
    }
    run = store_run(tmp_path, results)
    assert [result.verdict for result in case_results(run.rows)] == ["undecided", "undecided", "win"]
    assert gemmbench.export(run, "markdown").count("too few samples") == 2
    show(run_blocks(run), console := Console(record=True))
    assert [line.split()[5:7] for line in console.export_text().splitlines()[2:5]] == [
        ["undecided", "-"],
        ["undecided", "-"],
        ["b", "1.14x"],
    ]


def timed(us):
    return Outcome(samples_us=[us] * 7, floor_us=8.0)


def test_curves_show_the_limit_and_the_speed_against_the_best_opponent(tmp_path):
    rows = {"a": timed(10.0), "b": timed(10.5), "c": timed(40.0)}
    run = store_run(tmp_path, {Problem(m, 64, 64): rows for m in (1, 2)})
    (picture,) = plots.pictures(run)
    latency, _, speed = picture.charts[0].panels
    assert [line[0].y for line in (*latency.points.values(), latency.limit)] == [10, 10.5, 40, 8]
    assert [line[0].y for line in speed.points.values()] == pytest.approx([1.05, 1 / 1.05, 0.25])
    assert 0.75 < speed.y.low < 1 / 1.05 < 1.05 < speed.y.high < 1.1  # the straggler squeezes nobody
    assert plots.svg(picture, run).count('class="solid"') == 2


def test_bars_are_labelled_in_the_unit_of_their_axis(tmp_path):
    run = store_run(tmp_path, {Problem(1000, 1000, 1000): {"a": timed(10.0), "b": timed(20.0)}})
    (picture,) = plots.pictures(run)
    ((group,), scale) = picture.charts[0].groups, picture.charts[0].scale
    assert (scale.label, [bar.text for bar in group.bars]) == ("TFLOPS", ["200", "100"])
    assert [*(bar.value for bar in group.bars), group.limit] == [200, 100, 250]


def test_a_png_has_its_providers_colours_and_its_heading(tmp_path):
    run = store_run(tmp_path, {Problem(m, 64, 64): {"a": 10.0, "b": 20.0} for m in (1, 2)})
    (path,) = write_plots(run)
    pixels = (255 * imread(path)[..., :3]).round()
    for colour in provider_colours(run).values():
        assert (pixels[len(pixels) // 3 :] == list(bytes.fromhex(colour[1:]))).all(axis=-1).any()
    assert (pixels[:35] < 50).all(axis=-1).sum() > 200


def flagged(us, *flags):
    return Outcome(samples_us=[us] * 7, flags=list(flags))


@pytest.mark.parametrize("sizes", [(1,), (1, 2)], ids=["bars", "curves"])
def test_a_chart_names_the_flags_of_its_own_rows(tmp_path, sizes):
    rows = {"<b>": flagged(5.0, "overlap"), "a": flagged(6.0, "overlap", "noisy"), "c": 7.0}
    run = store_run(tmp_path, {Problem(m, 64, 64): rows for m in sizes})
    (picture,) = plots.pictures(run)
    for text in (plots.svg(picture, run), gemmbench.write_report(run).read_text()):
        assert "Flagged rows: noisy (a); overlap (&lt;b&gt;, a)." in text


def test_the_plot_of_dtypes_names_only_the_flags_of_the_fastest_rows(tmp_path):
    rows = {"a": flagged(5.0, "overlap"), "b": flagged(9.0, "noisy")}
    results = {Problem(m, 64, 64): rows for m in (1, 2)}
    results |= {Problem(m, 64, 64, "fp16"): {"a": 5.0, "b": 9.0} for m in (1, 2)}
    notes = [p.notes[-1].removeprefix("Flagged") for p in plots.pictures(store_run(tmp_path, results))]
    assert notes == [" rows: overlap (a).", " rows: noisy (b); overlap (a).", ""]


def test_a_page_with_too_many_plots_has_some_of_each_title_and_counts_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "_MOST_PAGE_CHARTS", 2)
    problems = [Problem(m, n, 64, dtype) for dtype in ("bf16", "fp16") for n in (8, 16, 32) for m in (1, 2)]
    run = store_run(tmp_path, {problem: {"a": 1.0} for problem in problems})
    sections = plots.page_sections(case_results(run.rows), provider_colours(run))
    assert [(len(section.charts), section.left_out) for section in sections] == [(1, 2), (1, 2), (2, 0)]


def test_log_axes_have_plain_labels(tmp_path):
    run = store_run(tmp_path, {Problem(m, 64, 64): {"a": 2 + m / 100} for m in (1, 4096)})
    assert {"10", "4096"} <= set(re.findall(">([^<]*)</text>", plots.svg(*plots.pictures(run), run)))


@given(st.floats(1e-6, 1e7), st.floats(1, 10) | st.floats(1, 1e9), st.sampled_from([3, 8, 64, math.inf]))
def test_a_scale_holds_its_values_and_has_labels_enough_to_read_them(least, ratio, log_over):
    scale = charts._fitted("", (least, least * ratio), log_over, bins=4)
    assert 0 <= scale.at(least, 0, 100) <= scale.at(least * ratio, 0, 100) < 100
    assert 2 <= len(set(scale.ticks.values())) == len(scale.ticks) <= 10


@pytest.mark.parametrize("flag", ["busy", "overlap", "above_roofline", "inexact"])
def test_a_flag_has_its_line_in_the_legend(tmp_path, flag):
    console = Console(record=True)
    run = store_run(tmp_path, {Problem(1, 1, 1): {"a": Outcome(samples_us=[1.0] * 7, flags=[flag])}})
    show(run_blocks(run), console)
    assert f"* {flag} (1 row): {FLAGS[flag]}" in console.export_text()
