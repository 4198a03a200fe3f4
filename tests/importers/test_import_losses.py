"""Nothing in a trace, log or table is lost without a word."""

import contextlib
import json

import pytest
import torch

from gemmbench import InputError, Problem, import_suite
from helpers import ROOT

CASES = ROOT / "tests/fixtures/import"
BF16, FP8 = "c10::BFloat16", "c10::Float8_e4m3fn"
MM = {Problem(8, 512, 256): 1}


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
        ("three-steps.json", MM, "has 3 steps, and the counts are those of one"),
        ("capture-trace-moe.json", MM, "cannot read them: vllm::moe_forward (1)"),
        ("convolution-cpu.json", MM, "cannot read them: aten::convolution (1)"),
        ("convolution-gpu.json", MM, "90.0% of kernel time in aten::cudnn_convolution"),
        ("inductor-frozen-cpu.json", MM, "cannot read them: mkl::_mkl_linear (1)"),
        ("inductor-template.json", MM, "do not look like GEMMs, such as triton_poi_"),
        ("all-reduce-as-gemm.json", MM, "do not look like GEMMs, such as all_reduce_kernel"),
        (
            "vllm-fused-experts.json",
            MM | {Problem(8, 128, 256, op="moe", experts=4, top_k=2): 1},
            "does not show the routing",
        ),
        ("tunableop-padded.csv", {Problem(16, 512, 256): 1}, "a leading dimension was padded"),
        ("inductor-autotune.log", {Problem(384, 1000, 128, layout="tn"): 1}, "dimension was padded"),
        ("aiter-untuned.log", {Problem(m, 512, 256, "fp8_block"): 1 for m in (16, 64, 128)}, "not count"),
        ("hipblaslt-results.csv", {Problem(16, 512, 256): 1}, "does not count calls"),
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
        (
            "vllm::w8a8_triton_block_scaled_mm_func",
            [A, ([512, 256], FP8), ([8, 2], "float"), ([4, 2], "float"), "[128, 128]", "15"],
            "fp8_block",
        ),
    ],
)
def test_the_servers_own_gemms(tmp_path, name, inputs, dtype):
    made = traced(tmp_path / "t", (name, inputs, "kernel"))
    assert counts(made) == {Problem(8, 512, 256, dtype, fast_accum=dtype != "fp8_block"): 1}
    assert made.warnings == ["the imported calls took 100.0% of the trace's kernel time"]


def experts_traced(path, name, gate_up, down, kind, *more):
    """4 tokens of size 512, each for 2 experts. This GPU has 8."""
    weights = [([8, *gate_up], kind), ([8, *down], kind)]
    inputs = [([4, 512], BF16), *weights, ([4, 2], "float"), ([4, 2], "int"), *more]
    return traced(path / "t", (name, inputs, "fused_moe_kernel"))


@pytest.mark.parametrize(
    "name", ["vllm::fused_experts", "vllm::inplace_fused_experts", "sglang::outplace_fused_experts"]
)
@pytest.mark.parametrize(
    ("kind", "more", "expected"),
    [
        (BF16, [], "bf16 moe 8 experts top 2"),
        (FP8, ["True", ([8, 2, 4], "float"), ([8, 4, 1], "float")], "fp8_block moe 8 experts top 2"),
        (BF16, [([16], "int")], "bf16 moe 8 experts top 1"),  # a map of two GPUs' experts
    ],
)
def test_fused_experts_are_one_layer(tmp_path, name, kind, more, expected):
    made = experts_traced(tmp_path, name, (256, 512), (512, 128), kind, *more)
    assert [str(case) for case in made.suite.cases] == [f"experts 4x128x512 {expected}"]
    assert ("each of 2 GPUs gets every token" in made.text) == expected.endswith("top 1")


@pytest.mark.parametrize(
    ("zeros", "dtype"), [([], "bf16_int4_sym"), ([([8, 128, 8], "unsigned char")], "bf16_int4")]
)
def test_fused_experts_with_two_weights_in_a_byte(tmp_path, zeros, dtype):
    scales = [([8, 256, 8], BF16), ([8, 512, 2], BF16)]
    op = ("vllm::fused_experts", (256, 256), (512, 64), "unsigned char")
    made = experts_traced(tmp_path, *op, *scales, *zeros)
    assert counts(made) == {Problem(4, 128, 512, dtype, scale_block=64, op="moe", experts=8, top_k=2): 1}
    with pytest.raises(InputError, match="packed or padded"):  # mxfp4, whose scales are bytes
        experts_traced(tmp_path, *op, ([8, 256, 16], "unsigned char"))


