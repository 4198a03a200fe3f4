"""Which dtype is fastest at which M: the table, its lines, the terminal, the plot and the page."""

import re

import pytest

from gemmbench import Groups, Problem, load_run, load_suite, write_report
from gemmbench.measure.outcome import Outcome
from gemmbench.report.case_results import case_results
from gemmbench.report.dtype_choice import SPEED_ONLY, dtype_choices
from gemmbench.report.plots import figures
from gemmbench.report.terminal import plain_console, print_run
from gemmbench.store.ownership import plot_stem
from helpers import ROOT, cli, store_run

DECODE = ROOT / "results/reference/h200/decode"
TIMES = {
    ("bf16_int4", False): {1: 10, 16: 11, 256: 44, 2048: 400},
    ("bf16_mxfp4", False): {1: 10.1, 16: 11, 256: 40.4, 2048: 410},
    ("bf16", False): {1: 30, 16: 33, 256: 40, 2048: 300},
    ("fp8_row", True): {1: 20, 16: "unsupported", 256: 25, 2048: 200},
}


def made_up(folder, label=""):
    results = {
        Problem(m, 256, 512, dtype, quantize=quantize): dict.fromkeys(("fast", "wide"), 1000)
        | {"fast" if m < 99 else "wide": time}
        for (dtype, quantize), times in TIMES.items()
        for m, time in times.items()
    }
    results[Problem(16, 256, 512, "fp8_row", quantize=True)]["wide"] = "wrong"
    return store_run(folder, results, label)


def choices(run):
    return dtype_choices(case_results(run.rows))


def test_each_dtypes_fastest_provider_its_gain_and_where_the_order_changes(tmp_path):
    (choice,) = choices(made_up(tmp_path))
    assert choice.table() == (
        ["dtype", "M=1", "M=16", "M=256", "M=2048"],
        [
            ["bf16", "fast 30.00 us", "fast 33.00 us", "wide 40.00 us", "wide 300.0 us"],
            ["bf16_int4", "fast 3.00x", "fast 3.00x", "wide 0.91x", "wide 0.75x"],
            ["bf16_mxfp4", "fast 2.97x", "fast 3.00x", "wide 0.99x", "wide 0.73x"],
            ["fp8_row quantize", "fast 1.50x", "-", "wide 1.60x", "wide 1.50x"],
        ],
    )
    assert choice.lines() == [
        "Fastest: bf16_int4 or bf16_mxfp4 at M=1 to 16; fp8_row quantize at M=256 to 2048.",
        "Slower than bf16: bf16_int4 at M=256 to 2048; bf16_mxfp4 at M=2048.",
    ]


def test_only_like_problems_are_compared(tmp_path):
    problems = [
        Problem(8, 256, 512),
        Problem(8, 256, 512, out_dtype="fp32"),
        Problem(8, 256, 512, "fp16", bias=True),
        Problem(8, 256, 512, "fp16", layout="nn"),
        Problem(16, 256, 512, "fp16"),
        Problem(8, 256, 512, groups=Groups((1, 7))),
        Problem(8, 256, 512, "fp16", groups=Groups((0, 8))),
    ]
    assert choices(store_run(tmp_path, {problem: {"one": 5} for problem in problems})) == []


def test_what_would_flatter_a_dtype_is_said_or_left_out(tmp_path):
    few = Outcome(samples_us=[2.0, 2.0, 2.0])
    (choice,) = choices(
        store_run(tmp_path, {Problem(8, 8, 8, "fp16"): {"a": 8}, Problem(8, 8, 8, "fp8"): {"a": few}})
    )
    assert choice.lines() == ["Fastest: fp16 or fp8 at M=8.", "Timed without quantising A: fp8."]
    choice.best("fp8", 8)["timer"] = "eager"
    assert choice.table()[1][1][1].endswith("2.00 us")


def test_the_plot_and_the_page(tmp_path):
    run = made_up(tmp_path, label="<b>$x$")
    title, figure = next(figures(run))
    assert plot_stem(title) == "made-up-dtypes" and "speed only" in figure.get_suptitle()
    assert "without quantising" not in figure.get_suptitle()
    assert [3, 3, 40 / 44, 0.75] in [list(line.get_ydata()) for line in figure.axes[1].lines]
    page = write_report(run).read_text()
    assert all(
        text in page for text in ("&lt;b&gt;$x$ N=256 K=512", "wide 0.73x", "speed only", "gain over bf16")
    )


def test_a_slow_dtype_with_too_few_samples_is_not_among_the_fastest(tmp_path):
    times = {"bf16": 20, "fp16": 10, "fp32": Outcome(samples_us=[300.0] * 3)}
    (choice,) = choices(store_run(tmp_path, {Problem(8, 8, 8, d): {"a": us} for d, us in times.items()}))
    assert choice.lines() == ["Fastest: fp16 at M=8."]


