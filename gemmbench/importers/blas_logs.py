"""The logs of cuBLASLt, hipBLASLt, rocBLAS and TunableOp, whose calls are all column-major."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from gemmbench.core.dtypes import canonical_dtype
from gemmbench.importers.calls import PADDED, Call, LeftOut, dtype_of, row_major
from gemmbench.importers.logs import Log, after
from gemmbench.importers.source import Lines

_OFF = ("false", "0", "none")


def _column_major(sizes: Iterable[str], transposes: str, leading: Sequence[Any] = (), **fields: Any) -> Call:
    """Column-major C = op(A) op(B) is row-major C' = op(B)' op(A)': the operands change places.

    `sizes` are m, n and k, and `leading` the leading dimensions of A, B and the result, if known.
    """
    m, n, k = map(int, sizes)
    a, b = (letter.replace("c", "t") for letter in transposes.lower())
    rows = (m if a == "n" else k, k if b == "n" else n, m)
    padded = any(int(stride) > size for stride, size in zip(leading, rows, strict=False))
    return row_major(n, m, k, layout=b + a, **fields).noting(PADDED, padded)


# The trace lines of CUBLASLT_LOG_LEVEL=2 and up. hipBLASLt's have the same form.
_LT_MARK = re.compile(r"\[Trace\]\[(?:cublasLt\w*Matmul|rocblaslt_matmul)\]")
_LT_ADDRESS = re.compile(r"=0[xX][0-9a-fA-F]+")
_LT_ELEMENTS = {"R_16F": "fp16", "R_16BF": "bf16", "R_32F": "fp32", "R_8I": "int8", "R_32I": "int32"}
_LT_ELEMENTS |= {"R_8F_E4M3": "fp8", "R_8F_E5M2": "fp8_e5m2"}
# By the modes of cuBLAS's A and B, which are the weights and the activations.
_LT_SCALINGS = {"SCALAR/SCALAR": "tensor", "OUTER_VEC/OUTER_VEC": "row", "BLK128X128/VEC128": "block"}


def _lt_records(lines: Lines) -> Lines:
    """Without the addresses, so that a repeated call is parsed once."""
    return ((number, _LT_ADDRESS.sub("", text)) for number, text in after(_LT_MARK, lines))


def _pairs(text: str) -> dict[str, str]:
    return {key.lower(): value for key, value in re.findall(r"(\w+)=([^\s\[\]]+)", text)}


def _lt_call(text: str) -> Call:
    parts = {name: _pairs(body) for name, body in re.findall(r"(\w+)=\[([^\]]*)\]", text)}
    a, b, d, compute = (parts[name] for name in ("Adesc", "Bdesc", "Ddesc", "computeDesc"))
    if any(not matrix.get("order", "COL").endswith("COL") for matrix in (a, b, d)):
        raise LeftOut("a matrix order other than column-major")
    transposes = "".join(compute.get(key, "OP_N")[-1] for key in ("transa", "transb"))
    modes = "/".join(
        re.sub(r"^.*SCALE_|_32F$", "", compute.get(key, "SCALAR").upper())
        for key in ("ascalemode", "bscalemode")
    )
    names = (matrix["type"] for matrix in (a, b, d))
    a_type, b_type, out = (_LT_ELEMENTS.get(name.removesuffix("_FNUZ"), name) for name in names)
    scaling, beta = _LT_SCALINGS.get(modes, modes), _pairs(text)["beta"]
    call = _column_major(
        (d["rows"], d["cols"], a["cols" if transposes[0] == "N" else "rows"]),
        transposes,
        dtype=dtype_of(b_type, a_type, scaling, "TF32" in compute.get("computetype", "")),
        out=out,
        batch=int(d.get("batchcount") or d.get("batch_count") or 1),
        accumulate=beta != "?" and float(beta) != 0,
        bias=compute.get("epilogue", "EPILOGUE_DEFAULT") != "EPILOGUE_DEFAULT",
        fast_accum=compute.get("fastaccumulationflag", "0").lower() not in _OFF,
    )
    padded = any(int(matrix["ld"]) > int(matrix["rows"]) for matrix in (a, b, d) if "ld" in matrix)
    return call.noting(PADDED, padded).noting("beta is not in the log, so 0 is assumed", beta == "?")


CUBLASLT = Log(_LT_MARK.search, _lt_records, _lt_call)

# hipBLASLt's and rocBLAS's bench commands, and their profiles, which count the calls.
_ROCM_MARK = re.compile(r"(?:hipblaslt|rocblas)-bench(?= -)|- \{ ?(?=(?:rocblas_)?function: )")
_ELEMENTS = {"f16_r": "fp16", "bf16_r": "bf16", "f32_r": "fp32", "i8_r": "int8", "i32_r": "int32"}
_ELEMENTS |= {"f8_r": "fp8", "f8_fnuz_r": "fp8", "bf8_r": "fp8_e5m2", "bf8_fnuz_r": "fp8_e5m2"}
_SCALINGS = {"0": "tensor", "1": "tensor", "": "tensor", "s": "tensor", "2": "row", "v": "row"}
_SYNONYMS = {"sizem": "m", "sizen": "n", "sizek": "k", "r": "precision", "M": "m", "N": "n", "K": "k"}
_SYNONYMS |= {"f": "function", "rocblas_function": "function", "transposeA": "transA", "transposeB": "transB"}
_GEMM = re.compile(r"matmul|(?:rocblas_)?([hsdcz]?)gemm(?:_strided)?(?:_batched)?(?:_ex)?(?:_64)?")
_PRECISIONS = {"h": "f16_r", "s": "f32_r", "d": "f64_r", "c": "f32_c", "z": "f64_c"}


def _rocm_count(text: str) -> int:
    return int(found[1]) if (found := re.search(r"call_count: ([1-9]\d*)", text)) else 1


def _rocm_call(text: str) -> Call:
    if text.startswith(" -"):
        pairs = re.findall(r"(?<!\S)--?([A-Za-z]\w*)(?:(?:=|\s+)(?!--?[A-Za-z])(\S+))?", text)
    elif "}" in text:
        pairs = re.findall(r"""(\w+): ['"]?([^\s,'"}]*)""", text)
    else:
        raise KeyError("its end")
    flags = {_SYNONYMS.get(name, name): value for name, value in pairs}
    if not (function := _GEMM.fullmatch(flags.get("function", "matmul"))):
        raise LeftOut(f"{flags['function'][:40]}, which is not a GEMM")
    if flags.get("grouped_gemm", "false") not in _OFF:
        raise LeftOut("a grouped GEMM")
    precision = flags.get("precision") or _PRECISIONS.get(function[1])
    names = (flags.get(f"{matrix}_type") or precision or flags[f"{matrix}_type"] for matrix in "abd")
    a_type, b_type, out = (_ELEMENTS.get(name, name) for name in names)
    scalings = {_SCALINGS.get(mode := flags.get(key, "0"), f"mode {mode}") for key in ("scaleA", "scaleB")}
    transposes = flags.get("transA", "N") + flags.get("transB", "N")
    if not re.fullmatch("[NTC]{2}", transposes, re.I):
        raise ValueError("transA and transB must each be N, T or C")
    return _column_major(
        [flags[size] for size in "mnk"],
        transposes,
        [flags.get(key, 0) for key in ("lda", "ldb", "ldd")],
        dtype=dtype_of(b_type, a_type, "/".join(sorted(scalings)), "xf32" in flags.get("compute_type", "")),
        out=out,
        batch=int(flags.get("batch_count", 1)),
        accumulate=float(flags.get("beta", 0)) != 0,
        bias=any(flags.get(key, "none") not in _OFF for key in ("bias_vector", "activation_type")),
    )


