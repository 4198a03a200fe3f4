"""What measuring one provider on one problem yields: plain data, which can leave the worker."""

from dataclasses import dataclass, field


@dataclass
class Outcome:
    status: str = "ok"
    reason: str = ""
    config: str = ""
    searched: bool = False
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


class DeviceLost(Exception):
    """The CUDA context is broken for good; only a new process can go on."""
