"""A torch.profiler trace, recorded with record_shapes=True."""

import math
import re
from collections.abc import Iterator
from typing import Any

from gemmbench.dtypes import cdiv
from gemmbench.errors import InputError, one_line
from gemmbench.importers.blas import dtype_of, row_major
from gemmbench.importers.calls import Call, ImportedCalls, LeftOut
from gemmbench.importers.kernel_time import Event, KernelTime
from gemmbench.importers.server_ops import OPS, element, scalar_type
from gemmbench.importers.source import Source

TITLE = "a torch.profiler trace"

# The position of A among each op's inputs. linear, matmul and einsum only wrap these, and are not counted.
_OPS = {"mm": 0, "bmm": 0, "_int_mm": 0, "_scaled_mm": 0, "_scaled_mm_v2": 0}
_OPS |= {"addmm": 1, "addmm_": 1, "_addmm_activation": 1, "baddbmm": 1, "baddbmm_": 1}
_OTHER_PRODUCTS = re.compile(r"aten::(_\w*(grouped|sparse|int\dpack)\w*mm\w*|addmv_?|addbmm_?|mkldnn_linear)")
_OUT_DTYPE_AT = {"_scaled_mm": 6, "_scaled_mm_v2": 9, "mm": 2, "bmm": 2}


def recognises(text: str) -> bool:
    return bool(re.match(r"\s*\[\s*\{", text) or (re.match(r"\s*\{", text) and '"traceEvents"' in text))


def read(source: Source, calls: ImportedCalls) -> None:
    time = KernelTime()
    try:
        for event in _innermost(_events(source), time):
            try:
                for call in _calls(event):
                    calls.add(call)
                time.product(event)
            except LeftOut as reason:
                calls.tally(f"left out: {reason}")
                time.product(event, str(reason))
        calls.notes += time.notes()
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        cause = (
            error
            if isinstance(error, InputError)
            else f"an event is not as torch.profiler writes them ({error!r})"
        )
        raise InputError(f"{source.path}: {cause}") from None


def _events(source: Source) -> Iterator[Event]:
    import ijson

    if not source.encoding.startswith("utf-8"):
        raise InputError(f"the trace is {source.encoding} text; save it as UTF-8, as torch.profiler does")
    with source.binary() as file:
        file.seek(len("".encode(source.encoding)))  # past any byte-order mark
        try:
            yield from ijson.items(
                file, "item" if source.head.lstrip()[0] == "[" else "traceEvents.item", use_float=True
            )
        except (ijson.JSONError, UnicodeDecodeError) as error:
            fix = "; drop them with iconv -c -f UTF-8 -t UTF-8" * (
                "utf8" in str(error).lower().replace("-", "")
            )
            raise InputError(f"not valid JSON: {one_line(str(error), 200)}{fix}") from None


def _innermost(events: Iterator[Event], time: KernelTime) -> Iterator[Event]:
    """Each product once. Autocast nests an op in itself, and a CPU's bmm nests an addmm for each item."""
    pending: dict[Any, Event] = {}
    for event in events:
        name = str(event.get("name", ""))
        if event.get("ph") != "X":
            continue
        if not (name.startswith("aten::") and name.removeprefix("aten::") in _OPS) and name not in OPS:
            if _OTHER_PRODUCTS.fullmatch(name):
                yield event
            else:
                time.see(event)
            continue
        thread = (event.get("pid"), event.get("tid"))
        outer = pending.get(thread)
        if (
            outer
            and outer["ts"] <= event["ts"]
            and event["ts"] + event["dur"] / 2 < outer["ts"] + outer["dur"]
        ):
            pending[thread] = event if name == outer["name"] else outer
            continue
        pending[thread] = event
        yield from filter(None, [outer])
    yield from pending.values()


def _calls(event: Event) -> list[Call]:
    name, args = event["name"], event.get("args", {})
    op = name.rpartition("::")[2]
    if _OTHER_PRODUCTS.fullmatch(name):
        raise LeftOut(f"{name}, which gemmbench cannot read")
    if not (shapes := args.get("Input Dims")):
        raise LeftOut("recorded without shapes; profile with record_shapes=True")
    if name not in OPS:
        return [_aten_call(op, args)]
    try:
        scalars = args.get("Concrete Inputs") or [""] * len(shapes)
        found = OPS[name](shapes, list(map(element, args["Input type"])), scalars)
    except (LookupError, TypeError, ValueError):
        raise LeftOut(f"{name} with inputs that gemmbench does not know") from None
    return [call._replace(label=call.label or op) for call in found]


def _aten_call(op: str, args: dict[str, Any]) -> Call:
    first, shapes = _OPS[op], args["Input Dims"]
    (*batch, m, k), n = shapes[first], shapes[first + 1][-1]
    if not args.get("Input Strides"):
        raise LeftOut("recorded without strides, so the layout is unknown; use torch 2.4 or later")
    # A dimension of size 1 can have any stride, so the other one decides.
    (a_down, a_across), (b_down, b_across) = (
        strides[-2:] for strides in args["Input Strides"][first : first + 2]
    )
    layout = ("n" if a_across == 1 or (a_down != 1 and m > 1) or m == 1 else "t") + (
        "t" if b_down == 1 and (b_across != 1 or n == 1) else "n"
    )
    types, scalars = args["Input type"], args.get("Concrete Inputs") or [""] * len(shapes)
    dtype = dtype_of(element(types[first]), element(types[first + 1]), _scaling(op, shapes, m, n, k))
    at = _OUT_DTYPE_AT.get(op, len(scalars))
    out = "".join(map(scalar_type, scalars[at : at + 1]))
    adds = first == 1 and scalars[3:4] not in (["0"], ["0."], ["0.0"])
    whole = adds and shapes[0] == [*batch, m, n] and 0 not in args["Input Strides"][0]
    bias = (adds and not whole) or op == "_addmm_activation" or (op == "_scaled_mm" and bool(shapes[4]))
    return row_major(m, n, k, dtype, out, layout, math.prod(batch), whole, bias)._replace(label=op.strip("_"))


def _scaling(op: str, shapes: list[Any], m: int, n: int, k: int) -> str:
    if not op.startswith("_scaled_mm"):
        return "tensor"
    a, b = (shapes[2], shapes[3]) if op == "_scaled_mm" else (*shapes[2][:1], *shapes[5][:1])
    if math.prod(a) == math.prod(b) == 1:
        return "tensor"
    if (math.prod(a), math.prod(b)) == (m, n):
        return "row"
    return "block" if a == [m, cdiv(k, 128)] and cdiv(n, 128) in b else "other"
