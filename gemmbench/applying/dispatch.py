"""Choose, bind and call the kernel for each M, for all layers of one shape on one device."""

import functools
import warnings
from collections.abc import Mapping

import torch
from torch.nn.functional import linear

from gemmbench.applying.winners import KEEP_TORCH, Shape, Winner, nearest
from gemmbench.device import Device
from gemmbench.measure.kernel import Kernel, contenders
from gemmbench.plugins.loading import Loaded
from gemmbench.provider import Choice, Unsupported

_UNMEASURED_KEPT = 64  # each may hold a workspace
_ALIGNMENT = 16


class Dispatcher:
    def __init__(
        self, shape: Shape, device: Device, winners: Mapping[int, Winner], providers: Mapping[str, Loaded]
    ) -> None:
        self._shape, self._device, self._providers = shape, device, providers
        self.winners = dict(winners)
        self._kept: dict[int, Kernel | None] = {}
        """For the measured values of M, and for those in a CUDA graph, whose workspace must stay."""
        self._recent: dict[int, Kernel | None] = {}

    def prepare(self, weight: torch.Tensor) -> None:
        """Compile for the measured values of M."""
        for m in self.winners:
            self._kept[m] = self._bind(m, weight)
            if self._kept[m] is None:
                self.winners[m] = KEEP_TORCH

    def __call__(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        m = x.numel() // self._shape.k
        kernel = self._kept[m] if m in self._kept else self._unmeasured(m, weight)
        if kernel is None or not weight.is_contiguous() or weight.data_ptr() % _ALIGNMENT:
            return linear(x, weight, bias)
        a = x.reshape(m, self._shape.k).contiguous()
        if a.data_ptr() % _ALIGNMENT:
            a = a.clone()
        out = self._multiply(kernel, a, weight).view(*x.shape[:-1], self._shape.n)
        return out if bias is None else out + bias

    def _multiply(self, kernel: Kernel, a: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        if a.is_cuda and torch.cuda.current_device() != self._device.index:
            with torch.cuda.device(self._device.index):
                return self._multiply(kernel, a, weight)
        out = a.new_empty(len(a), self._shape.n)
        if not kernel.scope.is_empty:
            return kernel(a, weight.T, out).contiguous()
        provider = kernel.provider  # reading all of torch's switches would cost more than the launch
        result = provider.run(*provider.pack(a, weight.T), out)
        return provider.unpack(result).contiguous() if provider.returns_output else out

    def _unmeasured(self, m: int, weight: torch.Tensor) -> Kernel | None:
        if m == 0:
            return None
        if weight.is_cuda and torch.cuda.is_current_stream_capturing():
            if m in self._recent:
                return self._kept.setdefault(m, self._recent[m])
            warnings.warn(f"{self._shape} keeps torch at M={m}: call it once before capturing", stacklevel=2)
            return None
        self._recent[m] = self._recent.pop(m) if m in self._recent else self._bind(m, weight)
        if len(self._recent) > _UNMEASURED_KEPT:
            del self._recent[next(iter(self._recent))]
        return self._recent[m]

    def _bind(self, m: int, weight: torch.Tensor) -> Kernel | None:
        """With the measured config, or for another M with the provider's own choice."""
        winner = self.winners[nearest(m, self.winners)]
        if winner == KEEP_TORCH:
            return None
        choice = Choice(winner.config if m in self.winners else {})
        loaded, problem = self._providers[winner.provider], self._shape.problem(m)
        # A workspace made in inference mode could not be written outside it.
        with torch.cuda.device(weight.get_device()), torch.inference_mode(False), torch.no_grad():
            try:
                kernel = contenders(loaded, problem, self._device, choice)[0].setup_as_guest()
                if _agrees(kernel, weight.detach()):
                    return kernel
                reason = "disagrees with torch"
            except Unsupported as declined:
                reason = f"declines it: {declined}"
        warnings.warn(f"{problem} keeps torch, as {winner.provider} {reason}", stacklevel=2)
        return None


def _agrees(kernel: Kernel, weight: torch.Tensor) -> bool:
    """A coarse check, row by row, for an M or an edit that the run did not see."""
    generator = torch.Generator(weight.device).manual_seed(0)
    a = weight.new_empty(kernel.problem.m, kernel.problem.k).normal_(generator=generator)
    expected = linear(a, weight)
    found = kernel(a, weight.contiguous().T, torch.full_like(expected, torch.nan))
    worst_row = functools.partial(torch.linalg.vector_norm, dim=1, dtype=torch.float32)
    return bool(worst_row(found - expected).max() <= 2**-5 * worst_row(expected).max())