@pytest.mark.parametrize(
    ("up", "kind", "more", "reason"),
    [
        (128, BF16, [], "needs a gated activation"),
        (256, BF16, [([8, 256], BF16), ([8, 512], BF16)], "has no biases"),
        (256, FP8, [([8, 256, 1], "float")], "not fp8_row"),
    ],
)
def test_fused_experts_that_stay_two_gemms(tmp_path, up, kind, more, reason):
    made = experts_traced(tmp_path, "vllm::fused_experts", (up, 512), (512, 128), kind, *more)
    assert [(p.m, p.n, p.k, p.groups.count) for p in counts(made)] == [(8, up, 512, 8), (8, 512, 128, 8)]
    assert any("stay two grouped GEMMs" in warning and reason in warning for warning in made.warnings)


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
        "vllm::unified_attention, whose shapes gemmbench cannot read",
    }


def test_the_block_scaled_op_that_takes_16_bits(tmp_path):
    inputs = [([8, 256], BF16), ([512, 256], FP8), ([4, 2], "float"), "128", "False"]
    made = traced(tmp_path / "t", ("vllm::dynamic_flashinfer_deepgemm_blockscale_gemm", inputs, "kernel"))
    assert counts(made) == {Problem(8, 512, 256, "fp8_block"): 1}
    assert made.warnings[-1] == "the op also quantises A, which was left out (1 call)"


def test_both_of_inductors_templates_are_missing_gemms():
    missing = [
        text for text in import_suite(CASES / "inductor-template.json").warnings if "cannot read" in text
    ]
    assert [text.split()[7] for text in missing] == [
        "triton_tem_fused_addmm_gelu_0,",
        "triton_tem_fused_gelu_1,",
    ]


def test_a_custom_op_is_named_by_its_shapes_alone(tmp_path):
    made = traced(tmp_path / "t", CUTLASS, ("acme::project", [A, B], "k1"), ("acme::add", [A, A], "k2"))
    assert [("acme::project" in text, "acme::add" in text) for text in made.warnings[1:]] == [
        (True, False),
        (False, False),
    ]


@pytest.mark.parametrize(
    ("rows", "expected", "warning"),
    [([8, 8, 8], {8: 2}, "3 steps, and the counts are those of one"), ([8, 8, 2], {8: 4, 2: 2}, "differ")],
)
def test_the_steps_and_other_products_of_a_real_profile(tmp_path, rows, expected, warning):
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=9)
    with torch.profiler.profile(record_shapes=True, schedule=schedule) as profile:
        for m in [1, *rows]:
            for _ in range(2):
                torch.nn.functional.linear(torch.ones(m, 16), torch.ones(32, 16))
            torch.conv1d(torch.ones(1, 2, 8), torch.ones(2, 2, 3))
            torch.ones(4, 4) @ torch.ones(4)
            profile.step()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    made = import_suite(tmp_path / "trace.json")
    assert counts(made) == {Problem(m, 32, 16, "fp32"): count for m, count in expected.items()}
    assert made.warnings[1].endswith("cannot read them: aten::conv1d (3), aten::matmul (3)")
    assert warning in made.warnings[2]


