"""A kernel, as its provider sees it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

from gemmbench import GROUP_ALIGNMENT, SCALE_BLOCK, Config, Device, Groups, Problem, apply_pins
from gemmbench_providers.common.cost import Terms
from gemmbench_providers.common.terms import Grid, terms
from gemmbench_providers.common.unfused import gemm_of

_MOST_STACKED = 256  # every block walks over all the groups


class Launcher(Protocol):
    """A kernel bound to one problem, device and config."""

    def pack(self, a: Any, b: Any) -> tuple[Any, Any]: ...

    def __call__(self, a: Any, b: Any, out: Any) -> None: ...


def halves(problem: Problem) -> int:
    """The runs of B's columns that a tile takes: with swiglu, its gates and their values."""
    return 2 if problem.activation == "swiglu" else 1


def with_epilogue(problem: Problem) -> Problem:
    """What a warp-specialised kernel fuses. With swiglu, the values must start on a block scale."""
    cuts_a_scale = problem.recipe.b_scaling == "block" and problem.out_columns % SCALE_BLOCK
    if problem.misaligned() or (halves(problem) > 1 and cuts_a_scale):
        return gemm_of(problem)
    if problem.batch > 1 and _stacks(problem):
        rows = (problem.m,) * problem.batch
        problem = replace(problem, batch=1, m=sum(rows), groups=Groups(rows))
    return replace(problem, quantize=False)


def _stacks(problem: Problem) -> bool:
    """Whether a batch's items lie in memory as contiguous groups do. Groups share A's tensor scale."""
    plain = problem.layout == "nt" and not problem.accumulate and problem.recipe.a_scaling != "tensor"
    return plain and problem.m % GROUP_ALIGNMENT == 0 and problem.batch <= _MOST_STACKED


def with_decode_epilogue(problem: Problem) -> Problem:
    """What a decode kernel fuses. Its tile has one block scale for each step."""
    scattered = problem.recipe.b_scaling == "block" or problem.layout != "nt"
    return gemm_of(problem) if halves(problem) > 1 and scattered else replace(problem, quantize=False)


@dataclass(frozen=True)
class KernelConfig(ABC):
    """Each kernel has one subclass, whose fields are its config keys.

    It must import without the kernel's library, so that configs can be chosen and tested anywhere. The
    `launch` module beside it has the kernel's `Launcher`, and is imported only when that is needed.
    """

    kernel: ClassVar[str]
    """The value of the `kernel` key."""

    fallback: ClassVar[bool] = False
    """Whether it is offered only where no other kernel can run."""

    block_m: int
    block_n: int
    block_k: int

    @property
    def scale_alignment(self) -> int:
        """It reads A's block scales in M-major runs whose length is a multiple of this."""
        return 1

    @classmethod
    def fused_problem(cls, problem: Problem) -> Problem:
        """What the kernel itself does of `problem`, by default the product. The other methods get only that.

        Separate launches quantise A before it, and apply what is left of the epilogue after it.
        """
        return gemm_of(problem)

    @classmethod
    @abstractmethod
    def suits(cls, problem: Problem, device: Device) -> bool:
        """Whether the kernel is worth trying. Where it is not, it can still be pinned."""

    @classmethod
    @abstractmethod
    def space(cls, problem: Problem, device: Device) -> Iterable[Self]:
        """The configs among which the cost model chooses: at least one, though all may be invalid."""

    @abstractmethod
    def fitted(self, problem: Problem, device: Device) -> Self:
        """This config, cut down to the device's features and shared memory."""

    @abstractmethod
    def invalid(self, problem: Problem, device: Device) -> str | None:
        """The constraint that this config breaks, or None."""

    @property
    def swapped(self) -> bool:
        """Whether the kernel computes the transpose, so that N lies along the MMA's long side."""
        return False

    @property
    def height(self) -> int:
        """The tile's side that the tensor cores take 64 at a time."""
        return self.block_n if self.swapped else self.block_m

    @property
    def breadth(self) -> int:
        return self.block_m if self.swapped else self.block_n

    @abstractmethod
    def grid(self, problem: Problem, device: Device) -> Grid: ...

    def terms(self, problem: Problem, device: Device) -> Terms:
        """Of its time. A kernel adds those that are particular to it."""
        return terms(problem, device, self.grid(problem, device))

    @classmethod
    def violation(cls, problem: Problem, device: Device) -> str | None:
        """Why no config of its space is valid."""
        reasons = (config.invalid(problem, device) for config in cls.space(problem, device))
        first = next(reasons)
        return first if first and all(reasons) else None

    def as_config(self, device: Device) -> dict[str, Any]:
        return {"kernel": self.kernel, **vars(self)}

    def pinned(self, pins: Config, problem: Problem, device: Device) -> Config:
        """This config with the user's values in it."""
        return apply_pins(self.as_config(device), pins)

    def not_one_nt_product(self, problem: Problem, accumulates: bool = False) -> str | None:
        if problem.accumulate and not accumulates:
            return f"the {self.kernel} kernel cannot accumulate"
        if problem.layout != "nt" or problem.batch > 1:
            return f"the {self.kernel} kernel needs layout nt and one batch item"
        return None

    def not_positive(self, *keys: str) -> str | None:
        for key in keys:
            if getattr(self, key) < 1:
                return f"{key} must be positive, not {getattr(self, key)}"
        return None
