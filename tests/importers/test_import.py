import codecs
import contextlib
import gzip
import tracemalloc

import pytest
import torch
from hypothesis import given, strategies as st

from gemmbench import InputError, Problem, import_suite, load_suite
from gemmbench.store.table import PROBLEM_COLUMNS, format_csv
from gemmbench.suite.load import shipped_suites
from helpers import ROOT, cli

TRACES = ROOT / "tests/fixtures/traces"
LINEAR, MM = Problem(24, 1536, 512), Problem(96, 208, 320, "fp16", layout="nn")
SCALED, BMM = Problem(32, 640, 256, "fp8"), Problem(48, 80, 128, layout="nn", batch=6)


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    path = tmp_path_factory.mktemp("import") / "no-extension"

    def load(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return import_suite(path, **options)

    return load


def counts(made):
    return {case.problem: case.count for case in made.suite.cases}


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["plain", "bom", "gzip", "utf-16"],
)
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cublaslt.log", {LINEAR: 3, MM: 1, SCALED: 1, BMM: 1}),
        ("torch_trace.json", {LINEAR: 3, MM: 1, SCALED: 1, BMM: 1}),
        ("tunableop_untuned0.csv", {LINEAR: 1, MM: 1, BMM: 1}),
    ],
)
def test_real_recordings_of_one_program(imported, name, expected, save):
    data = save((TRACES / name).read_text())
    if name.endswith(".json") and data.startswith(codecs.BOM_UTF16):
        with pytest.raises(InputError, match="utf-16 text; save it as UTF-8"):
            imported(data)
        return
    made = imported(data)
    assert counts(made) == expected
    assert any("bias" in warning for warning in made.warnings)


def test_hipblaslt_commands(imported):
    made = imported(
        "starting up\n"
        "hipblaslt-bench --api_method c -m 96 -n 2 -k 64 --alpha 1.0 --beta 0.000000 --transA N "
        "--transB N --batch_count 1  --a_type bf16_r --b_type bf16_r --c_type bf16_r --d_type bf16_r \n"
        "[rank0] hipblaslt-bench -m 32 -n 8 -k 16 --beta 1 --transA T --transB N --scaleA 2 "
        "--scaleB 2 --bias_vector "
        "--a_type f8_fnuz_r --b_type f8_fnuz_r --d_type bf16_r --solution_index -21\n"
        "hipblaslt-bench -m 32 -n 8 -k 16 --a_type f6_r --b_type f6_r --d_type f16_r\n"
        "hipblaslt-bench -m 32 -n"
    )
    assert counts(made) == {
        Problem(2, 96, 64, layout="nn"): 1,
        Problem(8, 32, 16, "fp8_row", accumulate=True): 1,
    }
    assert made.warnings == [
        "left out: line 5, which was cut short",
        "the bias or activation was left out (1 call)",
        "left out: unknown dtype f6_r x f6_r (1 call)",
    ]


def test_tunableop_in_its_other_spellings(imported):
    made = imported(
        "Validator,PT_VERSION,2.2.0\n"
        "GemmTunableOp_float_NT,nt_25088_4096_64,Gemm_Hipblaslt_1219,1.262\n"
        "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,"
        "tn_64_8_32_ld_32_32_64_rw_1_bias_None,Default,0.1\n"
        "GemmTunableOp_double_NN,nn_1_2_3\n"
    )
    assert counts(made) == {
        Problem(4096, 25088, 64, "fp32", layout="tn"): 1,
        Problem(8, 64, 32, "fp8_row"): 1,
    }
    assert "left out: unknown dtype double x double (1 call)" in made.warnings


def profiled(path, work, shapes=True):
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=shapes
    ) as profile:
        work()
    profile.export_chrome_trace(str(path))
    return path


def test_a_fresh_trace_counts_each_product_once(tmp_path):
    def work():
        torch.nn.functional.linear(torch.ones(2, 3, 16), torch.ones(8, 16))
        torch.ones(16, 4).T @ torch.ones(16, 8)
        torch.ones(4, 32, 24) @ torch.ones(4, 24, 40)
        torch.addmm(torch.ones(4, 8), torch.ones(4, 16), torch.ones(16, 8))
        with torch.autocast("cpu"):
            torch.mm(torch.ones(1, 16), torch.ones(8, 16).T)

    assert counts(import_suite(profiled(tmp_path / "t.json", work))) == {
        Problem(6, 8, 16, "fp32"): 1,
        Problem(4, 8, 16, "fp32", layout="tn"): 1,
        Problem(32, 40, 24, "fp32", layout="nn", batch=4): 1,
        Problem(4, 8, 16, "fp32", layout="nn", accumulate=True): 1,
        Problem(1, 8, 16, "bf16"): 1,
    }
    with pytest.raises(InputError, match="record_shapes=True"):
        import_suite(profiled(tmp_path / "bare.json", work, shapes=False))