def test_the_plot_names_the_dtypes_that_did_not_quantise_a_within_its_width(tmp_path):
    dtypes = ["int8", "int8_row", "fp8", "fp8_e5m2", "fp8_row", "fp8_block"]
    results = {Problem(m, 256, 512, dtype): {"a": 5} for dtype in ("bf16", *dtypes) for m in (32, 64)}
    _, figure = next(figures(store_run(tmp_path, results)))
    assert f"Timed without quantising A: {', '.join(dtypes)}." in " ".join(figure.get_suptitle().split())
    assert figure.texts[0].get_window_extent().width < figure.bbox.width


def section(output):
    return [
        line.rstrip() for line in re.search(r"Which dtype.*in each dtype\.", output, re.S)[0].splitlines()
    ]


@pytest.fixture
def printed(monkeypatch, capsys):
    def lines(run, columns):
        monkeypatch.setenv("COLUMNS", str(columns))
        print_run(plain_console(), run)
        return section(capsys.readouterr().out)

    return lines


def test_the_terminal_has_the_table_and_reads_no_markup(tmp_path, printed):
    run = made_up(tmp_path, label="[/b] [red]:smile:")
    (choice,) = choices(run)
    heading, title, *rest = printed(run, 120)
    assert heading.endswith("gain over bf16") and title == "[/b] [red]:smile: N=256 K=512"
    headers, rows = choice.table()
    assert [re.split("  +", line) for line in rest[:5]] == [headers, *rows]
    assert rest[5:] == [*choice.lines(), SPEED_ONLY]


def test_the_quant_suite_has_one_table_a_shape_in_80_columns(tmp_path, printed):
    def times(problem):
        us = 500 if problem.dtype == "bf16" else 400 if problem.quantize else 250 + problem.m / 2
        winner = "tilelang" if problem.m < 99 else "cublaslt"
        return {"tilelang": 9000, "cublaslt": 9000, winner: Outcome(samples_us=[us] * 7, flags=["overlap"])}

    run = store_run(tmp_path, {case.problem: times(case.problem) for case in load_suite("quant").cases})
    lines = printed(run, 80)
    assert max(map(len, lines)) <= 80 and len(lines) < 45
    row = "bf16_int4 *2.00x b *1.94x b *1.77x b *1.32x a *0.99x a *0.39x a"
    assert [" ".join(line.split()) for line in lines].count(row) == 3
    assert lines.count("Times in us; a = cublaslt, b = tilelang.") == 3
    assert "fp8_block quantize at M=512 to 2048." in " ".join(" ".join(lines).split())
    narrow = printed(run, 50)
    assert max(map(len, narrow)) <= 50 and "".join(narrow).count("*0.39x a") == 12


def test_shapes_whose_order_never_changes_take_a_line_each(printed):
    lines = printed(load_run(DECODE), 200)
    assert len(lines) == 7
    assert lines[1] == (
        "down N=13312 K=8896: bf16 *55.82-57.85 us (triton); fp16 *1.00x (triton); "
        "fp8_block *1.76-1.83x (tilelang)."
    )
    assert (
        lines[5]
        == "All these shapes: Fastest: fp8_block at M=1 to 40. Timed without quantising A: fp8_block."
    )


def test_of_many_shapes_those_whose_order_changes_come_first(tmp_path, printed):
    results = {
        Problem(m, n, 8, dtype): {"a": 10 if dtype == "bf16" else 20 if (n, m) == (10, 2) else 5}
        for n in range(1, 11)
        for m in (1, 2)
        for dtype in ("bf16", "fp16")
    }
    lines = printed(store_run(tmp_path, results, label="[/b]"), 120)
    assert (lines[1], lines[4].split()) == ("[/b] N=10 K=8", ["fp16", "a", "2.00x", "a", "0.50x"])
    assert lines[-3:-1] == [
        "[/b] N=7 K=8: bf16 10.00 us (a); fp16 2.00x (a). Fastest: fp16 at M=1 to 2.",
        "... and 2 more shapes; see gemmbench report.",
    ]


def test_compare_counts_only_its_providers_and_problems():
    text = " ".join(section(cli("compare", DECODE, "--providers=torch,deepgemm").stdout))
    assert "deepgemm" in text and "triton" not in text
    assert "Which dtype" not in cli("compare", DECODE, "--filter=dtype=bf16").stdout


def test_the_docs_show_real_output(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    page = (ROOT / "docs/reports.md").read_text(encoding="utf-8").partition("### Which dtype")[2]
    assert section(page) == section(cli("compare", DECODE, "--filter=label=qkv").stdout)
