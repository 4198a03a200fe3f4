"""A kernel, as its provider sees it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

from gemmbench import SCALE_BLOCK, Config, Device, Problem, apply_pins
from gemmbench_providers.common.unfused import gemm_of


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
    return replace(problem, quantize=False)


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
    def leads(cls, problem: Problem, device: Device) -> bool:
        """Whether it goes before the provider's earlier kernels. If not, only the tuner tries it."""
        return True

    @classmethod
    @abstractmethod
    def heuristic(cls, problem: Problem, device: Device) -> Self:
        """A config from the problem's shape. Each step states its hardware reason."""

    @abstractmethod
    def fitted(self, problem: Problem, device: Device) -> Self:
        """This config, cut down to the device's features and shared memory."""

    @abstractmethod
    def invalid(self, problem: Problem, device: Device) -> str | None:
        """The constraint that this config breaks, or None."""

    @abstractmethod
    def tuning_candidates(self, problem: Problem, device: Device) -> Iterable[Self]:
        """What the tuner should try beside this config. The provider drops the invalid ones."""

    @classmethod
    def best_guess(cls, problem: Problem, device: Device) -> Self:
        return cls.heuristic(problem, device).fitted(problem, device)

    def as_config(self, device: Device) -> dict[str, Any]:
        return {"kernel": self.kernel, **vars(self)}

    def pinned(self, pins: Config, problem: Problem, device: Device) -> Config:
        """This config with the user's values in it."""
        return apply_pins(self.as_config(device), pins)

    def not_one_nt_product(self, problem: Problem) -> str | None:
        if problem.layout != "nt" or problem.batch > 1 or problem.accumulate:
            return f"the {self.kernel} kernel needs layout nt and one batch item, and cannot accumulate"
        return None

    def not_positive(self, *keys: str) -> str | None:
        for key in keys:
            if getattr(self, key) < 1:
                return f"{key} must be positive, not {getattr(self, key)}"
        return None
