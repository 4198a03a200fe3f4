"""A torch.profiler trace, recorded with record_shapes=True."""

import re
from collections.abc import Iterator
from typing import Any

from gemmbench.core.errors import InputError, one_line
from gemmbench.importers.calls import Call, ImportedCalls, LeftOut
from gemmbench.importers.kernel_time import Event, KernelTime, thread_of
from gemmbench.importers.ops import ATEN_OPS, SERVER_OPS, aten_call, element
from gemmbench.importers.source import Source

_PRODUCTS = {*SERVER_OPS, *(f"aten::{op}" for op in ATEN_OPS)}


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
        _count_one_step(calls, time)
    except InputError as error:
        raise InputError(f"{source.path}: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{source.path}: an event is not as torch.profiler writes them ({error!r})"
        ) from None


def _count_one_step(calls: ImportedCalls, time: KernelTime) -> None:
    steps = time.steps()
    if (number := len(steps - {None})) < 2:
        return
    if None in steps or any(count % number for count in calls.counts.values()):
        calls.notes.append(
            f"the trace has {number} steps whose calls differ, so the counts are those of the whole trace"
        )
        return
    calls.notes.append(f"the trace has {number} steps, and the counts are those of one")
    for call in calls.counts:
        calls.counts[call] //= number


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
        if name not in _PRODUCTS:
            time.see(event)
            continue
        thread = thread_of(event)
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
    if not (shapes := args.get("Input Dims")):
        raise LeftOut("recorded without shapes; profile with record_shapes=True")
    scalars = args.get("Concrete Inputs") or [""] * len(shapes)
    if name not in SERVER_OPS:
        if not (strides := args.get("Input Strides")):
            raise LeftOut("recorded without strides, so the layout is unknown; use torch 2.4 or later")
        return [aten_call(op, shapes, strides, args["Input type"], scalars)]
    try:
        found = SERVER_OPS[name](shapes, list(map(element, args["Input type"])), scalars)
    except (LookupError, TypeError, ValueError):
        raise LeftOut(f"{name} with inputs that gemmbench does not know") from None
    return [call._replace(label=call.label or op) for call in found]
