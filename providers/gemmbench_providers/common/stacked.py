"""A batch, for a kernel that takes groups."""

from typing import Any

import torch

from gemmbench import Device, Grouped, Problem, map_tensors
from gemmbench_providers.common.config import Launcher


class Stacked:
    """Each item is a group. Nothing is copied."""

    def __init__(self, launcher: Launcher, problem: Problem, device: Device) -> None:
        items = torch.arange(problem.batch, dtype=torch.int32, device=device.id)
        self._launcher = launcher
        self._tables = (
            items * problem.m,
            torch.full_like(items, problem.m),
            items.repeat_interleave(problem.m),
        )

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]:
        stacked = map_tensors(a, lambda tensor, _: tensor.flatten(0, 1))
        return self._launcher.pack(Grouped(stacked, *self._tables), b)

    def __call__(self, a: Any, b: Any, out: torch.Tensor) -> None:
        self._launcher(a, b, out.flatten(0, 1))
