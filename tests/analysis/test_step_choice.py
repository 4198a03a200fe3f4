"""The table of step time, memory and error: its figures, and where it is shown."""

import csv
import io

import pytest
import torch

import gemmbench
from gemmbench import DTYPES, InputError, Scaled
from gemmbench.analysis.quant_error import quant_error
from gemmbench.analysis.server import server_time
from gemmbench.analysis.step_choice import step_choices
from gemmbench.measure.outcome import Outcome
from gemmbench.render.plots.figures import pictures
from gemmbench.render.step_text import choice_notes, choice_table
from gemmbench.render.text.markdown import markdown
from gemmbench.render.text.run import run_blocks
from gemmbench.suite.load import parse_suite
from helpers import cli, store_run

E2M1 = torch.tensor([-6, -4, -3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 6])


def fp4(values):
    return E2M1[(values[..., None] - E2M1).abs().argmin(-1)]


def directly(dtype, a, b):
    """With torch's own conversions, and each 4-bit format's usual quantiser."""
    recipe = DTYPES[dtype]
    if recipe.b_format.bits == 8:
        kind = getattr(torch, gemmbench.ELEMENTS[recipe.b].torch_name)
        a = Scaled.quantize(a, recipe.a_format, kind).dense() if recipe.a_format.scale else a
        return a, Scaled.quantize(b, recipe.b_format, kind).dense()
    groups = b.reshape(-1, recipe.b_format.block[1])
    low, high = groups.aminmax(dim=1)
    largest = groups.abs().amax(1, keepdim=True)
    if dtype.endswith("int4"):
        scale = (high - low) / 15
        groups = torch.fake_quantize_per_channel_affine(groups, scale, (-low / scale).round().int(), 0, 0, 15)
    elif dtype.endswith("sym"):
        groups = torch.fake_quantize_per_channel_affine(groups, largest[:, 0] / 7.5, 0 * low.int(), 0, -8, 7)
    else:
        overall = largest.max() / (6 * 448)
        nv = (largest / 6 / overall).to(torch.float8_e4m3fn).float() * overall
        scale = nv if dtype == "bf16_nvfp4" else 2 ** (largest.log2().floor() - 2)
        groups = fp4(groups / scale) * scale
    return a, groups.reshape(b.shape)


@pytest.mark.parametrize("dtype", [name for name, recipe in DTYPES.items() if recipe.scaled])
def test_quant_error_is_that_of_a_direct_computation(dtype):
    a, b = torch.randn(2, 256, 4096, generator=torch.Generator().manual_seed(1)).bfloat16().float()
    narrow_a, narrow_b = directly(dtype, a, b)
    error = (narrow_a @ narrow_b.T - a @ b.T).norm() / (a @ b.T).norm()
    assert quant_error(DTYPES[dtype]) == pytest.approx(error.item(), rel=0.015)


SUITE = """
name: "m, 2: x"
dtypes: [bf16, fp8_block, bf16_int4]
tokens: m
shapes:
  - {label: up, m: [1, 64], n: 1024, k: 256, quantize: true, count: 10}
  - {label: head, m: [1, 64], n: 512, k: 256, dtype: bf16, count: 1}
"""


def vllm(us, kernel, picks):
    return Outcome(samples_us=[us] * 7, config=f"kernel={kernel} vllm_picks={picks}")


@pytest.fixture
def run(tmp_path):
    suite, no = parse_suite(SUITE), "unsupported"
    times = {  # torch, triton, deepgemm, vllm
        ("up", 1, "bf16"): (20, 18, no, no),
        ("up", 64, "bf16"): (30, 31, no, no),
        ("up", 1, "fp8_block"): (no, 8, 12, vllm(10, "cutlass", "flashinfer")),
        ("up", 64, "fp8_block"): (no, 19, 16, vllm(14, "cutlass", "deepgemm")),
        ("up", 1, "bf16_int4"): (no, 6, no, vllm(3, "marlin", "machete")),
        ("up", 64, "bf16_int4"): (no, 50, no, vllm(40, "machete", "machete")),
        ("head", 1, "bf16"): (25, 20, no, no),
        ("head", 64, "bf16"): (40, 45, no, no),
    }
    names = ("torch", "triton", "deepgemm", "vllm")
    results = {
        case.problem: dict(zip(names, times[case.label, case.problem.m, case.problem.dtype], strict=True))
        for case in suite.cases
    }
    return store_run(tmp_path, results, suite=suite.to_dict())


