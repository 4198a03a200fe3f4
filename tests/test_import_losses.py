"""Nothing in a trace, log or table is lost without a word."""

import json
from pathlib import Path

import pytest

from gemmbench import Groups, InputError, Problem, import_suite

CASES = Path(__file__).parent / "fixtures/import"
BF16, FP8 = "c10::BFloat16", "c10::Float8_e4m3fn"


def counts(made):
    return {case.problem: case.count for case in made.suite.cases}


@pytest.mark.parametrize(
    ("name", "expected", "warning"),
    [
        ("graph_replay.json", {Problem(8, 512, 64): 1}, "85.7% of kernel time ran from a CUDA graph"),
        ("custom_moe_op.json", {Problem(8, 512, 64): 1}, "88.2% of kernel time in vllm::moe_forward"),
        ("beta_unknown.log", {Problem(m, 96, 48, "fp16", layout="nn"): 1 for m in (8, 24)}, "0 is assumed"),
        ("profile_mask64.yaml", {Problem(8, 64, 128): 3}, ""),
        ("rocblas.log", {Problem(8, 64, 128, "fp32"): 1}, ""),
        ("batch_b.csv", {Problem(8, 64, 128, batch=4): 1}, "no dtype column"),
        ("outdtype.csv", {Problem(8, 64, 128, "bf16", "fp32"): 1}, ""),
    ],
)
def test_what_is_read_and_said(name, expected, warning):
    made = import_suite(CASES / name)
    assert counts(made) == expected
    assert warning in made.warnings[-1] if warning else made.warnings == []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("graph_only.json", "profile without CUDA graphs"),
        ("q_dtype.csv", ":1: these columns change the problem, and cannot be read: q_dtype_w"),
        ("cutlass_like.csv", "cannot be read: a, b, c, d, beta"),
    ],
)
def test_what_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        import_suite(CASES / name)


def test_rocblas_calls_that_are_not_plain_gemms(tmp_path):
    (tmp_path / "log").write_text(
        "./rocblas-bench -f gemv -r f32_r --transposeA N -m 64 -n 8\n"
        "./rocblas-bench -f gemm_strided_batched -r f16_r -m 64 -n 8 -k 32 --lda 80 --batch_count 3\n"
        "- { rocblas_function: \"rocblas_sgemm\", transA: 'T', transB: 'N', M: 4, N: 2, K: 8, "
        "call_count: 5 }\n"
    )
    made = import_suite(tmp_path / "log")
    assert counts(made) == {Problem(8, 64, 32, "fp16", layout="nn", batch=3): 1, Problem(2, 4, 8, "fp32"): 5}
    assert made.warnings == [
        "left out: gemv, which is not a GEMM (1 call)",
        "a leading dimension was padded, and is measured without the padding (1 call)",
    ]


def test_a_table_takes_several_dtypes(tmp_path):
    (tmp_path / "t.csv").write_text("m,n,k,dtype\n8,64,128,\n8,32,128,fp32\n")
    steps = import_suite(tmp_path / "t.csv", dtype=["fp16", "fp8"]).suite.steps
    assert [[key[2].dtype for key, _ in step.calls] for step in steps] == [["fp16", "fp32"], ["fp8", "fp32"]]


def traced(path, *ops):
    """Each op is a name, its inputs as (shape, type) or a scalar, and the name of its kernel of 10 us."""
    events = []
    for index, (name, inputs, kernel) in enumerate(ops):
        tensors = [([], "Scalar") if isinstance(given, str) else given for given in inputs]
        args = {
            "Input Dims": [shape for shape, _ in tensors],
            "Input type": [kind for _, kind in tensors],
            "Concrete Inputs": [given if isinstance(given, str) else "" for given in inputs],
        }
        common = {"ph": "X", "pid": 1, "tid": 1, "ts": 100 * index + 1, "args": {"correlation": index}}
        events += [
            common | {"cat": "kernel", "name": kernel, "dur": 10, "tid": 7},
            common | {"cat": "cpu_op", "name": name, "ts": 100 * index, "dur": 50, "args": args},
            common | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "dur": 1},
        ]
    path.write_text(json.dumps({"traceEvents": events}))
    return import_suite(path)


A, B, OUT = ([8, 256], FP8), ([256, 512], FP8), ([8, 512], BF16)
CUTLASS = ("_C::cutlass_scaled_mm", [OUT, A, B, ([8, 1], "float"), ([512, 1], "float"), ""], "cutlass_3x")


@pytest.mark.parametrize(
    ("name", "inputs", "dtype"),
    [
        (*CUTLASS[:2], "fp8_row"),
        ("_C::cutlass_scaled_mm", [OUT, A, B, ([], "float"), ([1], "float"), ""], "fp8"),
        (
            "sgl_kernel::fp8_blockwise_scaled_mm",
            [A, B, ([8, 2], "float"), ([2, 4], "float"), "15"],
            "fp8_block",
        ),
        (
            "vllm::fp8_gemm_nt_op",
            [A, ([8, 2], "float"), ([512, 256], FP8), ([4, 2], "float"), OUT],
            "fp8_block",
        ),
    ],
)
def test_the_servers_own_gemms(tmp_path, name, inputs, dtype):
    made = traced(tmp_path / "t", (name, inputs, "kernel"))
    assert counts(made) == {Problem(8, 512, 256, dtype): 1}
    assert made.warnings == ["the imported calls took 100.0% of the trace's kernel time"]


@pytest.mark.parametrize(
    ("kind", "more", "dtype", "gpus"),
    [(BF16, [], "bf16", 1), (FP8, ["True", ([16], "int"), ([8, 2, 4], "float")], "fp8_block", 2)],
)
def test_fused_experts(tmp_path, kind, more, dtype, gpus):
    weights = [([8, 256, 512], kind), ([8, 512, 128], kind)]
    inputs = [([4, 512], BF16), *weights, ([4, 2], "float"), ([4, 2], "int"), *more]
    groups = Groups.routed(4, 8 * gpus, 2, gpus)
    assert counts(traced(tmp_path / "t", ("vllm::inplace_fused_experts", inputs, "fused_moe_kernel"))) == {
        Problem(sum(groups.rows), n, k, dtype, groups=groups): 1 for n, k in ((256, 512), (512, 128))
    }


def test_all_kernel_time_is_accounted_for(tmp_path):
    made = traced(
        tmp_path / "t",
        CUTLASS,
        ("_C::gptq_marlin_gemm", [A], "Marlin"),
        ("sgl_kernel::fp8_scaled_mm", [A], "cutlass_3x"),
        ("aten::empty", [], "void deep_gemm::sm90_fp8_gemm<128>(int)"),
        ("vllm::unified_attention", [], "cutlass::FlashAttnFwd"),
    )
    assert made.warnings[0] == "the imported calls took 20.0% of the trace's kernel time"
    assert {
        warning.removeprefix("not imported: 20.0% of kernel time in ") for warning in made.warnings[1:5]
    } == {
        "_C::gptq_marlin_gemm, whose shapes gemmbench cannot read",
        "calls that were left out: sgl_kernel::fp8_scaled_mm with inputs that gemmbench does not know",
        "deep_gemm::sm90_fp8_gemm, launched by no op with shapes",
        "kernels that do not look like GEMMs, such as cutlass::FlashAttnFwd",
    }
