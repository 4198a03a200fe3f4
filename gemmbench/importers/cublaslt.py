"""The trace lines of CUBLASLT_LOG_LEVEL=2 and up. hipBLASLt's have the same form."""

import re

from gemmbench.importers.blas import PADDED, column_major, dtype_of, read_log
from gemmbench.importers.calls import Call, ImportedCalls, LeftOut
from gemmbench.importers.source import Source

TITLE = "a cuBLASLt log"

_CALL = re.compile(r"\[Trace\]\[(?:cublasLt\w*Matmul|rocblaslt_matmul)\]")
_ADDRESS = re.compile(r"=0[xX][0-9a-fA-F]+")
_ELEMENTS = {"R_16F": "fp16", "R_16BF": "bf16", "R_32F": "fp32", "R_8I": "int8", "R_32I": "int32"}
_ELEMENTS |= {
    f"R_8F_{bits}{tail}": name
    for bits, name in (("E4M3", "fp8"), ("E5M2", "fp8_e5m2"))
    for tail in ("", "_FNUZ")
}
# By the modes of cuBLAS's A and B, which are the weights and the activations.
_SCALINGS: dict[tuple[str, ...], str] = {
    ("SCALAR",) * 2: "tensor",
    ("OUTER_VEC",) * 2: "row",
    ("BLK128X128", "VEC128"): "block",
}


def recognises(text: str) -> bool:
    return "[Trace][" in text and bool(_CALL.search(text))


def read(source: Source, calls: ImportedCalls) -> None:
    read_log(source, calls, _essence, _parse)


def _essence(line: str) -> str | None:
    return _ADDRESS.sub("", line[found.end() :]) if (found := _CALL.search(line)) else None


def _pairs(text: str) -> dict[str, str]:
    return {key.lower(): value for key, value in re.findall(r"(\w+)=([^\s\[\]]+)", text)}


def _parse(text: str) -> Call:
    parts = {name: _pairs(body) for name, body in re.findall(r"(\w+)=\[([^\]]*)\]", text)}
    a, b, d, compute = (parts[name] for name in ("Adesc", "Bdesc", "Ddesc", "computeDesc"))
    if any(not matrix.get("order", "COL").endswith("COL") for matrix in (a, b, d)):
        raise LeftOut("a matrix order other than column-major")
    transposes = "".join(compute.get(key, "OP_N")[-1] for key in ("transa", "transb"))
    modes = tuple(
        re.sub(r"^.*SCALE_|_32F$", "", compute.get(key, "SCALAR").upper())
        for key in ("ascalemode", "bscalemode")
    )
    a_type, b_type, out = (_ELEMENTS.get(matrix["type"], matrix["type"]) for matrix in (a, b, d))
    beta = _pairs(text)["beta"]
    call = column_major(
        m=int(d["rows"]),
        n=int(d["cols"]),
        k=int(a["cols" if transposes[0] == "N" else "rows"]),
        dtype=dtype_of(
            b_type, a_type, _SCALINGS.get(modes, "/".join(modes)), "TF32" in compute.get("computetype", "")
        ),
        out=out,
        transposes=transposes,
        batch=int(d.get("batchcount") or d.get("batch_count") or 1),
        accumulate=beta != "?" and float(beta) != 0,
        bias=compute.get("epilogue", "EPILOGUE_DEFAULT") != "EPILOGUE_DEFAULT",
    )
    padded = any(int(matrix["ld"]) > int(matrix["rows"]) for matrix in (a, b, d) if "ld" in matrix)
    return call.noting(PADDED, padded).noting("beta is not in the log, so 0 is assumed", beta == "?")
