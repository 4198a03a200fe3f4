"""The kernels of all layers of one shape on one device: one for each M, all built ahead of any call."""

import functools
import time
import warnings
from collections.abc import Callable, Mapping

import torch
from torch.nn.functional import linear

from gemmbench.core.device import Device
from gemmbench.core.operands import map_tensors
from gemmbench.core.provider import Unsupported
from gemmbench.plugins.specs import Entry, Plugin
from gemmbench.torch_apply.binding import BoundKernel
from gemmbench.torch_apply.winners import KEEP_TORCH, Shape, Winner

_HOST_SAMPLES = 15


class Dispatcher:
    def __init__(
        self,
        shape: Shape,
        device: Device,
        winners: Mapping[int, Winner],
        providers: Mapping[str, Plugin],
        weight: torch.Tensor,
    ) -> None:
        self._shape, self._device, self._providers = shape, device, providers
        self.winners = dict(winners)
        self.eager: set[int] = set()
        """The values of M whose kernel also wins outside a CUDA graph."""
        self._kernels: dict[int, BoundKernel] = {}
        # Tensors made in inference mode could not be written outside it.
        with torch.cuda.device(weight.get_device()), torch.inference_mode(False), torch.no_grad():
            for m, winner in winners.items():
                if winner != KEEP_TORCH:
                    self._prepare(m, winner, weight.detach().contiguous())

    def takes(self, x: torch.Tensor) -> bool:
        m = x.numel() // self._shape.k
        return m in self.eager or (m in self._kernels and torch.cuda.is_current_stream_capturing())

    def __call__(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        if not weight.is_contiguous():  # it would be copied on every call
            return linear(x, weight, bias)
        a = x.reshape(-1, self._shape.k)
        out = self._kernels[len(a)](a, weight.T).view(*x.shape[:-1], self._shape.n)
        return out if bias is None else out.add_(bias)

    def _prepare(self, m: int, winner: Winner, weight: torch.Tensor) -> None:
        problem, generator = self._shape.problem(m), torch.Generator(weight.device).manual_seed(0)
        a = weight.new_empty(m, problem.k).normal_(generator=generator)
        try:
            kernel = BoundKernel(
                Entry(problem, self._providers[winner.provider], winner.config), self._device
            )
            fault = _repacks(kernel, a, weight) or _disagrees(kernel, a, weight)
        except Unsupported as declined:
            fault = f"declines it: {declined}"
        if fault:
            warnings.warn(f"{problem} keeps torch, as {winner.provider} {fault}", stacklevel=4)
            self.winners[m] = KEEP_TORCH
            return
        self._kernels[m] = kernel
        # On a CPU the run's times already include the host's work.
        if not self._device.is_gpu or self._wins_eagerly(winner, a, weight):
            self.eager.add(m)

    def _wins_eagerly(self, winner: Winner, a: torch.Tensor, weight: torch.Tensor) -> bool:
        """The GPU must be what the call waits for, and must save more than the host spends on top."""
        ours, torchs = (_host_us(functools.partial(call, a, weight, None)) for call in (self, linear))
        if winner.saving_us is None or winner.latency_us is None:
            return False
        return ours <= torchs or (ours < winner.latency_us and ours - torchs < winner.saving_us)


def _host_us(call: Callable[[], object]) -> float:
    times = []
    for _ in range(_HOST_SAMPLES):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    torch.cuda.synchronize()
    return 1e6 * sorted(times)[_HOST_SAMPLES // 2]


def _repacks(kernel: BoundKernel, a: torch.Tensor, weight: torch.Tensor) -> str | None:
    """A layer calls `pack` every time, on its own weights, so that must only take views of them."""
    lent, storages = (a.clone(), weight.clone()), set()
    kernel.clones = False
    packed = kernel.pack(lent[0], lent[1].T)
    map_tensors(packed, lambda tensor, _: storages.add(tensor.untyped_storage().data_ptr()))
    views = storages <= {tensor.data_ptr() for tensor in lent}
    return None if views and lent[0].equal(a) and lent[1].equal(weight) else "repacks its operands"


def _disagrees(kernel: BoundKernel, a: torch.Tensor, weight: torch.Tensor) -> str | None:
    """A coarse check, row by row, for an M or an edit that the run did not see."""
    expected = linear(a, weight)
    found = kernel(a, weight.T, torch.full_like(expected, torch.nan))
    worst_row = functools.partial(torch.linalg.vector_norm, dim=1, dtype=torch.float32)
    return (
        None
        if worst_row(found - expected).max() <= 2**-5 * worst_row(expected).max()
        else "disagrees with torch"
    )
