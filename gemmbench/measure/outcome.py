"""What measuring one provider on one problem yields: plain data, which can leave the worker."""

from dataclasses import dataclass, field
from typing import Literal

Judge = Literal["time", "check", "survey"]


@dataclass(frozen=True)
class Launch:
    """One kernel, copy or fill that a call starts on the GPU."""

    name: str
    grid: list[int] | None = None
    block: list[int] | None = None
    registers: int | None = None
    """For each thread."""
    shared_memory: int | None = None
    """Bytes for each block."""


@dataclass(frozen=True)
class Diagnosis:
    """Where and how an output is wrong."""

    where: str
    findings: list[str]
    """Sentences, the most telling first."""
    error_map: list[list[float]] = field(default_factory=list)
    """Each error over its bound, pooled to a picture's size. Infinite where there is no number."""
    shape: tuple[int, int] = (0, 0)


@dataclass
class Outcome:
    status: str = "ok"
    reason: str = ""
    config: str = ""
    searched: bool = False
    rank: int | None = None
    """Where several contended: the winner's place in its provider's order, from 1."""
    first_us: float | None = None
    """And the first one's time."""
    samples_us: list[float] = field(default_factory=list)
    rel_error: float | None = None
    timer: str = ""
    stop: str = ""
    flags: list[str] = field(default_factory=list)
    note: str = ""
    repacked: str = ""
    copies: int | None = None
    launch_us: float | None = None
    floor_us: float | None = None
    sm_clock_mhz: float | None = None
    power_w: float | None = None
    throttle: str = ""
    joules: float | None = None
    launches: list[Launch] = field(default_factory=list)
    diagnosis: Diagnosis | None = None
    retry_alone: bool = False
    """Memory ran out, and it may have been another provider that took it."""


class DeviceLost(Exception):
    """The CUDA context is broken for good; only a new process can go on."""