ROCM = Log(_ROCM_MARK.search, partial(after, _ROCM_MARK), _rocm_call, _rocm_count)


# What hipblaslt-bench prints, and its tuning files: CSV rows, each under a header, among other text.
def _bench_records(lines: Lines) -> Lines:
    """Each row in the form of a profile's line. Other text has few delimiters."""
    header: list[str] = []
    for number, line in lines:
        cells = _cells(line)
        if _has_header(line):
            header = cells
        elif header and sum(map(bool, cells)) > len(header) / 2:
            pairs = "".join(f"{name}: {cell}, " for name, cell in zip(header, cells, strict=False))
            yield number, pairs + "}" * (len(cells) >= len(header)) + "\n" * line.endswith("\n")


def _has_header(text: str) -> bool:
    candidates = (line for line in text.splitlines() if "grouped_gemm" in line)
    return any({"transA", "transB", "grouped_gemm"} <= set(_cells(line)) for line in candidates)


def _cells(line: str) -> list[str]:
    """Without what stands before the first, such as `[0]:` or a log's prefix."""
    delimiter = max(",;\t|", key=line.count)
    first, *rest = (cell.strip().strip("\"'") for cell in line.rstrip(f"{delimiter}\n").split(delimiter))
    return [re.split(r"[\s\]:]", first)[-1], *rest]


BENCH_RESULTS = Log(_has_header, _bench_records, _rocm_call, tuner="hipblaslt-bench")

# PyTorch TunableOp's CSV files, untuned or with results.
_TUNABLE_MARK = re.compile(r"""^["\s]*\w*Gemm\w*TunableOp_""", re.M)
_SIGNATURE = re.compile(
    r"""\b(?P<op>\w*Gemm\w*)TunableOp_(?P<types>\w+)_[NT]{2}["\s]*[,;\t]["\s]*(?P<transposes>[nt]{2})"""
    r"_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_B_(?P<batch>\d+))?(?P<rest>\w*)"
)


def _tunable_call(line: str) -> Call:
    if not (call := _SIGNATURE.search(line)):
        if not _TUNABLE_MARK.match(line):
            raise LeftOut("a line that names a TunableOp but no GEMM's signature")
        raise ValueError("expected a signature such as GemmTunableOp_Half_NN,nn_208_96_320")
    # The fp8 types have an underscore of their own.
    types = [canonical_dtype(name) for name in re.findall(r"Float\d_[a-z0-9]+|[^_]+", call["types"])]
    a_type, b_type, out = types if len(types) == 3 else (types[0], types[0], "")
    leading = re.search(r"_ld_(\d+)_(\d+)_(\d+)", call["rest"])
    scaling = "row" if "_rw_1" in call["rest"] else "tensor"
    return _column_major(
        call.group("m", "n", "k"),
        call["transposes"],
        leading.groups() if leading else (),
        dtype="tf32" if a_type == "tf32" else dtype_of(b_type, a_type, scaling),
        out=out,
        batch=int(call["batch"] or 1),
        bias="Bias" in call["op"] or bool(re.search("_bias_(?!None)", call["rest"])),
    )


TUNABLEOP = Log(
    lambda text: "TunableOp_" in text and (_TUNABLE_MARK.search(text) or _SIGNATURE.search(text)),
    lambda lines: ((number, line) for number, line in lines if "TunableOp_" in line),
    _tunable_call,
    tuner="TunableOp",
)
