"""A kernel's calls on a workload's rotating operands. The checks and the timers both use it."""

import time
from collections.abc import Callable
from typing import Any

import torch

from gemmbench.core.operands import Routed
from gemmbench.measure.hardware import synchronize
from gemmbench.measure.rotation import Inputs, pack_privately
from gemmbench.measure.workload import Workload
from gemmbench.plugins.kernel import Kernel
from gemmbench.verify.compare import Accuracy, WrongResult, verify
from gemmbench.verify.reference import Reference
from gemmbench.verify.values import nth_routing


class Loop:
    """The kernel's scope must be active: entering it for each call would be in the time."""

    def __init__(self, kernel: Kernel, workload: Workload) -> None:
        self.provider, self.workload = kernel.provider, workload
        self.inputs = Inputs(*self._pack(), workload.plan, workload.inputs, workload.laps)
        if workload.problem.op == "moe":
            self._route()
        self.calls = workload.calls
        """In one batch."""
        self.results: dict[int, Any] = {}
        """What the last batch gave for each copy of the output."""

    def _route(self) -> None:
        """Give each copy its own routing."""
        copies, repacked = self.inputs.copies, self.inputs.repacked
        if not isinstance(copies[0][0], Routed) or any(path.startswith("a") for path in repacked):
            raise WrongResult(
                "pack must return an MoE layer's A as it is: a model has a new one at each step"
            )
        copies[:] = [(nth_routing(a, self.workload.routing_of(i)), b) for i, (a, b) in enumerate(copies)]

    def _pack(self) -> tuple[Any, Any]:
        return pack_privately(self.provider.pack, self.workload.values)

    def reload(self, copies: int | None = None) -> None:
        """Pack the workload's present values into the old addresses."""
        self.inputs.load(*self._pack(), copies)

    def call(self, index: int = 0) -> Any:
        """This is the timed call."""
        a, b = self.inputs.copies[index % len(self.inputs.copies)]
        outputs = self.workload.outputs.copies
        out = outputs[index % len(outputs)]
        result = self.provider.run(a, b, out)
        return result if self.provider.returns_output else out

    def timed_call(self) -> tuple[torch.Tensor, float]:
        """One call's output, and its seconds by the wall clock."""
        synchronize(self.workload.device)
        start = time.perf_counter()
        result = self.call()
        synchronize(self.workload.device)
        seconds = time.perf_counter() - start
        return self.output(result), seconds

    def batch(self, *before_each: Callable[[], None]) -> None:
        slots = len(self.workload.outputs.copies)
        for index in range(self.calls):
            for step in before_each:
                step()
            self.results[index % slots] = self.call(index)

    def verify(self, outputs: torch.Tensor, reference: Reference | None = None) -> Accuracy:
        """Check a stack of outputs, by the bounds that hold for this provider."""
        return verify(outputs, reference or self.workload.reference, self.provider.output_roundings)

    def verify_batch(self, outputs: torch.Tensor) -> Accuracy:
        """Check what a batch left in the first copies of the output."""
        workload, slots = self.workload, len(self.workload.outputs.copies)
        if workload.routings == 1:
            return self.verify(outputs)
        last = {index % slots: workload.routing_of(index) for index in range(self.calls)}
        return max(
            self.verify(
                outputs[[slot for slot in last if last[slot] == routing]], workload.references[routing]
            )
            for routing in set(last.values())
        )

    def output(self, result: Any) -> torch.Tensor:
        """What a call gave, as the problem's output."""
        if not self.provider.returns_output:
            return result
        result, out = self.provider.unpack(result), self.workload.outputs.copies[0]
        if not (isinstance(result, torch.Tensor) and (result.shape, result.dtype) == (out.shape, out.dtype)):
            raise WrongResult(f"the call must return {_described(out)}, not {_described(result)}")
        return result


def _described(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"a {value.dtype} tensor {list(value.shape)}"
    return f"a {type(value).__name__}"
