"""Plays the kernel that writes A in a model: it lets the next kernel start at once, and writes late."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, globaltimer

_LATE_BYTES = 2**18  # of each tensor; a kernel's first blocks read its start
_PROGRAMS = 4  # so that nearly all SMs stay free for the next kernel
_DELAY_NS = 300_000


@triton.jit(do_not_specialize=["copies", "delay"])
def _copy_late(table: tl.tensor, copies: tl.tensor, delay: tl.tensor, BLOCK: tl.constexpr) -> None:
    gdc_launch_dependents()
    now = globaltimer()
    until = now + delay
    while now < until:
        now = globaltimer()
    for copy in range(copies):
        source = tl.load(table + 3 * copy).to(tl.pointer_type(tl.int8))
        target = tl.load(table + 3 * copy + 1).to(tl.pointer_type(tl.int8))
        size = tl.load(table + 3 * copy + 2).to(tl.int32)
        for start in range(tl.program_id(0) * BLOCK, size, tl.num_programs(0) * BLOCK):
            offsets = start + tl.arange(0, BLOCK)
            tl.store(target + offsets, tl.load(source + offsets, mask=offsets < size), mask=offsets < size)


class LateProducer:
    """Takes the start of each target away. A call puts it back from its source, after a delay."""

    def __init__(self, copies: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> None:
        late = [(source, target[:_LATE_BYTES]) for source, target in copies]
        rows = [[source.data_ptr(), target.data_ptr(), len(target)] for source, target in late]
        self._table = torch.tensor(rows, dtype=torch.int64, device=late[0][1].device)
        self(delay=0)  # compiles it, which must not happen between the delay and the checked call
        for _, target in late:
            target.zero_()

    def __call__(self, delay: int = _DELAY_NS) -> None:
        _copy_late[(_PROGRAMS,)](self._table, len(self._table), delay, 4096)
