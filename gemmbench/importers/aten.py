"""From the inputs of one of torch's own products to a problem."""

import math
from typing import Any

from gemmbench.core.dtypes import cdiv
from gemmbench.importers.blas import PADDED, dtype_of, row_major
from gemmbench.importers.calls import Call
from gemmbench.importers.server_ops import element, scalar_type

# The position of A among each op's inputs. linear, matmul and einsum only wrap these, and are not counted.
OPS = {"mm": 0, "bmm": 0, "_int_mm": 0, "_scaled_mm": 0, "_scaled_mm_v2": 0}
OPS |= {"addmm": 1, "addmm_": 1, "_addmm_activation": 1, "baddbmm": 1, "baddbmm_": 1}
_OUT_DTYPE_AT = {"_scaled_mm": 6, "_scaled_mm_v2": 9, "mm": 2, "bmm": 2}


def call_of(op: str, shapes: list[Any], strides: list[Any], types: list[str], scalars: list[str]) -> Call:
    first = OPS[op]
    (*batch, m, k), n = shapes[first], shapes[first + 1][-1]
    # A dimension of size 1 can have any stride, so the other one decides.
    (a_down, a_across), (b_down, b_across) = (given[-2:] for given in strides[first : first + 2])
    layout = ("n" if a_across == 1 or (a_down != 1 and m > 1) or m == 1 else "t") + (
        "t" if b_down == 1 and (b_across != 1 or n == 1) else "n"
    )
    rows = [(m, k, a_down) if layout[0] == "n" else (k, m, a_across)]
    rows += [(k, n, b_down) if layout[1] == "n" else (n, k, b_across)]
    padded = any(count > 1 and stride > length for count, length, stride in rows)
    dtype = dtype_of(element(types[first]), element(types[first + 1]), _scaling(op, shapes, m, n, k))
    at = _OUT_DTYPE_AT.get(op, len(scalars))
    out = "".join(map(scalar_type, scalars[at : at + 1]))
    adds = first == 1 and scalars[3:4] not in (["0"], ["0."], ["0.0"])
    whole = adds and shapes[0] == [*batch, m, n] and 0 not in strides[0]
    bias = (adds and not whole) or op == "_addmm_activation" or (op == "_scaled_mm" and any(shapes[4:5]))
    call = row_major(m, n, k, dtype, out, layout, math.prod(batch), whole, bias)
    return call._replace(label=op.strip("_")).noting(PADDED, padded)


def _scaling(op: str, shapes: list[Any], m: int, n: int, k: int) -> str:
    if not op.startswith("_scaled_mm"):
        return "tensor"
    a, b = (shapes[2], shapes[3]) if op == "_scaled_mm" else (*shapes[2][:1], *shapes[5][:1])
    if math.prod(a) == math.prod(b) == 1:
        return "tensor"
    if (math.prod(a), math.prod(b)) == (m, n):
        return "row"
    return "block" if a == [m, cdiv(k, 128)] and cdiv(n, 128) in b else "other"
