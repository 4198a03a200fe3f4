"""A torch.profiler trace, recorded with record_shapes=True."""

import re
from collections.abc import Iterator
from typing import Any

from gemmbench.core.errors import InputError, one_line
from gemmbench.importers import aten
from gemmbench.importers.calls import Call, ImportedCalls, LeftOut
from gemmbench.importers.kernel_time import Event, KernelTime
from gemmbench.importers.server_ops import OPS, element
from gemmbench.importers.source import Source

TITLE = "a torch.profiler trace"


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
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        cause = (
            error
            if isinstance(error, InputError)
            else f"an event is not as torch.profiler writes them ({error!r})"
        )
        raise InputError(f"{source.path}: {cause}") from None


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
        if not (name.startswith("aten::") and name.removeprefix("aten::") in aten.OPS) and name not in OPS:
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
    if not (shapes := args.get("Input Dims")):
        raise LeftOut("recorded without shapes; profile with record_shapes=True")
    scalars = args.get("Concrete Inputs") or [""] * len(shapes)
    if name not in OPS:
        if not (strides := args.get("Input Strides")):
            raise LeftOut("recorded without strides, so the layout is unknown; use torch 2.4 or later")
        return [aten.call_of(op, shapes, strides, args["Input type"], scalars)]
    try:
        found = OPS[name](shapes, list(map(element, args["Input type"])), scalars)
    except (LookupError, TypeError, ValueError):
        raise LeftOut(f"{name} with inputs that gemmbench does not know") from None
    return [call._replace(label=call.label or op) for call in found]
