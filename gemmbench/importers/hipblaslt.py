"""The hipblaslt-bench commands of HIPBLASLT_LOG_MASK=32."""

import re

from gemmbench.importers.blas import column_major, dtype_of, read_log
from gemmbench.importers.calls import Call, ImportedCalls, LeftOut
from gemmbench.importers.source import Source

TITLE = "a hipBLASLt log"

_MARK = "hipblaslt-bench -"
_ELEMENTS = {"f16_r": "fp16", "bf16_r": "bf16", "f32_r": "fp32", "i8_r": "int8", "i32_r": "int32"}
_ELEMENTS |= {"f8_r": "fp8", "f8_fnuz_r": "fp8", "bf8_r": "fp8_e5m2", "bf8_fnuz_r": "fp8_e5m2"}
_SCALINGS = {"0": "tensor", "1": "tensor", "": "tensor", "s": "tensor", "2": "row", "v": "row"}
_SYNONYMS = {"sizem": "m", "sizen": "n", "sizek": "k", "r": "precision"}


def recognises(text: str) -> bool:
    return _MARK in text


def read(source: Source, calls: ImportedCalls) -> None:
    read_log(
        source, calls, lambda line: line.partition("hipblaslt-bench")[2] if _MARK in line else None, _parse
    )


def _parse(text: str) -> Call:
    pairs = re.findall(r"(?<!\S)--?([A-Za-z]\w*)(?:(?:=|\s+)(?!--?[A-Za-z])(\S+))?", text)
    flags = {_SYNONYMS.get(name, name): value for name, value in pairs}
    if "grouped_gemm" in flags:
        raise LeftOut("a grouped GEMM")
    names = (
        flags.get(f"{matrix}_type") or flags["precision" if "precision" in flags else f"{matrix}_type"]
        for matrix in "abd"
    )
    a_type, b_type, out = (_ELEMENTS.get(name, name) for name in names)
    scalings = {_SCALINGS.get(mode := flags.get(key, "0"), f"mode {mode}") for key in ("scaleA", "scaleB")}
    return column_major(
        m=int(flags["m"]),
        n=int(flags["n"]),
        k=int(flags["k"]),
        dtype=dtype_of(b_type, a_type, "/".join(sorted(scalings)), "xf32" in flags.get("compute_type", "")),
        out=out,
        transposes=flags.get("transA", "N") + flags.get("transB", "N"),
        batch=int(flags.get("batch_count", 1)),
        accumulate=float(flags.get("beta", 0)) != 0,
        bias="bias_vector" in flags or flags.get("activation_type", "none") != "none",
    )
