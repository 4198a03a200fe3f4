"""Which dtype is fastest at which M: the table, its lines, the terminal, the plot and the page."""

import re

import pytest

from gemmbench import Groups, Problem, load_run, write_report
from gemmbench.analysis.dtype_choice import dtype_choices
from gemmbench.analysis.winners import case_results
from gemmbench.measure.outcome import Outcome
from gemmbench.render.dtype_text import SPEED_ONLY, dtype_lines, dtype_table
from gemmbench.render.plots.figures import pictures, svg
from gemmbench.render.text.run import run_blocks
from gemmbench.render.text.terminal import show
from helpers import ROOT, cli, store_run

DECODE = ROOT / "results/checks/h200/repeat/forward"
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
    assert dtype_table(choice)[:2] == (
        ["dtype", "M=1", "M=16", "M=256", "M=2048"],
        [
            ["bf16", "fast 30.00 us", "fast 33.00 us", "wide 40.00 us", "wide 300.0 us"],
            ["bf16_int4", "fast 3.00x", "fast 3.00x", "wide 0.91x", "wide 0.75x"],
            ["bf16_mxfp4", "fast 2.97x", "fast 3.00x", "wide 0.99x", "wide 0.73x"],
            ["fp8_row quantize", "fast 1.50x", "-", "wide 1.60x", "wide 1.50x"],
        ],
    )
    assert dtype_lines(choice) == [
        "Fastest: bf16_int4 = bf16_mxfp4 (a tie) at M=1 to 16; fp8_row quantize at M=256 to 2048.",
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
    assert dtype_lines(choice) == ["Fastest: fp16 or fp8 at M=8.", "Timed without quantising A: fp8."]
    choice.best("fp8", 8)["timer"] = "eager"
    assert dtype_table(choice)[1][1][1].endswith("2.00 us")


def test_the_plot_and_the_page(tmp_path):
    run = made_up(tmp_path, label="<b>$x$")
    picture = next(pictures(run))
    assert picture.title == "made-up dtypes" and "speed only" in svg(picture, run)
    assert "without quantising" not in svg(picture, run)
    assert [point.y for point in picture.charts[0].panels[1].points["bf16_int4"]] == [3, 3, 40 / 44, 0.75]
    page = write_report(run).read_text()
    assert all(
        text in page for text in ("&lt;b&gt;$x$ N=256 K=512", "wide 0.73x", "speed only", "gain over bf16")
    )


def test_a_slow_dtype_with_too_few_samples_is_not_among_the_fastest(tmp_path):
    times = {"bf16": 20, "fp16": 10, "fp32": Outcome(samples_us=[300.0] * 3)}
    (choice,) = choices(store_run(tmp_path, {Problem(8, 8, 8, d): {"a": us} for d, us in times.items()}))
    assert dtype_lines(choice) == ["Fastest: fp16 at M=8."]


def test_the_plot_names_the_dtypes_that_did_not_quantise_a(tmp_path):
    dtypes = ["int8", "int8_row", "fp8", "fp8_e5m2", "fp8_row", "fp8_block"]
    results = {Problem(m, 256, 512, dtype): {"a": 5} for dtype in ("bf16", *dtypes) for m in (32, 64)}
    run = store_run(tmp_path, results)
    text = " ".join(re.findall(">([^<]*)</text>", svg(next(pictures(run)), run)))
    assert f"Timed without quantising A: {', '.join(dtypes)}." in text


def section(output):
    return [
        line.rstrip() for line in re.search(r"Which dtype.*in each dtype\.", output, re.S)[0].splitlines()
    ]


@pytest.fixture
def printed(monkeypatch, capsys):
    def lines(run, columns):
        monkeypatch.setenv("COLUMNS", str(columns))
        show(run_blocks(run))
        return section(capsys.readouterr().out)

    return lines


def test_the_terminal_has_the_table_and_reads_no_markup(tmp_path, printed):
    run = made_up(tmp_path, label="[/b] [red]:smile:")
    (choice,) = choices(run)
    _, title, *rest = printed(run, 200)
    assert title == "[/b] [red]:smile: N=256 K=512: the fastest provider, and the gain over bf16"
    headers, rows, *_ = dtype_table(choice)
    assert [re.split("  +", line) for line in rest[:5]] == [headers, *rows]
    assert rest[5:] == [" ".join(dtype_lines(choice)), SPEED_ONLY]


def test_shapes_with_the_same_answer_share_a_line(printed):
    assert printed(load_run(DECODE), 200)[1:-1] == [
        "down N=13312 K=8896, gate_up N=17792 K=13312, qkv N=1920 K=13312, o N=13312 K=1664: "
        "Fastest: fp8_block at M=1 to 40. Timed without quantising A: fp8_block."
    ]


def test_a_dtype_that_wins_later_is_not_called_the_fastest_where_it_ties(tmp_path):
    times = {"bf16": (10, 12), "fp16": (10.05, 12), "fp32": (10.1, 9)}
    results = {Problem(m, 8, 8, d): {"a": us} for d in times for m, us in enumerate(times[d], 1)}
    (choice,) = choices(store_run(tmp_path, results))
    assert dtype_lines(choice) == ["Fastest: bf16 = fp16 = fp32 (a tie) at M=1; fp32 at M=2."]


def test_the_head_of_each_real_table_is_among_the_dtypes_named():
    for choice in choices(load_run(ROOT / "results/reference/quant")):
        for m in choice.sizes:
            assert min(choice.results, key=lambda d: choice.best(d, m)["latency_us"]) in choice.fastest(m)


def test_compare_counts_only_its_providers_and_problems():
    text = " ".join(section(cli("compare", DECODE, "--providers=torch,deepgemm", "--all").stdout))
    assert "deepgemm" in text and "triton" not in text
    assert "Which dtype" not in cli("compare", DECODE, "--filter=dtype=bf16").stdout
