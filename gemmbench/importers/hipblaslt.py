"""hipBLASLt's and rocBLAS's logs: their bench commands, and their profiles, which count the calls."""

import re

from gemmbench.importers.blas import PADDED, column_major, dtype_of, is_padded, read_log
from gemmbench.importers.calls import Call, ImportedCalls, LeftOut
from gemmbench.importers.source import Source

TITLE = "a hipBLASLt or rocBLAS log"

_MARK = re.compile(r"(?:hipblaslt|rocblas)-bench(?= -)|- \{ ?(?=(?:rocblas_)?function: )")
_ELEMENTS = {"f16_r": "fp16", "bf16_r": "bf16", "f32_r": "fp32", "i8_r": "int8", "i32_r": "int32"}
_ELEMENTS |= {"f8_r": "fp8", "f8_fnuz_r": "fp8", "bf8_r": "fp8_e5m2", "bf8_fnuz_r": "fp8_e5m2"}
_SCALINGS = {"0": "tensor", "1": "tensor", "": "tensor", "s": "tensor", "2": "row", "v": "row"}
_SYNONYMS = {"sizem": "m", "sizen": "n", "sizek": "k", "r": "precision", "M": "m", "N": "n", "K": "k"}
_SYNONYMS |= {"f": "function", "rocblas_function": "function", "transposeA": "transA", "transposeB": "transB"}
_GEMM = re.compile(r"matmul|(?:rocblas_)?([hsdcz]?)gemm(?:_strided)?(?:_batched)?(?:_ex)?(?:_64)?")
_PRECISIONS = {"h": "f16_r", "s": "f32_r", "d": "f64_r", "c": "f32_c", "z": "f64_c"}
_OFF = ("false", "0", "none")


def recognises(text: str) -> bool:
    return ("-bench -" in text or "function: " in text) and bool(_MARK.search(text))


def read(source: Source, calls: ImportedCalls) -> None:
    read_log(source, calls, _essence, parse, _count)


def _essence(line: str) -> str | None:
    return line[found.end() :] if (found := _MARK.search(line)) else None


def _count(text: str) -> int:
    return int(found[1]) if (found := re.search(r"call_count: ([1-9]\d*)", text)) else 1


def _flags(text: str) -> dict[str, str]:
    if text.startswith(" -"):
        pairs = re.findall(r"(?<!\S)--?([A-Za-z]\w*)(?:(?:=|\s+)(?!--?[A-Za-z])(\S+))?", text)
    elif "}" in text:
        pairs = re.findall(r"""(\w+): ['"]?([^\s,'"}]*)""", text)
    else:
        raise KeyError("its end")
    return {_SYNONYMS.get(name, name): value for name, value in pairs}


def parse(text: str) -> Call:
    flags = _flags(text)
    if not (function := _GEMM.fullmatch(flags.get("function", "matmul"))):
        raise LeftOut(f"{flags['function'][:40]}, which is not a GEMM")
    if flags.get("grouped_gemm", "false") not in _OFF:
        raise LeftOut("a grouped GEMM")
    precision = flags.get("precision") or _PRECISIONS.get(function[1])
    names = (flags.get(f"{matrix}_type") or precision or flags[f"{matrix}_type"] for matrix in "abd")
    a_type, b_type, out = (_ELEMENTS.get(name, name) for name in names)
    scalings = {_SCALINGS.get(mode := flags.get(key, "0"), f"mode {mode}") for key in ("scaleA", "scaleB")}
    m, n, k = (int(flags[size]) for size in "mnk")
    a, b = flags.get("transA", "N"), flags.get("transB", "N")
    if not re.fullmatch("[NTC]{2}", a + b, re.I):
        raise ValueError("transA and transB must each be N, T or C")
    padded = is_padded(m, n, k, a + b, (int(flags.get(key, 0)) for key in ("lda", "ldb", "ldd")))
    return column_major(
        m,
        n,
        k,
        dtype=dtype_of(b_type, a_type, "/".join(sorted(scalings)), "xf32" in flags.get("compute_type", "")),
        out=out,
        transposes=a + b,
        batch=int(flags.get("batch_count", 1)),
        accumulate=float(flags.get("beta", 0)) != 0,
        bias=any(flags.get(key, "none") not in _OFF for key in ("bias_vector", "activation_type")),
    ).noting(PADDED, padded)
