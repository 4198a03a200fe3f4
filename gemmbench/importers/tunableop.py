"""PyTorch TunableOp's CSV files, untuned or with results."""

import re

from gemmbench.core.dtypes import canonical_dtype
from gemmbench.importers.blas import PADDED, column_major, dtype_of, is_padded, read_log
from gemmbench.importers.calls import Call, ImportedCalls, LeftOut
from gemmbench.importers.source import Source

TITLE = "a TunableOp CSV"

_MARK = re.compile(r"""^["\s]*\w*Gemm\w*TunableOp_""", re.M)
_CALL = re.compile(
    r"""\b(?P<op>\w*Gemm\w*)TunableOp_(?P<types>\w+)_[NT]{2}["\s]*[,;\t]["\s]*(?P<transposes>[nt]{2})"""
    r"_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_B_(?P<batch>\d+))?(?P<rest>\w*)"
)


def recognises(text: str) -> bool:
    return "TunableOp_" in text and bool(_MARK.search(text) or _CALL.search(text))


def read(source: Source, calls: ImportedCalls) -> None:
    calls.notes.append("TunableOp lists each shape once, so the counts are not those of a model step")
    read_log(source, calls, lambda line: line if "TunableOp_" in line else None, _parse)


def _parse(line: str) -> Call:
    if not (call := _CALL.search(line)):
        if not _MARK.match(line):
            raise LeftOut("a line that names a TunableOp but no GEMM's signature")
        raise ValueError("expected a signature such as GemmTunableOp_Half_NN,nn_208_96_320")
    # The fp8 types have an underscore of their own.
    types = [canonical_dtype(name) for name in re.findall(r"Float\d_[a-z0-9]+|[^_]+", call["types"])]
    a_type, b_type, out = types if len(types) == 3 else (types[0], types[0], "")
    m, n, k = (int(call[size]) for size in "mnk")
    leading = re.search(r"_ld_(\d+)_(\d+)_(\d+)", call["rest"])
    return column_major(
        m,
        n,
        k,
        dtype="tf32"
        if a_type == "tf32"
        else dtype_of(b_type, a_type, "row" if "_rw_1" in call["rest"] else "tensor"),
        out=out,
        transposes=call["transposes"],
        batch=int(call["batch"] or 1),
        bias="Bias" in call["op"] or bool(re.search("_bias_(?!None)", call["rest"])),
    ).noting(PADDED, bool(leading and is_padded(m, n, k, call["transposes"], map(int, leading.groups()))))