def test_the_table_and_what_the_server_would_take(run):
    (choice,) = step_choices(run)
    assert [row[:6] for row in choice_table(choice).rows] == [
        ("1", "bf16", "triton", "0.200", "1.00x", "0.225"),
        ("1", "fp8_block", "triton", "0.100", "2.00x", "-"),
        ("1", "bf16_int4", "vllm triton", "0.050", "4.00x", ">0.055"),
        ("64", "bf16", "torch", "0.340", "1.00x", "0.340"),
        ("64", "fp8_block", "vllm torch", "0.180", "1.89x", "0.200"),
        ("64", "bf16_int4", "vllm torch", "0.440", "0.77x", "0.440"),
    ]
    notes = " ".join(choice_notes(choice))
    assert all(
        words in notes for words in ("lower bound", "no time for flashinfer", "not a model's accuracy")
    )
    assert "without quantising" not in notes
    (without,) = step_choices(run, ["torch", "triton"])
    assert "vllm ms" not in choice_table(without).headers
    assert [line.step_us for line in without.lines[:3]] == [200, 100, 80]


@pytest.mark.parametrize(("kernels", "us"), [(["marlin", "machete"], 50), (["marlin"], None)])
def test_of_pinned_rows_only_the_picked_kernel_counts(kernels, us):
    common = {"provider": "vllm", "flags": ""}
    rows = [
        common | {"config": f"kernel={name} vllm_picks=machete", "pins": f"kernel={name}", "latency_us": time}
        for name, time in zip(kernels, (3, 5), strict=False)
    ]
    found = server_time("vllm", [(gemmbench.Problem(1, 128, 128, "bf16_int4"), 10, rows)], ["vllm"])
    assert (found.us, found.at_least) == (us, False)


def test_the_csv_and_the_plot_have_the_same_figures(run):
    rows = list(csv.DictReader(io.StringIO(gemmbench.export(run, "steps"))))
    assert list(rows[0])[:5] == ["tokens", "dtype", "step_us", "weight_bytes", "quant_error"]
    assert [(row["tokens"], float(row["step_us"])) for row in rows[2:4]] == [("1", 50), ("64", 340)]
    assert [round(float(row["quant_error"]), 2) for row in rows[:3]] == [0, 0.04, 0.1]
    times, gains = next(pictures(run)).charts
    assert [point.y for point in times.panels[0].points["bf16_int4"]] == [0.05, 0.44]
    assert gains.panels[0].points["fp8_block"][0].y == 2


def test_run_ends_with_it_and_compare_and_the_report_open_with_it(run):
    heading = "GEMM time, memory and error"
    assert heading in markdown(run_blocks(run)).rpartition("###")[2]
    assert heading in cli("compare", run.path).stdout.splitlines()[0]
    assert heading in gemmbench.write_report(run).read_text().split("<h2")[1]


def test_a_step_with_a_gap_has_no_figures(run):
    (choice,) = step_choices(run.filtered("dtype=bf16"))
    assert [(line.step_us, line.weight_bytes) for line in choice.lines[1:3]] == [(None, None)] * 2
    (choice,) = step_choices(run, ["torch", "deepgemm"])
    assert choice.lines[2].step_us is choice.lines[2].gain is None
    assert "No total for bf16_int4: no provider has a time for up 1x1024x256 bf16_int4." in choice_notes(
        choice
    )
    with pytest.raises(InputError, match="no whole model step"):
        gemmbench.export(run, "steps", filter="label=up")


def weight_bytes(folder, suite):
    run = store_run(folder, {case.problem: {"a": 1.0} for case in suite.cases}, suite=suite.to_dict())
    return {line.dtype: line.weight_bytes for line in step_choices(run)[0].lines}


def test_memory_is_that_of_the_published_checkpoints(tmp_path):
    found = weight_bytes(tmp_path, gemmbench.load_suite("qwen3-8b-dtypes"))
    # The weight files of Qwen/Qwen3-8B, -FP8 and -AWQ. They also hold the embedding and the norms, in bf16.
    files = {"bf16": 16_381_470_720, "fp8_block": 9_436_628_784, "bf16_int4": 6_098_581_864}
    others = 2 * (151_936 * 4096 + 36 * (2 * 4096 + 2 * 128) + 4096)
    expected = {dtype: size - others for dtype, size in files.items()}
    assert {dtype: found[dtype] for dtype in files} == pytest.approx(expected, rel=2e-4)


def test_memory_counts_idle_experts_and_no_gradients(tmp_path):
    shapes = "{label: e, n: 8, k: 16, groups: [1, 0, 0], count: 2}, {label: e_wgrad, m: 8, n: 16, k: 1}"
    suite = parse_suite(f"tokens: 1\nshapes: [{shapes}]")
    assert weight_bytes(tmp_path, suite) == {"bf16": 2 * 3 * 8 * 16 * 2}
