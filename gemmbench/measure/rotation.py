"""Distinct copies of the operands, with guard bytes between them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch

from gemmbench.core.device import Device
from gemmbench.core.dtypes import cdiv
from gemmbench.core.operands import map_tensors
from gemmbench.core.problem import Problem
from gemmbench.core.routing import experts_touched
from gemmbench.core.settings import Settings
from gemmbench.verify.values import Values, empty_output

GUARD = 4096
POISON = -1  # all bits set: NaN in fp32, fp16, bf16 and NVIDIA's fp8
MAX_COPIES = 512
SPREAD_BYTES = 64 * 2**20
"""What the copies of one small tensor may fill."""

_MOST_ROUTINGS = 16
_WIDE_COPIES = 10
_WIDE_SECONDS = 2e-3  # a longer sample would no longer be a burst


def rough_seconds(problem: Problem) -> float:
    """A call's time on a fast GPU, for planning only."""
    return problem.flops / 5e14 + problem.bytes_moved / 3e12


@dataclasses.dataclass(frozen=True)
class RotationPlan:
    copies: int
    cold: bool
    """Whether the rotation alone keeps the operands out of the cache."""
    sharing: int = 1
    """So many copies in a row have one B. Those of an MoE layer can, if they use different experts of it."""

    @classmethod
    def of(cls, problem: Problem, device: Device, settings: Settings) -> "RotationPlan":
        if settings.cache != "rotate":
            return cls(1, cold=False)
        target = max(settings.rotation_mib * 2**20, 4 * device.cache_bytes)
        needed = max(2, cdiv(target, problem.input_bytes + problem.output_bytes))
        copies, sharing = min(needed, MAX_COPIES), 1
        if problem.experts:
            used = experts_touched(problem.m, problem.experts, problem.top_k, problem.routing)
            sharing = min(problem.experts // used, _MOST_ROUTINGS, max(copies, _WIDE_COPIES))
        return cls(cdiv(copies, sharing) * sharing, needed <= MAX_COPIES, sharing)

    def widened(self, problem: Problem, spare: int) -> "RotationPlan":
        """With up to ten copies, as far as a short sample visits them, adding no more than `spare`.

        Two copies of large weights are enough to be cold, but where they lie moves some cuBLAS kernels
        by several percent.
        """
        if not self.cold:
            return self
        wanted = min(_WIDE_COPIES, self.copies + spare, int(_WIDE_SECONDS / rough_seconds(problem)))
        return dataclasses.replace(self, copies=max(self.copies, wanted // self.sharing * self.sharing))

    def routings(self, problem: Problem) -> int:
        """Each copy of an MoE layer has its own routing, and so its own reference. Many copies share them."""
        return min(self.copies, _MOST_ROUTINGS) // self.sharing * self.sharing if problem.experts else 1


def spread(size: int, copies: int, laps: int) -> int:
    """How many copies a tensor of `size` bytes gets, when a sample goes `laps` times round `copies`.

    A small one gets new copies for each lap. Where the activations lie moves some cuBLAS kernels by
    several percent, and the few copies that large weights need would leave a row's time to that chance.
    The count is a multiple of `copies`, so nothing is used again before a whole lap has evicted it.
    """
    return copies * max(1, min(laps, SPREAD_BYTES // max(1, size * copies)))


class Arena:
    """`copies` blocks of `size` bytes in one allocation, each with poison before and after it."""

    def __init__(self, size: int, copies: int, where: torch.device | str) -> None:
        self.size, self.copies = size, copies
        self.pitch = cdiv(size, GUARD) * GUARD + GUARD
        self.memory = torch.full((GUARD + copies * self.pitch,), POISON, dtype=torch.int8, device=where)
        self.blocks = self.memory[GUARD:].view(copies, self.pitch)[:, :size]

    def stack(self, like: torch.Tensor) -> torch.Tensor:
        """[copies, ...]: in each block, the view that `like` is of its own storage."""
        item = like.element_size()
        return self.memory.view(like.dtype).as_strided(
            (self.copies, *like.shape),
            (self.pitch // item, *like.stride()),
            GUARD // item + like.storage_offset(),
        )

    def fill(self, source: torch.Tensor, copies: int | None = None) -> None:
        """Through `data`, so that a cache cannot tell by the tensors' version counter."""
        _widest(self.blocks.data[:copies]).copy_(_widest(source))

    def holds(self, source: torch.Tensor) -> bool:
        return torch.equal(_widest(self.blocks), _widest(source).expand(self.copies, -1))

    def stray_write(self, used: int) -> str | None:
        """Describe any change outside the first `used` blocks' own bytes."""
        padding = self.memory[GUARD:].view(self.copies, self.pitch)[:used, self.size :]
        regions = (
            (padding, "past the end"),
            (self.memory[:GUARD], "before the start"),
            (_widest(self.memory[GUARD + used * self.pitch :]), "far past the end"),
        )
        for region, place in regions:
            if (region != POISON).any():
                changed = int((region.contiguous().view(torch.int8) != POISON).count_nonzero())
                return f"{changed:,} bytes were written {place} of the output"
        return None


def _widest(data: torch.Tensor) -> torch.Tensor:
    return data.view(torch.int64) if data.shape[-1] % 8 == 0 and data.numel() else data


def _tensors(a: Any, b: Any) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    map_tensors({"a": a, "b": b}, lambda tensor, path: found.setdefault(path, tensor))
    return found


def _storage(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.int8, device=tensor.device).set_(tensor.untyped_storage())


def pack_privately(pack: Callable[[Any, Any], tuple[Any, Any]], values: Values) -> tuple[Any, Any]:
    """Let `pack` work on clones, since it may do so in place. What it leaves unchanged is shared again."""
    originals: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def view(like: torch.Tensor, storage: torch.Tensor) -> torch.Tensor:
        empty = torch.empty(0, dtype=like.dtype, device=like.device)
        return empty.set_(storage.untyped_storage(), like.storage_offset(), like.shape, like.stride())

    def lend(tensor: torch.Tensor, _: str) -> torch.Tensor:
        clone = _storage(tensor).clone()
        originals[clone.data_ptr()] = _storage(tensor), clone
        return view(tensor, clone)

    def share(tensor: torch.Tensor, _: str) -> torch.Tensor:
        pair = originals.get(tensor.untyped_storage().data_ptr())
        return view(tensor, pair[0]) if pair and torch.equal(*map(_widest, pair)) else tensor

    a, b = pack(*map_tensors((values.a, values.b), lend))
    return map_tensors(a, share, "a"), map_tensors(b, share, "b")


class Inputs:
    """Copies of an (a, b) pair, and the originals to compare them with.

    What `a` and `b` have in common with `shared` uses its copies, so that all providers read the same
    addresses wherever they have not repacked. Small tensors are spread over up to `laps` times `copies`.
    """

    def __init__(
        self, a: Any, b: Any, plan: RotationPlan, shared: "Inputs | None" = None, laps: int = 1
    ) -> None:
        self._originals = _tensors(a, b)
        self._arenas: dict[str, Arena] = {}
        self.repacked: list[str] = []
        repeats = {path: plan.sharing if path.startswith("b") else 1 for path in self._originals}
        known = shared._by_address() if shared else {}
        for path, tensor in self._originals.items():
            storage = _storage(tensor)
            if storage.data_ptr() not in known:
                arena = Arena(
                    len(storage), spread(len(storage), plan.copies // repeats[path], laps), tensor.device
                )
                known[storage.data_ptr()] = arena
                arena.fill(storage)
                self.repacked.append(path)
            self._arenas[path] = known[storage.data_ptr()]
        views = {path: self._arenas[path].stack(like).unbind() for path, like in self._originals.items()}

        def copy(index: int) -> tuple[Any, Any]:
            tree = map_tensors(
                {"a": a, "b": b}, lambda _, path: views[path][index // repeats[path] % len(views[path])]
            )
            return tree["a"], tree["b"]

        self.copies = [copy(index) for index in range(plan.copies * laps)]

    def _by_address(self) -> dict[int, Arena]:
        return {t.untyped_storage().data_ptr(): self._arenas[path] for path, t in self._originals.items()}

    def load(self, a: Any, b: Any, copies: int | None = None) -> None:
        """Put new values at the old addresses, or at those of the first `copies`."""
        self._originals = _tensors(a, b)
        self.restore(copies)

    def first_copy_of_a(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """The bytes of each of A's tensors on the GPU: the original, and its first copy."""
        return [
            (_storage(tensor), self._arenas[path].blocks[0])
            for path, tensor in self._originals.items()
            if path.startswith("a") and tensor.is_cuda
        ]

    def blank(self) -> None:
        for arena in self._arenas.values():
            arena.blocks.zero_()

    def restore(self, copies: int | None = None) -> None:
        for path, tensor in self._originals.items():
            self._arenas[path].fill(_storage(tensor), copies)

    def change(self) -> str | None:
        """Describe how the copies differ from the originals, if they do."""
        for path, tensor in self._originals.items():
            arena, original = self._arenas[path], _storage(tensor)
            if not arena.holds(original):
                differs = next(d for d in (block != original for block in arena.blocks) if d.any())
                first = int(differs.byte().argmax()) // tensor.element_size()
                return (
                    f"input {path} was changed: {int(differs.sum()):,} bytes, from stored element {first} on"
                )
        return None


class Outputs:
    """Copies of `out`."""

    def __init__(self, problem: Problem, device: Device, copies: int, laps: int = 1) -> None:
        like = empty_output(problem, device, where="meta")
        size = math.prod(like.shape) * like.element_size()
        self.arena = Arena(size, spread(size, copies, laps), device.id)
        self.stack = self.arena.stack(like)
        self.copies = self.stack.unbind()

    def reset(self, values: Values, used: int) -> None:
        """Poison everything; to accumulate, start the first `used` copies from the addend."""
        _widest(self.arena.memory).fill_(POISON)
        if values.addend is not None:
            self.stack[:used] = values.addend

    def reset_first(self, values: Values) -> None:
        self.arena.blocks[0] = POISON
        if values.addend is not None:
            self.stack[0] = values.addend
