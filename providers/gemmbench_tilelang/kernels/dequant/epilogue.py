"""From the accumulators to the output. A thread has two neighbouring columns of two in every eight rows."""

from typing import Any, NamedTuple

import tilelang.language as T

from gemmbench import Problem, cdiv
from gemmbench_kernels import halves
from gemmbench_tilelang.kernels.dequant.config import DequantConfig
from gemmbench_tilelang.kernels.parts import activated, each, store_vector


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
            slot, barrier = T.address_of(inbox[run // parts, part, 4 * thread]), T.address_of(received[0])
            T.call_extern("handle", "send", run % parts, slot, barrier, *(acc[4 * run + v] for v in range(4)))
        T.mbarrier_wait_parity(received[0], 0)
        for turn in T.unroll(cdiv(runs, parts)):
            if turn < own:
                for other in T.unroll(parts):
                    for v in T.vectorized(4):
                        loaded[other, v] = inbox[turn, other, 4 * thread + v]
                sums = [sum((loaded[other, v] for other in range(1, parts)), loaded[0, v]) for v in range(4)]
                each(_store, 2, writer, sums, turn * parts + part)


def _finished(writer: Writer, sums: list[Any]) -> list[Any]:
    """With swiglu, the two columns are a gate and its value."""
    problem, terms = writer.problem, writer.terms
    pair = [one * terms[2] + terms[v] if problem.bias else one * terms[2] for v, one in enumerate(sums)]
    values = [activated(problem, *pair)] if halves(problem) > 1 else [activated(problem, x) for x in pair]
    return [T.cast(value, writer.out.dtype) for value in values]


@T.macro
def _store(writer: Writer, sums: list[Any], run: Any, second: int) -> None:
    out, values = writer.out, _finished(writer, sums[second::2])
    row = writer.place.row + 8 * run + writer.thread % 4 * 2 + second
    column = writer.column // halves(writer.problem)
    if row < writer.place.end and column < out.shape[1]:
        if len(values) == 1:
            out[row, column] = values[0]
        elif writer.problem.n % 2:
            out[row, column] = values[0]
            out[row, column + 1] = values[1]
        else:
            pair = T.alloc_local((2,), out.dtype)
            pair[0] = values[0]
            pair[1] = values[1]
            store_vector(out[row, column], pair)
