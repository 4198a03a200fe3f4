"""What a trace holds besides the imported calls: its steps, other ops that multiply, and kernel time."""

import bisect
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gemmbench.core.errors import one_line

Event = dict[str, Any]

_MULTIPLIES = re.compile(
    r"gem[mv]|(?<![a-z])((b?addb?|b|sp)?m[mv]|(wg|[ghiuwx])?mma|v?dot|q?linear|lstm|gru|rnn)(?![a-z])|matmul"
    r"|trilinear|conv(?!ert)|moe|expert|marlin|machete|nvjet|cutlass|cijk|triton_tem_",
    re.I,
)
_ATTENTION = re.compile(r"attn|attention|fmha|flash(?!infer)|mla", re.I)
# Inductor names a pointwise kernel after the ops that it came from, and autograd's nodes only wrap ops.
_NO_PRODUCT = re.compile(r"triton_poi_|autograd::|\w+Backward\d*$")
_STEP = re.compile(r"ProfilerStep(?=#)|execute(?=_(\d+_)?context_)")  # torch's schedule, and vLLM's
_IMPORTED = "imported"
_GRAPH = "ran from a CUDA graph, which records no shapes; profile without CUDA graphs (vLLM: --enforce-eager)"
_OTHER = "in kernels that do not look like GEMMs, such as"
_MOST_CAUSES = 30


class _Span(NamedTuple):
    start: float
    end: float
    cause: str


def _may_multiply(name: str, shapes: Sequence[Any]) -> bool:
    """By its name, or else because a custom op takes two matrices that fit each other."""
    if _NO_PRODUCT.match(name):
        return False
    if _MULTIPLIES.search(name) or _ATTENTION.search(name):
        return True
    if not re.match(r"(?!aten:)\w+::", name):
        return False
    matrices = [shape for shape in shapes if len(shape) in (2, 3) and isinstance(shape[-1], int)]
    return any(
        a[-1] > 1 and a[-1] in b[-2:] and a[:-1] != b[:-1] for a, b in itertools.combinations(matrices, 2)
    )


def thread_of(event: Event) -> tuple[Any, Any]:
    return event.get("pid"), event.get("tid")


def _span(event: Event, cause: str) -> _Span:
    return _Span(event["ts"], event["ts"] + event["dur"], cause)


class KernelTime:
    """A kernel shares a correlation id with its launch, and the launch lies within the op that made it."""

    def __init__(self) -> None:
        self._products: dict[Any, list[_Span]] = defaultdict(list)
        self._other_ops: dict[Any, list[_Span]] = defaultdict(list)
        self._steps: dict[str, list[_Span]] = defaultdict(list)
        self._launches: dict[Any, tuple[Any, float]] = {}
        self._graphs: set[Any] = set()
        self._kernels: dict[str, list[tuple[Any, float]]] = defaultdict(list)

    def see(self, event: Event) -> None:
        name, category = str(event.get("name", "")), str(event.get("cat", "")).lower()
        args = event.get("args", {})
        correlation = args.get("correlation")
        if category == "kernel":
            self._kernels[name].append((correlation, float(event["dur"])))
        elif "GraphLaunch" in name:
            self._graphs.add(correlation)
        elif correlation is not None and "Launch" in name:
            self._launches[correlation] = (thread_of(event), event["ts"])
        elif (step := _STEP.match(name)) and not category.startswith("gpu"):
            self._steps[step[0]].append(_span(event, name))
        elif category == "cpu_op" and _may_multiply(name, args.get("Input Dims") or []):
            self._other_ops[thread_of(event)].append(_span(event, one_line(name, 80)))

    def product(self, event: Event, left_out: str = "") -> None:
        """An op that multiplies, and why it was not imported, if so."""
        cause = f"in calls that were left out: {left_out}" if left_out else _IMPORTED
        self._products[thread_of(event)].append(_span(event, cause))

    def steps(self) -> set[_Span | None]:
        """The marked steps that have an imported call, and None if a call lies outside them."""
        marked = _outermost(self._steps["execute"] or self._steps["ProfilerStep"])
        products = itertools.chain.from_iterable(self._products.values())
        return {_around(marked, span.start) for span in products if span.cause == _IMPORTED}

    def notes(self) -> list[str]:
        products = {thread: _outermost(spans) for thread, spans in self._products.items()}
        ops = {thread: _unread(spans, products.get(thread, [])) for thread, spans in self._other_ops.items()}
        causes, others = defaultdict[str, float](float), defaultdict[str, float](float)
        timed = set[str]()
        for name, runs in self._kernels.items():
            short = one_line(name.removeprefix("void ").partition("<")[0], 60)
            is_gemm = _may_multiply(name, []) and not _ATTENTION.search(name)
            for correlation, duration in runs:
                thread, time = self._launches.get(correlation, (None, 0))
                op = _around(ops.get(thread, []), time)
                timed.update([op.cause] if op else [])
                if correlation in self._graphs:
                    cause = _GRAPH
                elif product := _around(products.get(thread, []), time):
                    cause = product.cause
                elif op:
                    cause = f"in {op.cause}, whose shapes gemmbench cannot read"
                else:
                    cause = f"in {short}, launched by no op with shapes" if is_gemm else _OTHER
                causes[cause] += duration
                others[short] += duration * (cause == _OTHER)
        untimed = Counter(span.cause for spans in ops.values() for span in spans if span.cause not in timed)
        listed = ", ".join(f"{name} ({count:,})" for name, count in untimed.most_common(_MOST_CAUSES))
        notes = [f"not imported: these ops may multiply, but gemmbench cannot read them: {listed}"]
        return _shares(causes, others) + notes * bool(listed)


def _shares(causes: dict[str, float], others: dict[str, float]) -> list[str]:
    if not causes:
        return ["the trace has no GPU kernels, so the share of their time that was imported is unknown"]
    total, imported = sum(causes.values()) or 1, causes.pop(_IMPORTED, 0)
    ranked = Counter(causes).most_common()
    if rest := ranked[_MOST_CAUSES:]:
        ranked[_MOST_CAUSES:] = [(f"for {len(rest)} other causes", sum(time for _, time in rest))]
    example = f" {max(others, key=others.__getitem__)}"
    return [
        f"the imported calls took {imported / total:.1%} of the trace's kernel time",
        *(
            f"not imported: {time / total:.1%} of kernel time {cause}{example * (cause == _OTHER)}"
            for cause, time in ranked
        ),
    ]


def _unread(ops: list[_Span], products: list[_Span]) -> list[_Span]:
    """Without the ops inside a product, and without torch's wrappers around one, such as aten::linear."""

    def is_read(op: _Span) -> bool:
        following = bisect.bisect_left(products, op.start, key=lambda span: span.start)
        if following < len(products) and products[following].start < op.end:
            return op.cause.startswith("aten::") or op.end <= products[following].end
        return bool((product := _around(products, op.start)) and op.start < product.end)

    return _outermost(itertools.filterfalse(is_read, ops))


def _around(spans: list[_Span], time: float) -> _Span | None:
    after = bisect.bisect_right(spans, time, key=lambda span: span.start)
    return spans[after - 1] if after and time <= spans[after - 1].end else None


def _outermost(spans: Iterable[_Span]) -> list[_Span]:
    kept: list[_Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not kept or span.end > kept[-1].end:
            kept.append(span)
    return kept
