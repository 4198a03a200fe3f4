"""--nearby: which sizes it adds, and which of them it names."""

from gemmbench import Problem, Suite, load_run
from gemmbench.analysis.nearby import nearby_sizes
from gemmbench.analysis.winners import case_results
from gemmbench.render.text.markdown import markdown
from gemmbench.render.text.run import run_blocks
from gemmbench.suite.load import parse_suite
from gemmbench.suite.nearby import with_nearby
from helpers import QUICK, cli, store_run


def added(problem):
    return [(case.problem.n, case.problem.k) for case in with_nearby(Suite.of([problem])).cases[1:]]


def test_the_sizes_that_are_added():
    assert added(Problem(8, 50257, 768)) == [(50264, 768), (50304, 768), (50432, 768)]
    assert added(Problem(4096, 4096, 4096)) == []
    assert added(Problem(8, 250, 255)) == [(256, 255), (250, 256), (256, 256)]


def test_a_models_steps_stay_as_they_are():
    suite = parse_suite("shapes: [{m: 1, n: 250, k: 256, count: 3}, {m: 1, n: 256, k: 256, count: 2}]")
    assert with_nearby(suite).to_dict()["steps"][0]["calls"] == [[0, 3], [2, 2]]


def test_only_sizes_that_take_clearly_less_time_are_named(tmp_path):
    suite = with_nearby(Suite.of([Problem(8, 130, 256)], "made-up"))
    # At 256 the rate is the best by far, but the time is longer.
    times = {130: (100, 50), 136: (60, 49.5), 192: ("wrong", 40), 256: (101, 51)}
    results = {c.problem: dict(zip("ab", times[c.problem.n], strict=True)) for c in suite.cases}
    stored = store_run(tmp_path, results, suite=suite.to_dict())
    for row in stored.rows:
        row["suite"] = suite.cases[row["case"]].suite
    nearby = nearby_sizes(case_results(stored.rows), "a")
    assert [(p.padded.case.problem.n, p.gain, p.baseline_gain) for p in nearby.faster] == [
        (192, 1.25, None),
        (136, None, 100 / 60),
    ]
    text = markdown(run_blocks(stored))
    assert "| 8x130x256 bf16 | N=192 | b | 50.00 | 40.00 | 1.25x | - |" in text
    assert "8x256x256" not in text


def test_the_flag_measures_them(tmp_path):
    flags = ["--nearby", "--device=cpu", "--providers=torch", "--dtype=fp32", *QUICK]
    printed = cli("run", "--shape=4x250x256", "--shape=4x256x512", *flags, "--out", tmp_path).stdout
    run = load_run(tmp_path)
    assert [(row["suite"], row["n"], row["status"]) for row in run.rows] == [
        ("custom", 250, "ok"),
        ("custom nearby", 256, "ok"),
        ("custom", 256, "ok"),
    ]
    assert "Padded sizes that take less time" in printed
    assert "of 1 " in printed.partition("Padded sizes")[2]
