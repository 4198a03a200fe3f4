"""One provider on one problem: the checks before and after timing, and the calls that are timed."""

import contextlib
import statistics
import time
from collections.abc import Iterator
from typing import Any

import torch

from gemmbench.measure.hardware import occupy_gpu, synchronize
from gemmbench.measure.rotation import POISON, Inputs
from gemmbench.measure.timers import CaptureError, EagerTimer, GraphTimer, HostTimer, KernelTimer, Timer
from gemmbench.measure.verify import WrongResult, verify
from gemmbench.measure.workload import Workload
from gemmbench.operands import as_bits
from gemmbench.provider import Provider

_LONGEST_SAMPLE = {True: 1.0, False: 0.05}  # seconds, on a GPU and on a CPU


@contextlib.contextmanager
def _stage(name: str) -> Iterator[None]:
    try:
        yield
    except WrongResult as wrong:
        raise WrongResult(f"{name}: {wrong}", wrong.rel_error) from None


class Trial:
    """Constructing one checks the provider; it raises WrongResult for one that must not be timed."""

    def __init__(self, provider: Provider, workload: Workload, timer: str) -> None:
        self.provider, self.workload = provider, workload
        a, b = provider.pack(workload.values.a, workload.values.b)
        self.inputs = Inputs(a, b, workload.plan.copies, workload.inputs, workload.laps)
        self.note = ""
        self.launch_seconds: float | None = None
        self._returned: dict[int, Any] = {}

        with _stage("first call"):
            self.rel_error = self._check_one_call()
        with _stage("second call"):
            self._call_seconds = self._check_repeat()
        if workload.device.is_gpu:
            self.launch_seconds = self._measure_launch()
            self._check_stream(self.launch_seconds)

        # Only a very slow provider gets shorter samples; its cache is then flushed before each.
        affordable = int(_LONGEST_SAMPLE[workload.device.is_gpu] / self._call_seconds)
        self.calls = min(workload.calls, max(2, affordable))
        self.copies = min(self.calls, workload.plan.copies)
        self.cold = workload.plan.cold and self.calls % workload.plan.copies == 0
        self.timer = self._make_timer(timer)

    def _call(self, index: int) -> Any:
        a, b = self.inputs.copies[index % len(self.inputs.copies)]
        outputs = self.workload.outputs.copies
        out = outputs[index % len(outputs)]
        result = self.provider.run(a, b, out)
        if not self.provider.returns_output:
            return out
        if not (isinstance(result, torch.Tensor) and (result.shape, result.dtype) == (out.shape, out.dtype)):
            raise WrongResult(
                f"with returns_output, run() must return a {out.dtype} tensor {list(out.shape)}"
            )
        return result

    def _batch(self) -> None:
        slots = len(self.workload.outputs.copies)
        for index in range(self.calls):
            self._returned[index % slots] = self._call(index)

    def _make_timer(self, name: str) -> Timer:
        if not self.workload.device.is_gpu:
            return HostTimer(self._batch)
        timer: Timer = EagerTimer(self._batch)
        if name != "eager":
            try:
                timer = GraphTimer(self._batch)
            except CaptureError as error:
                self._returned.clear()
                self.note = f"cannot be captured in a CUDA graph: {error}"
        return KernelTimer(timer.launch) if name == "kernel" else timer

    def _verify(self, outputs: torch.Tensor, used: int) -> float:
        synchronize(self.workload.device)
        if damage := self.inputs.change() or self.workload.outputs.arena.stray_write(used):
            raise WrongResult(damage)
        return verify(outputs, self.workload.reference)

    def _check_one_call(self) -> float:
        self.workload.outputs.reset(self.workload.values, 1)
        synchronize(self.workload.device)
        return self._verify(self._call(0)[None], 1)

    def _check_repeat(self) -> float:
        """Call again over the first result, which shows stale workspace and sums onto old output."""
        workload = self.workload
        if workload.problem.accumulate:
            workload.outputs.reset(workload.values, 1)
        synchronize(workload.device)
        start = time.perf_counter()
        result = self._call(0)
        synchronize(workload.device)
        seconds = time.perf_counter() - start
        verify(result[None], workload.reference)
        return seconds

    def _measure_launch(self) -> float:
        times = []
        for _ in range(9 if self._call_seconds < 1e-3 else 3):
            start = time.perf_counter()
            self._call(0)
            times.append(time.perf_counter() - start)
        synchronize(self.workload.device)
        return statistics.median(times)

    def _check_stream(self, launch_seconds: float) -> None:
        """Queue poison, the call and a snapshot behind a delay, so that they start back to back.

        Work on a stream that does not wait for ours is overwritten by the poison, and work that ours
        does not wait for misses the snapshot.
        """
        workload, returns = self.workload, self.provider.returns_output
        snapshot = torch.empty_like(workload.outputs.copies[0])
        if returns:  # its output cannot be poisoned, so its inputs arrive late instead
            self.inputs.blank()
            synchronize(workload.device)
        occupy_gpu(min(0.05, 1e-3 + 3 * launch_seconds))
        if returns:
            self.inputs.restore()
        workload.outputs.reset(workload.values, 1)
        snapshot.copy_(self._call(0))
        synchronize(workload.device)
        with _stage(
            "right only after a device-wide sync, so a side stream may do work that the timer misses"
        ):
            verify(snapshot[None], workload.reference)

    def recheck(self) -> None:
        """After timing, on fresh values: check every copy by the timed path, then one more call."""
        workload = self.workload
        self.inputs.load(*self.provider.pack(workload.values.a, workload.values.b))
        used = min(self.calls, len(workload.outputs.copies))
        workload.outputs.reset(workload.values, used)
        if self.provider.returns_output:
            for result in self._returned.values():
                as_bits(result).fill_(POISON)
        self.timer.launch()
        results = workload.outputs.stack[:used]
        if self.provider.returns_output:
            results = torch.stack([as_bits(self._returned[i]) for i in range(used)]).view(results.dtype)
        with _stage("right at first, but not on fresh values at the same addresses, by the timed path"):
            self.rel_error = max(self.rel_error, self._verify(results, used))
        with _stage("right at first, but not on a call after timing"):
            self._check_one_call()
