"""One provider on one problem: the checks before and after timing, and the calls that are timed."""

import statistics
import time
from typing import Any

import torch

from gemmbench.measure.caching import check_for_caches
from gemmbench.measure.failures import log
from gemmbench.measure.hardware import occupy_gpu, synchronize
from gemmbench.measure.kernel import Kernel
from gemmbench.measure.launches import inspect_calls
from gemmbench.measure.outcome import Launch
from gemmbench.measure.rotation import POISON, Inputs, pack_privately
from gemmbench.measure.timers import CaptureError, EagerTimer, GraphTimer, HostTimer, KernelTimer, Timer
from gemmbench.measure.verify import Accuracy, WrongResult, stage, verify
from gemmbench.measure.workload import Workload
from gemmbench.operands import as_bits

_LONGEST_SAMPLE = {True: 1.0, False: 0.05}  # seconds, on a GPU and on a CPU


def _described(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"a {value.dtype} tensor {list(value.shape)}"
    return f"a {type(value).__name__}"


class Trial:
    """Constructing one checks the provider; it raises WrongResult for one that must not be timed.

    Everything else must be called with `scope` active: entering it for each call would be in the time.
    """

    def __init__(self, kernel: Kernel, workload: Workload, timer: str) -> None:
        self.provider, self.scope, self.workload = kernel.provider, kernel.scope, workload
        self.notes: list[str] = []
        self.launch_seconds: float | None = None
        self.captured = False
        self._capturable = workload.device.vendor == "nvidia"
        self._returned: dict[int, Any] = {}
        with self.scope.active():
            self.inputs = Inputs(*self._pack(), workload.plan.copies, workload.inputs, workload.laps)
            with stage("first call"):
                self.accuracy = self._check_one_call()
            with stage("second call"):
                self._call_seconds = self._check_repeat()
            if workload.device.is_gpu:
                self.launch_seconds = self._measure_launch()
                head_start = min(0.05, 1e-3 + 3 * self.launch_seconds)
                self._check_stream(head_start)
                if workload.device.capability >= 90:
                    self._check_dependent_launch(head_start)

            # Only a very slow provider gets shorter samples; its cache is then flushed before each.
            affordable = int(_LONGEST_SAMPLE[workload.device.is_gpu] / self._call_seconds)
            self.calls = min(workload.calls, max(2, affordable))
            self.copies = min(self.calls, workload.plan.copies)
            self.cold = workload.plan.cold and self.calls % workload.plan.copies == 0
            self.timer = self._make_timer(timer)

    def _pack(self) -> tuple[Any, Any]:
        return pack_privately(self.provider.pack, self.workload.values)

    def _call(self, index: int) -> Any:
        a, b = self.inputs.copies[index % len(self.inputs.copies)]
        outputs = self.workload.outputs.copies
        out = outputs[index % len(outputs)]
        result = self.provider.run(a, b, out)
        return result if self.provider.returns_output else out

    def _output(self, result: Any) -> torch.Tensor:
        """What a call gave, as the problem's output."""
        if not self.provider.returns_output:
            return result
        result, out = self.provider.unpack(result), self.workload.outputs.copies[0]
        if not (isinstance(result, torch.Tensor) and (result.shape, result.dtype) == (out.shape, out.dtype)):
            raise WrongResult(f"the call must return {_described(out)}, not {_described(result)}")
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
                timer, self.captured = GraphTimer(self._batch), True
            except CaptureError as error:
                self._returned.clear()
                self._capturable = False
                self.notes.append(f"cannot be captured in a CUDA graph: {error}")
        return KernelTimer(timer.launch) if name == "kernel" else timer

    def _verify(self, outputs: torch.Tensor, used: int) -> Accuracy:
        synchronize(self.workload.device)
        if damage := self.inputs.change() or self.workload.outputs.arena.stray_write(used):
            raise WrongResult(damage)
        return verify(outputs, self.workload.reference)

    def _check_one_call(self) -> Accuracy:
        self.workload.outputs.reset(self.workload.values, 1)
        synchronize(self.workload.device)
        return self._verify(self._output(self._call(0))[None], 1)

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
        verify(self._output(result)[None], workload.reference)
        return seconds

    def _measure_launch(self) -> float:
        times = []
        for _ in range(9 if self._call_seconds < 1e-3 else 3):
            start = time.perf_counter()
            self._call(0)
            times.append(time.perf_counter() - start)
        synchronize(self.workload.device)
        return statistics.median(times)

    def _check_stream(self, head_start: float) -> None:
        """Queue poison, the call and a snapshot behind a delay, so that they start back to back.

        Work on a stream that does not wait for ours is overwritten by the poison, and work that ours
        does not wait for misses the snapshot.
        """
        workload, returns = self.workload, self.provider.returns_output
        snapshot = torch.empty_like(workload.outputs.copies[0])
        if returns:  # its output cannot be poisoned, so its inputs arrive late instead
            self.inputs.blank()
            synchronize(workload.device)
        occupy_gpu(head_start)
        if returns:
            self.inputs.restore()
        workload.outputs.reset(workload.values, 1)
        snapshot.copy_(self._output(self._call(0)))
        synchronize(workload.device)
        with stage("right only after a device-wide sync, so a side stream may do work that the timer misses"):
            verify(snapshot[None], workload.reference)

    def _check_dependent_launch(self, head_start: float) -> None:
        """Call right behind a kernel that allows it to start early, and that has not yet written A."""
        from gemmbench.measure.producer import LateProducer

        workload = self.workload
        workload.outputs.reset(workload.values, 1)
        if not (copies := self.inputs.first_copy_of_a()):
            return
        producer = LateProducer(copies)
        occupy_gpu(head_start)
        producer()
        result = self._call(0)
        synchronize(workload.device)
        with stage(
            "right only if A is complete at launch, so it may use programmatic dependent launch without "
            "waiting (griddepcontrol.wait) before it reads A"
        ):
            verify(self._output(result)[None], workload.reference)

    def launches(self) -> tuple[list[Launch], bool]:
        """What one call launches, and whether calls overlap. The provider must not be used afterwards."""
        if self._capturable:
            try:
                return inspect_calls(self._call)
            except CaptureError:
                pass
            except (RuntimeError, AttributeError):  # a driver from before CUDA 12.3
                log.exception("cannot read a call's launches")
        return [], False

    def recheck(self) -> None:
        """After timing, on fresh values: check every copy by the timed path, then one more call."""
        workload = self.workload
        self.inputs.load(*self._pack())
        used = min(self.calls, len(workload.outputs.copies))
        workload.outputs.reset(workload.values, used)
        if self.provider.returns_output:
            for result in self._returned.values():
                as_bits(result).fill_(POISON)
        self.timer.launch()
        results = workload.outputs.stack[:used]
        if self.provider.returns_output:
            returned = [as_bits(self._output(self._returned[index])) for index in range(used)]
            results = torch.stack(returned).view(results.dtype)
        with stage("right at first, but not on fresh values at the same addresses, by the timed path"):
            self.accuracy = max(self.accuracy, self._verify(results, used))
        with stage("right at first, but not on a call after timing"):
            self._check_one_call()
        check_for_caches(workload, self._load_first_copy, lambda: self._output(self._call(0)))

    def _load_first_copy(self) -> None:
        self.inputs.load(*self._pack(), copies=1)
        self.workload.outputs.reset_first(self.workload.values)
