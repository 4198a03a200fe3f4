"""What one call launches, read from a CUDA graph of it. Unlike a profiler, this leaves later timing alone."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_void_p
from functools import cache
from typing import Any

import torch

from gemmbench.measure.outcome import Launch
from gemmbench.measure.timers import capture

_KERNEL_NODE, _OTHER_NODES = 0, {1: "memcpy", 2: "memset"}
_STATIC_SHARED_MEMORY, _REGISTERS = 1, 4
_PROGRAMMATIC = 1


class _KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2"""

    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_memory", c_uint),
        ("arguments", c_void_p * 2),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )


class _Edge(ctypes.Structure):
    """CUgraphEdgeData"""

    _fields_ = (("ports", c_ubyte * 2), ("type", c_ubyte), ("reserved", c_ubyte * 5))


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise RuntimeError(f"{name} gave CUDA error {status}")


def inspect_calls(call: Callable[[int], object]) -> tuple[list[Launch], bool]:
    """The launches of `call(0)`, and whether `call(1)` may start before it has ended. Neither is run."""
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    capture(graph, lambda: [call(0), call(1)])
    handle, count = c_void_p(graph.raw_cuda_graph()), c_size_t()
    _call("cuGraphGetNodes", handle, None, byref(count))
    nodes = (c_void_p * count.value)()
    _call("cuGraphGetNodes", handle, nodes, byref(count))
    first = nodes[: count.value // 2]

    _call("cuGraphGetEdges_v2", handle, None, None, None, byref(count))
    sources, targets, edges = ((kind * count.value)() for kind in (c_void_p, c_void_p, _Edge))
    _call("cuGraphGetEdges_v2", handle, sources, targets, edges, byref(count))
    overlap = any(
        edge.type == _PROGRAMMATIC and source in first and target not in first
        for source, target, edge in zip(sources, targets, edges, strict=True)
    )
    return [launch for node in first if (launch := _describe(c_void_p(node)))], overlap


def _describe(node: c_void_p) -> Launch | None:
    kind = c_int()
    _call("cuGraphNodeGetType", node, byref(kind))
    if kind.value != _KERNEL_NODE:
        return Launch(_OTHER_NODES[kind.value]) if kind.value in _OTHER_NODES else None
    launch, name, registers, static = _KernelNode(), c_char_p(), c_int(), c_int()
    _call("cuGraphKernelNodeGetParams_v2", node, byref(launch))
    function = c_void_p(launch.function)
    if not function:
        _call("cuKernelGetFunction", byref(function), c_void_p(launch.kernel))
    _call("cuFuncGetName", byref(name), function)
    _call("cuFuncGetAttribute", byref(registers), _REGISTERS, function)
    _call("cuFuncGetAttribute", byref(static), _STATIC_SHARED_MEMORY, function)
    return Launch(
        torch._C._demangle((name.value or b"").decode()),
        grid=list(launch.grid),
        block=list(launch.block),
        registers=registers.value,
        shared_memory=static.value + launch.shared_memory,
    )
