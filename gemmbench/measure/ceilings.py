"""What the card itself can do, measured: the limits behind `roofline` and the physical floor."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch

from gemmbench.core.device import Device
from gemmbench.core.dtypes import DTYPES, cdiv
from gemmbench.core.operands import torch_dtype
from gemmbench.core.peaks import published_peaks
from gemmbench.core.problem import Problem
from gemmbench.measure.failures import log
from gemmbench.measure.hardware import HEAD_START, occupy_gpu
from gemmbench.measure.timers import Action, GraphTimer

_READ_BLOCK = 2048  # words
_READ_BYTES = 2**30


@dataclass(frozen=True)
class Limits:
    """One problem's limits on one device, in seconds; 0 where unknown."""

    least: float = 0.0
    """The best that a kernel could do: the longer of a pure read and of pure arithmetic."""
    impossible: float = 0.0
    """Nothing honest is faster than this."""
    arithmetic: float = 0.0
    """The time of the arithmetic alone, which is `least` if the problem is compute-bound."""


def impossible_time(problem: Problem, device: Device, flops: float, bandwidth: float, cached: bool) -> float:
    """The physical floor, from measured rates and published peaks, with room for clocks above both."""
    peaks = published_peaks(device.name)
    published = peaks and peaks.tflops(problem.recipe.math)
    margin = 0.8 if published else 0.5
    flops = max(flops, (published or 0) * 1e12) * (2 if problem.sparse else 1)
    bandwidth = 0 if cached else max(bandwidth, peaks.gbps * 1e9 if peaks else 0)
    return margin * max(
        problem.flops / flops if flops else 0, problem.input_bytes / bandwidth if bandwidth else 0
    )


class Ceilings:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._read_seconds = cache(_or_zero(self._measure_read))
        self._flops = cache(_or_zero(self._measure_flops))

    def limits(self, problem: Problem, cached: bool) -> Limits:
        if not self.device.is_gpu:
            return Limits()
        flops, long_read = self._flops(problem.recipe.math), self._read_seconds(_READ_BYTES // 2)
        bandwidth = _READ_BYTES // 2 / long_read if long_read else 0
        impossible = impossible_time(problem, self.device, flops, bandwidth, cached)
        if not (flops and bandwidth):
            return Limits(0, impossible)
        size = problem.bytes_moved
        read = self._read_seconds(size) if size <= _READ_BYTES // 2 else size / bandwidth
        arithmetic = problem.flops / flops / (2 if problem.sparse else 1)
        return Limits(max(read, arithmetic), impossible, arithmetic)

    def _measure_read(self, size: int) -> float:
        """The time to read `size` cold bytes, launch included, by the best of a few grids."""
        from gemmbench.measure.ceiling_kernels import read

        blocks = cdiv(size, 4 * _READ_BLOCK)
        words = torch.ones(_READ_BYTES // 4, dtype=torch.int32, device=self.device.id)
        sink = words.new_empty(_READ_BLOCK)
        calls = min(64, len(words) // (blocks * _READ_BLOCK))
        parts = words[: calls * blocks * _READ_BLOCK].view(calls, -1).unbind()

        def seconds(programs: int) -> float:
            def batch() -> None:
                for part in parts:
                    read[(programs,)](part, sink, blocks, _READ_BLOCK, num_warps=4)

            return _best(batch, before=words.view(torch.float32)[-self.device.cache_bytes :].sum) / calls

        return min(seconds(programs) for programs in {blocks, min(blocks, 16 * self.device.sm_count)})

    def _measure_flops(self, math: str) -> float:
        """The rate of arithmetic on operands that never leave the chip."""
        from gemmbench.measure.ceiling_kernels import multiply, multiply_add

        dtype = torch_dtype(DTYPES[math].a, self.device)
        tile, depth, steps, programs = 128, 128 // dtype.itemsize, 256, 12 * self.device.sm_count
        # Zeros draw the least power, so the clock stays at its highest.
        values = torch.zeros(2 * tile * depth, device=self.device.id).to(dtype)
        sink = values.new_empty(programs * tile, dtype=torch.int32 if math == "int8" else torch.float32)
        if math == "fp32":
            chains, unroll = 2048, 32
            work = chains * unroll
            launch = partial(multiply_add[(programs,)], values, sink, steps, chains, unroll)
        else:
            work = tile * tile * depth
            launch = partial(
                multiply[(programs,)], values, sink, steps, tile, depth, "tf32" if math == "tf32" else "ieee"
            )
        # The clock dips now and then even on zeros, so this takes many tries; it is done once a run.
        return 2 * work * steps * programs / _best(launch, tries=20, rest=0.005)


def _best(batch: Action, before: Action | None = None, tries: int = 3, rest: float = 0.001) -> float:
    batch()
    timer = GraphTimer(batch)
    times = []
    for _ in range(tries):
        time.sleep(rest)
        occupy_gpu(HEAD_START)
        times.append(timer.seconds(before=before))
    return min(times)


def _or_zero(measure: Callable[..., float]) -> Callable[..., float]:
    """A ceiling that cannot be measured leaves `roofline` empty; it must not cost the run."""

    def guarded(*args: object) -> float:
        try:
            return measure(*args)
        except Exception:
            log.exception("cannot measure a ceiling")
            return 0.0

    return guarded
