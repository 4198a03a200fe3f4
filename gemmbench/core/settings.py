"""How a run measures. docs/method.md explains each choice."""

import math
from dataclasses import dataclass

from gemmbench.core.errors import InputError, unknown

TIMERS = ("graph", "eager", "kernel")
CACHES = ("rotate", "flush", "hot")
SPACINGS = ("kernel", "none")
REGIMES = ("burst", "sustained")


@dataclass(frozen=True, kw_only=True)
class Settings:
    timer: str = "graph"
    cache: str = "rotate"
    regime: str = "burst"
    spacing: str = "kernel"
    """What stands between the calls in a CUDA graph."""
    rotation_mib: int = 512
    """The least size of all operand copies together."""
    precision: float = 0.5
    """Stop when the median's 95% interval is within this many percent of it."""
    budget: float | None = None
    """Or after this many seconds of sampling a row: by default 0.5 in bursts, 10 sustained."""
    timeout: float = 120.0
    """The most seconds that a provider may take over one step, such as compiling or one sample."""
    seed: int = 0
    peak_tflops: float | None = None
    """The peak for `mfu`, in place of the published one."""

    def __post_init__(self) -> None:
        for name, known in {"timer": TIMERS, "cache": CACHES, "regime": REGIMES, "spacing": SPACINGS}.items():
            if getattr(self, name) not in known:
                raise InputError(unknown(name, getattr(self, name), known))
        for name in ("rotation_mib", "precision", "budget", "timeout", "peak_tflops"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name.replace('_', '-')} must be a positive number, not {value}")
        if not 0 <= self.seed < 2**62:
            raise InputError(f"seed must be from 0 to 2**62 - 1, not {self.seed}")

    @property
    def row_budget(self) -> float:
        return self.budget or (10.0 if self.regime == "sustained" else 0.5)
