"""How much of a trace's GPU time the imported calls stand for, and what the rest is."""

import bisect
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from gemmbench.errors import one_line

Event = dict[str, Any]

_GEMM = re.compile(r"gem[mv]|mm(_|\b)|mma|matmul|linear|moe|expert|marlin|machete|nvjet|cutlass|cijk", re.I)
_ATTENTION = re.compile(r"attn|attention|fmha|flash(?!infer)|mla", re.I)
_IMPORTED = "imported"
_GRAPH = "ran from a CUDA graph, which records no shapes; profile without CUDA graphs (vLLM: --enforce-eager)"
_OTHER = "in kernels that do not look like GEMMs, such as"
_MOST_CAUSES = 8


class _Span(NamedTuple):
    start: float
    end: float
    cause: str


def _looks_like_gemm(name: str) -> bool:
    return bool(_GEMM.search(name)) and not _ATTENTION.search(name)


def _thread(event: Event) -> tuple[Any, Any]:
    return event.get("pid"), event.get("tid")


class KernelTime:
    """A kernel shares a correlation id with its launch, and the launch lies within the op that made it."""

    def __init__(self) -> None:
        self._products: dict[Any, list[_Span]] = defaultdict(list)
        self._custom_ops: dict[Any, list[_Span]] = defaultdict(list)
        self._launches: dict[Any, tuple[Any, float]] = {}
        self._graphs: set[Any] = set()
        self._kernels: dict[str, list[tuple[Any, float]]] = defaultdict(list)

    def see(self, event: Event) -> None:
        name, category = str(event.get("name", "")), str(event.get("cat", "")).lower()
        correlation = event.get("args", {}).get("correlation")
        if category == "kernel":
            self._kernels[name].append((correlation, float(event["dur"])))
        elif "GraphLaunch" in name:
            self._graphs.add(correlation)
        elif correlation is not None and "Launch" in name:
            self._launches[correlation] = (_thread(event), event["ts"])
        elif category == "cpu_op" and re.match(r"(?!aten:|autograd:)\w+::", name) and _looks_like_gemm(name):
            self._add(self._custom_ops, event, f"in {name[:80]}, whose shapes gemmbench cannot read")

    def product(self, event: Event, left_out: str = "") -> None:
        """An op that multiplies, and why it was not imported, if so."""
        self._add(
            self._products, event, f"in calls that were left out: {left_out}" if left_out else _IMPORTED
        )

    def _add(self, spans: dict[Any, list[_Span]], event: Event, cause: str) -> None:
        spans[_thread(event)].append(_Span(event["ts"], event["ts"] + event["dur"], cause))

    def notes(self) -> list[str]:
        if not self._kernels:
            return ["the trace has no GPU kernels, so the share of their time that was imported is unknown"]
        tables = [
            {key: _outermost(spans) for key, spans in t.items()} for t in (self._products, self._custom_ops)
        ]
        causes: dict[str, float] = defaultdict(float)
        others: dict[str, float] = defaultdict(float)
        for name, runs in self._kernels.items():
            short = one_line(name.removeprefix("void ").partition("<")[0], 60)
            unknown = f"in {short}, launched by no op with shapes" if _looks_like_gemm(name) else _OTHER
            for correlation, duration in runs:
                cause = self._cause(correlation, tables) or unknown
                causes[cause] += duration
                others[short] += duration * (cause == _OTHER)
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

    def _cause(self, correlation: Any, tables: list[dict[Any, list[_Span]]]) -> str | None:
        if correlation in self._graphs:
            return _GRAPH
        thread, time = self._launches.get(correlation, (None, 0))
        for table in tables:
            spans = table.get(thread, [])
            if (after := bisect.bisect_right(spans, time, key=lambda span: span.start)) and time <= spans[
                after - 1
            ].end:
                return spans[after - 1].cause
        return None


def _outermost(spans: list[_Span]) -> list[_Span]:
    kept: list[_Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not kept or span.end > kept[-1].end:
            kept.append(span)
    return kept