@pytest.mark.parametrize(
    ("log", "expected", "left_out"),
    [
        (
            "[aiter] shape is M:1, N:64, K:32 dtype='torch.float16' otype='torch.float32' bias=False, x\n"
            "[aiter] shape is M:2, N:64, K:32, q_dtype_w:torch.float8_e4m3fnuz, not in /a/a8w8_tuned.csv\n"
            "[aiter] shape is M:3, N:64, K:32, not found tuned config in a4w4_blockscale_tuned_gemm.csv\n",
            [Problem(1, 64, 32, "fp16", "fp32"), Problem(2, 64, 32, "fp8_row")],
            "a4w4_blockscale_tuned_gemm.csv, whose dtype is unknown",
        ),
        (
            "r0: AUTOTUNE addmm(8x64, 8x32, 32x64)\nr0: strides: [0, 1], [32, 1], [1, 32]\n"
            "r0: dtypes: torch.float16, torch.float16, torch.float16\n"
            "AUTOTUNE bmm(3x8x32, 3x32x64)\nstrides: [32*s0, 32, 1], [2048, 64, 1]\n"
            "dtypes: torch.bfloat16, torch.bfloat16\n"
            "AUTOTUNE convolution(1x3x8x8, 4x3x3x3)\nstrides: [192, 64, 8, 1], [27, 9, 3, 1]\n"
            "dtypes: torch.float32, torch.float32\n",
            [Problem(8, 64, 32, "fp16"), Problem(8, 64, 32, layout="nn", batch=3)],
            "convolution, which gemmbench cannot read",
        ),
        (
            "Is supported 1 / Total solutions: 1\n"
            "[0]:transA,transB,grouped_gemm,batch_count,m,n,k,beta,a_type,b_type,d_type,us\n"
            "    N,T,0,2,64,8,32,1,f16_r,f16_r,f32_r, 4.5\n    --Solution index: 3\n"
            "[1]:transA,transB,grouped_gemm,m,n,k,a_type,b_type,d_type\n"
            "    N,N,1,64,8,32,f16_r,f16_r,f16_r\n",
            [Problem(8, 64, 32, "fp16", "fp32", "tn", batch=2, accumulate=True)],
            "a grouped GEMM",
        ),
    ],
)
def test_a_tuning_log_gives_each_shape_once(tmp_path, log, expected, left_out):
    (tmp_path / "log").write_text(log * 2)
    made = import_suite(tmp_path / "log")
    assert counts(made) == dict.fromkeys(expected, 1)
    assert made.warnings[-1].endswith(f"{left_out} (2 calls)")


def test_a_damaged_result_among_good_ones_is_refused(tmp_path):
    text = (CASES / "hipblaslt-results.csv").read_text()
    (tmp_path / "t.csv").write_text(text + text.splitlines()[1].replace("T,N", "?,N") + "\n")
    with pytest.raises(InputError, match=":3: cannot read this call: transA and transB must"):
        import_suite(tmp_path / "t.csv")


def test_a_cublaslt_call_with_a_damaged_matrix_is_refused(tmp_path):
    text = (CASES / "beta_unknown.log").read_text()
    before, _, after = text.partition("Bdesc=")
    (tmp_path / "log").write_text(f"{before}Bdesc={after.replace('rows=', 'r=', 1)}")
    with pytest.raises(InputError, match="cannot read this call: it lacks 'rows'"):
        import_suite(tmp_path / "log")


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("version", ["", "_v2"])
def test_fast_accum_follows_a_traces_argument(tmp_path, fast, version):
    a, b = (torch.ones(rows, 32).to(torch.float8_e4m3fn) for rows in (16, 48))
    one, options = torch.ones(()), {"use_fast_accum": fast}
    with torch.profiler.profile(record_shapes=True) as profile, contextlib.suppress(NotImplementedError):
        if version:  # the call is recorded even where a CPU cannot run it
            torch._scaled_mm_v2(a, b.T, [one], [0], [0], [one], [0], [0], None, torch.bfloat16, **options)
        else:
            torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16, **options)
    profile.export_chrome_trace(str(tmp_path / "t.json"))
    assert counts(import_suite(tmp_path / "t.json")) == {Problem(16, 48, 32, "fp8", fast_accum=fast): 1}


@pytest.mark.parametrize(("flag", "fast"), [("", False), (" fastAccumulationFlag=1", True)])
def test_fast_accum_follows_a_cublaslt_log(tmp_path, flag, fast):
    (tmp_path / "t.log").write_text(
        "[Trace][cublasLtMatmul] Adesc=[type=R_8F_E4M3 rows=256 cols=640] Bdesc=[type=R_8F_E4M3 rows=256 "
        f"cols=32] Ddesc=[type=R_16BF rows=640 cols=32] computeDesc=[transa=OP_T{flag}] beta=0\n"
    )
    assert counts(import_suite(tmp_path / "t.log")) == {Problem(32, 640, 256, "fp8", fast_accum=fast): 1}
