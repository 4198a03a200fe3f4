"""How the warps of a warp-specialised kernel start: their roles, and the wait for the kernel before."""

from typing import Any

import tilelang.language as T

from gemmbench_providers.tilelang.kernels.parts import kept


def warp_index() -> Any:
    """After a shuffle, ptxas knows a branch on it to be uniform, and keeps addresses in uniform registers."""
    return kept(T.shfl_sync(T.get_thread_binding() // 32, 0))[0]


@T.macro
def in_threads(first: int, count: int, role: Any, *arguments: Any) -> None:
    """Play a role, within a branch on `warp_index`. TileLang must see the threads; nvcc drops the test."""
    T.call_extern("handle", "__builtin_assume", _among(first, count))
    if _among(first, count):
        role(*arguments)


def _among(first: int, count: int) -> Any:
    return T.And(first <= T.get_thread_binding(), T.get_thread_binding() < first + count)


@T.macro
def wait_for_inputs(row: Any, column: Any, first: Any, last: Any) -> None:
    """The condition always holds. It keeps the divisions ahead of the wait for the previous kernel."""
    if row | column | first | last >= 0:
        T.pdl_sync()
