"""Use a provider's kernel in this process, on the caller's tensors and streams."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from gemmbench.core.device import Device
from gemmbench.core.errors import InputError
from gemmbench.core.operands import map_tensors
from gemmbench.core.problem import Problem
from gemmbench.core.provider import Config
from gemmbench.measure.hardware import find_device
from gemmbench.plugins.kernel import Kernel, contenders
from gemmbench.plugins.specs import Entry, ProviderLike, resolve_here
from gemmbench.torch_apply.conforming import TensorSpec, conformed, operand_specs

_QUEUEING = threading.RLock()
"""Two threads on one stream share its scratch, so one call's kernels must be queued together."""
_CAPTURED: set[Kernel] = set()
"""A CUDA graph points into a kernel's code and tensors, and nothing tells when the graph has gone."""


class BoundKernel:
    """A kernel that checks its operands, and whose results are the caller's alone."""

    def __init__(self, entry: Entry, device: Device) -> None:
        kernel = contenders(entry, device)[0]
        self._kernel, self.problem, self.config = kernel, kernel.problem, kernel.config
        self._a, self._b, self._out = operand_specs(kernel.problem, kernel.device)
        self._packed: Any = None
        self._keeps_output: bool | None = None
        self._has_run = False
        with torch.cuda.device(-1 if kernel.device.id == "cpu" else kernel.device.index):
            kernel.setup()
        self.clones = not getattr(kernel.provider.pack, "reads_only", False)
        """Whether `pack` must be given clones."""

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        """The operands as `run` takes them: the work that a model does once, at load time."""
        operands = conformed(a, self._a, "a"), conformed(b, self._b, "b")
        if self.clones:
            operands = map_tensors(operands, lambda tensor, _: tensor.clone())
        packed = self._guest(self._kernel.provider.pack, *operands)
        self._packed = self._packed or map_tensors(packed, TensorSpec.of)
        return packed

    def run(self, a: Any, b: Any, out: torch.Tensor | None = None) -> torch.Tensor:
        """Multiply packed operands."""
        if self._packed is None:  # another kernel packed them, so only packing tells what this one takes
            self.pack(*map_tensors((self._a, self._b), lambda spec, _: spec.empty().zero_(), leaf=TensorSpec))
        return self._multiply(conformed(a, self._packed[0], "a"), conformed(b, self._packed[1], "b"), out)

    def __call__(self, a: Any, b: Any, out: torch.Tensor | None = None) -> torch.Tensor:
        return self._multiply(*self.pack(a, b), out)

    def _multiply(self, a: Any, b: Any, out: torch.Tensor | None) -> torch.Tensor:
        if out is None and self.problem.accumulate:
            raise InputError(f"{self.problem} adds to `out`, so give one")
        target = self._out.empty() if out is None else self._out.conformed(out, "out")
        result = self._guest(self._call, a, b, target)
        self._has_run = True
        if result.data_ptr() != target.data_ptr():
            if out is None and self._keeps_output is False:
                return result.contiguous()
            # A provider that keeps its output would overwrite this result with the next.
            storage = StorageWeakRef(result.untyped_storage())
            target.copy_(result)
            del result
            self._keeps_output = not storage.expired()
        return target if out is None else out if out is target else out.copy_(target)

    def _call(self, a: Any, b: Any, out: torch.Tensor) -> torch.Tensor:
        provider = self._kernel.provider
        if out.is_cuda and torch.cuda.is_current_stream_capturing():
            _CAPTURED.add(self._kernel)
        result = provider.run(a, b, out)
        return provider.unpack(result) if provider.returns_output else out

    def _guest(self, hook: Callable[..., Any], *arguments: Any) -> Any:
        """Run the provider's code on its device, and leave the caller's settings as they were."""
        device, scope = self._kernel.device, self._kernel.scope
        elsewhere = device.id != "cpu" and torch.cuda.current_device() != device.index
        with _QUEUEING:
            if self._has_run and scope.is_empty and not elsewhere:  # a scope costs more than a launch
                return hook(*arguments)
            with torch.cuda.device(device.index) if elsewhere else contextlib.nullcontext(), scope.active():
                return hook(*arguments)


def bind(
    provider: ProviderLike, problem: Problem, config: Config | None = None, *, device: str | Device = "auto"
) -> BoundKernel:
    """A ready kernel: `kernel(a, b)` returns the product. Raises Unsupported if the provider declines.

    `config` pins some or all of its values; the provider chooses the others.
    """
    device = find_device(device) if isinstance(device, str) else device
    return BoundKernel(Entry(problem, resolve_here(provider), config or {}), device)