def test_a_long_log_is_not_held_in_memory(tmp_path):
    chatter = ("chatter " * 100 + "\n") * 2_000
    (tmp_path / "log").write_text(chatter + (TRACES / "cublaslt.log").read_text() * 5_000)
    tracemalloc.start()
    made = import_suite(tmp_path / "log")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counts(made)[LINEAR] == 15_000
    assert peak < (tmp_path / "log").stat().st_size / 3


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k,dtype,count\n1,4096,1024,fp16,2\n",
        "\ufeffMy shapes\r\n\r\n K ; N ; M ; DType ; Note\r\n"
        "1024;4096,0;1;Half;x\r\n;;;;\r\n1024;4 096;1;torch.float16;\r\n",
        '"m"\t"n"\t"k"\t"Data Type"\n"1"\t"4,096"\t1024.0\tfloat16\nm\tn\tk\tData Type\n1\t4096\t1024\tFP16',
        "sep=,\nshape,dtype,calls\n1x4096x1024,fp16,2\n# the end\n",
    ],
)
def test_tables_as_people_save_them(imported, text):
    assert counts(imported(text)) == {Problem(1, 4096, 1024, "fp16"): 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\nm,n,k\n1,2,3\n\n1,0,3\n", ":5: n: must be a whole number"),
        ("m,n,k\n1,2,-3\n", ":2: k: must be a whole number"),
        ("m,n,k\n1.5,2,3\n", ":2: m: must be a whole number"),
        ("m;n;k\n1;4,096;3\n", ":2: n: .*plain digits"),
        ("m,n,k\n1,4.096,3\n", ":2: n: .*plain digits"),
        ("m,n,k\n1,4,096,3\n", ":2: 4 cells under 3 columns"),
        ("m,n,k\n1,,3\n", ":2: the key n is missing"),
        ("m,n,k,M\n", ":1: the column m is there twice"),
        ("m,n,kk\n", ":1: the header has no column k"),
        ("m,n,k,dtpye\n", ":1: unknown column 'dtpye' .did you mean 'dtype'"),
        ("m,n,k,transA\n", "row-major or column-major"),
        ("m,n,k,dtype\n1,2,3,fp16\n1,2,3,\n", ":3: the dtype is empty"),
        ("m,n,k\n", "no GEMM to import"),
        (
            "label,m,n,k\ngr\u00f6\u00dfe,1,2,3\n".encode("cp1252"),
            ":2: not utf-8 text; save the file as UTF-8",
        ),
        (b'{"traceEvents": [{"name": "\xff"}]}', "drop them with iconv"),
        ("hello", ":1: not a format that can be imported"),
        ('{"traceEvents": [{"ph"', "not valid JSON"),
        (gzip.compress(b"m,n,k\n1,2,3\n", mtime=0)[:-12], "ended before"),
    ],
)
def test_bad_input_names_the_place_and_the_cause(imported, text, message):
    with pytest.raises(InputError, match=message):
        imported(text)


@pytest.mark.parametrize("name", shipped_suites())
def test_a_suites_cases_come_back_from_csv(imported, name):
    cases = load_suite(name).cases
    made = imported(format_csv((case.columns() for case in cases), PROBLEM_COLUMNS))
    assert [(case.problem, case.count) for case in made.suite.cases] == [
        (case.problem, case.count) for case in cases
    ]


sizes = st.integers(1, 10**6)
labels = (
    st.text("ab =+'\"#:,;{}[]*&!%-@\u00e9", min_size=1).map(lambda text: " ".join(text.split())).filter(bool)
)


@given(sizes, sizes, sizes, labels, st.permutations(["m", "n", "k", "label"]))
def test_any_column_order_and_any_label(imported, m, n, k, label, order):
    (case,) = imported(format_csv([{"m": m, "n": n, "k": k, "label": label}], order)).suite.cases
    assert (case.problem, case.label) == (Problem(m, n, k), label)


@given(sizes, sizes, sizes, st.sampled_from("nt"), st.sampled_from("nt"))
def test_column_major_logs_swap_m_with_n_and_the_transposes(imported, m, n, k, a, b):
    rows, columns = (m, k) if a == "n" else (k, m)
    for line in (
        f"GemmTunableOp_Half_{a.upper()}{b.upper()},{a}{b}_{m}_{n}_{k}",
        f"hipblaslt-bench -m {m} -n {n} -k {k} --transA {a.upper()} --transB {b.upper()} -r f16_r",
        f"[Trace][cublasLtMatmul] Adesc=[type=R_16F rows={rows} cols={columns}] Bdesc=[type=R_16F] "
        f"Ddesc=[type=R_16F rows={m} cols={n}] "
        f"computeDesc=[transa=OP_{a.upper()} transb=OP_{b.upper()}] beta=0",
    ):
        assert counts(imported(line + "\n")) == {Problem(n, m, k, "fp16", layout=b + a): 1}


@given(
    st.sampled_from(sorted(path.name for path in TRACES.iterdir())),
    st.floats(0, 1),
    st.integers(0, 30),
    st.binary(max_size=3),
)
def test_a_damaged_recording_gives_a_suite_or_an_input_error(imported, name, where, length, junk):
    data = (TRACES / name).read_bytes()
    cut = int(where * len(data))
    with contextlib.suppress(InputError):
        assert imported(data[:cut] + junk + data[cut + length :]).suite.cases


def test_the_command(tmp_path):
    words = ["import", TRACES / "cublaslt.log", "-o", tmp_path / "mine.yaml"]
    done = cli(*words)
    assert (done.returncode, "warning: the bias" in done.stderr) == (0, True)
    assert (load_suite(tmp_path / "mine.yaml").name, cli(*words).returncode) == ("mine", 2)
    assert "--tp does not apply to a cuBLASLt log" in cli("import", TRACES / "cublaslt.log", "--tp", 2).stderr
    assert "gemmbench import" in cli("run", TRACES / "cublaslt.log").stderr


@pytest.mark.parametrize("line", ["\x1b[32m{}\x1b[0m,{}", "[rank0] {},{}"])
def test_no_tunableop_line_is_dropped_silently(imported, line):
    first = "GemmTunableOp_Half_NN,nn_208_96_320_ld_208_320_208\n"
    second = line.format("GemmTunableOp_Half_NN", "nn_64_96_320_ld_64_320_64") + "\n"
    assert counts(imported(second)) == {Problem(96, 64, 320, "fp16", layout="nn"): 1}
    made = imported(first + second + "ConvTunableOp_Half,1_2\n")
    assert len(made.suite.cases) == 2
    assert "left out: a line that names a TunableOp but no GEMM's signature (1 call)" in made.warnings
