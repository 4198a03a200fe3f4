"""Which dtype is fastest at which M: the table, its lines, the plot and the page."""

from gemmbench import Groups, Problem, write_report
from gemmbench.measure.outcome import Outcome
from gemmbench.report.case_results import case_results
from gemmbench.report.dtype_choice import dtype_choices
from gemmbench.report.plots import figures
from gemmbench.store.ownership import plot_stem
from helpers import store_run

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
    assert [3, 3, 40 / 44, 0.75] in [list(line.get_ydata()) for line in figure.axes[1].lines]
    page = write_report(run).read_text()
    assert all(
        text in page for text in ("&lt;b&gt;$x$ N=256 K=512", "wide 0.73x", "speed only", "gain over bf16")
    )
