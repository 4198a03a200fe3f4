"""From the accumulators to the output. A thread has two neighbouring columns of two in every eight rows."""

from typing import Any, NamedTuple

import tilelang.language as T

from gemmbench import Problem, cdiv
from gemmbench_providers.common.config import halves
from gemmbench_providers.tilelang.kernels.dequant.config import DequantConfig
from gemmbench_providers.tilelang.kernels.parts import activated, each

# TileLang would branch around each store, and work its address out afresh: four times the instructions.
STORE = """
template <class Bits>
__device__ __forceinline__ void store(void *out, int n, int top, int column, int row, int rows, Bits bits) {
  const void *place = (short *)out + ((long)top * n + column) + (long)row * n;
  if constexpr (sizeof(Bits) == 4)
    asm volatile("{.reg .pred p; setp.lt.s32 p, %0, %1; @p st.global.b32 [%2], %3;}"
                 :: "r"(row), "r"(rows), "l"(place), "r"(bits));
  else
    asm volatile("{.reg .pred p; setp.lt.s32 p, %0, %1; @p st.global.b16 [%2], %3;}"
                 :: "r"(row), "r"(rows), "l"(place), "h"(bits));
}
"""


class Place(NamedTuple):
    row: Any
    end: Any
    """Of the real rows."""
    column: Any
    group: Any
    part: Any


class Writer:
    def __init__(
        self, problem: Problem, config: DequantConfig, place: Place, global_scale: Any, bias: Any, out: Any
    ) -> None:
        self.problem, self.config, self.place = problem, config, place
        self.global_scale, self.bias, self.out = global_scale, bias, out
        self.thread = T.get_thread_binding()
        self.column = place.column + self.thread // 4 * 2
        self.terms = T.alloc_local((3,), "float32")  # each column's bias, and the global scale

    def store(self, row: Any, offset: int, bits: Any) -> Any:
        """Both the row and the offset count from the thread's first element."""
        n, top = self.out.shape[1], self.place.row + self.thread % 4 * 2
        column = self.column // halves(self.problem) + offset
        rows = T.Select(column < n, self.place.end - top, 0)
        return T.call_extern("handle", "store", self.out.data, n, top, column, row, rows, bits)


@T.macro
def fetch(writer: Writer) -> None:
    """Before the main loop, which hides the wait for cold memory."""
    if writer.problem.bias:
        for v in T.unroll(2):
            writer.terms[v] = T.cast(writer.bias[writer.place.group, writer.column + v], "float32")
    writer.terms[2] = writer.global_scale[writer.place.group]


@T.macro
def write(writer: Writer, acc: Any, received: Any) -> None:
    """The blocks of a cluster take the runs of eight rows in turn, and sum their parts in a fixed order."""
    config, thread, part = writer.config, writer.thread, writer.place.part
    runs, parts = config.block_m // 8, config.split_k
    if parts == 1:
        for run in T.unroll(runs):
            each(_store, 2, writer, [acc[4 * run + v] for v in range(4)], run)
    else:
        inbox = T.alloc_shared((cdiv(runs, parts), parts, 4 * config.threads), "float32")
        loaded = T.alloc_local((parts, 4), "float32")
        own = T.truncdiv(runs - part + parts - 1, parts)
        if thread == 0:
            T.mbarrier_arrive_expect_tx(received[0], own * parts * 16 * config.threads)
        T.cluster_arrive_relaxed()  # the inboxes take the place of the stages
        T.cluster_wait()
        for run in T.unroll(runs):
            _send(writer, acc, inbox, received, run)
        T.mbarrier_wait_parity(received[0], 0)
        for turn in T.unroll(cdiv(runs, parts)):
            if turn < own:
                for other in T.unroll(parts):
                    for v in T.vectorized(4):
                        loaded[other, v] = inbox[turn, other, 4 * thread + v]
                sums = [sum((loaded[other, v] for other in range(1, parts)), loaded[0, v]) for v in range(4)]
                each(_store, 2, writer, sums, turn * parts + part)


def _send(writer: Writer, acc: Any, inbox: Any, received: Any, run: Any) -> None:
    """Not a macro: there, naming the slot can keep the compiler from laying the inbox over the stages."""
    parts = writer.config.split_k
    slot = T.address_of(inbox[run // parts, writer.place.part, 4 * writer.thread])
    sums = (acc[4 * run + v] for v in range(4))
    T.evaluate(T.call_extern("handle", "send", run % parts, slot, T.address_of(received[0]), *sums))


def _finished(writer: Writer, sums: list[Any]) -> list[Any]:
    """With swiglu, the two columns are a gate and its value."""
    problem, terms = writer.problem, writer.terms
    pair = [one * terms[2] + terms[v] if problem.bias else one * terms[2] for v, one in enumerate(sums)]
    values = [activated(problem, *pair)] if halves(problem) > 1 else [activated(problem, x) for x in pair]
    return [T.cast(value, writer.out.dtype) for value in values]


@T.macro
def _store(writer: Writer, sums: list[Any], run: Any, second: int) -> None:
    values, row = _finished(writer, sums[second::2]), 8 * run + second
    if len(values) == 1 or writer.problem.n % 2:
        each(_store_one, len(values), writer, values, row)
    else:
        pair = T.alloc_local((2,), writer.out.dtype)
        pair[0] = values[0]
        pair[1] = values[1]
        writer.store(row, 0, T.reinterpret(pair[0:2], "uint32"))


@T.macro
def _store_one(writer: Writer, values: list[Any], row: Any, index: int) -> None:
    writer.store(row, index, T.reinterpret(values[index], "uint16"))
