"""Catch a provider that remembers earlier inputs, and so does less work on the rotation than on new values.

A cache that looks at only some of the values returns a stale result once a few others change. One that looks
at all of them is right, but is slower on values that it has not seen. Each operand is tried for both.
"""

import random
import time
from collections.abc import Callable

import torch

from gemmbench.core.operands import as_bits, data_and_scale
from gemmbench.measure.loop import Loop
from gemmbench.verify.compare import WrongResult, stage
from gemmbench.verify.reference import compute_reference

_SLOWER = 1.25
_SLOW_TRIES = 20  # all in a row, which noise does not give
_JITTER = 3e-3  # seconds; without it, new values could fall in step with another process's time slices
_FLIPS = (4, 32, 256)  # more each time that the result stays the same and is still within its bounds


def check_for_caches(loop: Loop) -> None:
    workload = loop.workload

    def timed(jitter: bool = False) -> tuple[torch.Tensor, float]:
        loop.reload(copies=1)
        workload.outputs.reset_first(workload.values)
        if jitter:
            time.sleep(_JITTER * random.random())
        output, seconds = loop.timed_call()
        return output.clone(), seconds

    def try_operand(name: str, data: torch.Tensor, previous: torch.Tensor) -> torch.Tensor:
        stale = slow = 0
        while stale < len(_FLIPS):
            undo.append(_flip_signs(data, _FLIPS[stale], workload.generator))
            output, new = timed(slow > 0)
            if as_bits(output).equal(as_bits(previous)):
                with stage(
                    f"the result stays the same when a few elements of {name} change, as from a cache"
                ):
                    loop.verify(output[None], compute_reference(workload.problem, workload.values))
                stale += 1
                continue
            previous, repeated = timed(slow > 0)
            if new <= _SLOWER * repeated:
                break
            if (slow := slow + 1) == _SLOW_TRIES:
                raise WrongResult(
                    f"a call takes {new / repeated:.3g} times as long on a new {name} as on the same one "
                    "again, so it remembers work that a model would have to do each time"
                )
        return previous

    undo: list[Callable[[], object]] = []
    try:
        output = timed()[0]
        for name, operand in (("A", workload.values.a), ("B", workload.values.b)):
            output = try_operand(name, data_and_scale(operand)[0], output)
    finally:
        for step in reversed(undo):
            step()
        loop.reload(copies=1)


def _flip_signs(data: torch.Tensor, count: int, generator: torch.Generator) -> Callable[[], object]:
    """Flip the top bit of random elements, which is valid in every format. Returns how to undo it."""
    flat = as_bits(data).as_strided([data.numel()], [1])
    places = torch.randint(len(flat), [count], generator=generator, device=generator.device).to(flat.device)
    old = flat[places]
    flat[places] = torch.where(old == 0, old, old ^ torch.iinfo(flat.dtype).min)  # AMD's fp8 has no -0
    return lambda: flat.index_put_([places], old)
