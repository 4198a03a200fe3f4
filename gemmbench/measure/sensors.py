"""The host's load, and an NVIDIA GPU's clocks, power and other users. A reading that fails is left empty."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pynvml

from gemmbench.core.device import Device

# NVML's clock event bits that mean a lower clock than was asked for.
_THROTTLES = {
    0x4: "power_cap",
    0x8: "hw_slowdown",
    0x20: "sw_thermal",
    0x40: "hw_thermal",
    0x80: "power_brake",
}
_FULL_CLOCK = 0.99


@dataclass(frozen=True)
class Reading:
    time: float
    sm_clock_mhz: float | None = None
    power_w: float | None = None
    joules: float | None = None
    """The card's running total."""
    throttles: frozenset[str] = frozenset()


def mean_watts(readings: Sequence[Reading]) -> float | None:
    """The power between the first and the last step of the energy counter, which moves in coarse steps."""
    steps = [
        (after.time, after.joules)
        for before, after in zip(readings, readings[1:], strict=False)  # noqa: RUF007
        if before.joules is not None and after.joules is not None and after.joules != before.joules
    ]
    return (steps[-1][1] - steps[0][1]) / (steps[-1][0] - steps[0][0]) if len(steps) > 1 else None


def throttled(throttles: Sequence[str], clock_mhz: float | None, top_mhz: float | None) -> bool:
    """A large GEMM touches the power cap even in a burst. That counts only if the clock came down."""
    at_full_clock = clock_mhz and top_mhz and clock_mhz >= _FULL_CLOCK * top_mhz
    return any(name != "power_cap" or not at_full_clock for name in throttles)


def seconds_waited_for_cpu() -> float:
    """How long this process's threads have been ready to run, but kept waiting by others."""
    nanoseconds = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # the thread has just ended
            nanoseconds += int(path.read_text().split()[1])
    return nanoseconds / 1e9


class Sensors:
    def __init__(self, device: Device) -> None:
        self._handle = self._slice = None
        # By UUID, since CUDA_VISIBLE_DEVICES renumbers the cards for CUDA but not for NVML.
        for kind in ("GPU", "MIG") if device.vendor == "nvidia" else ():
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                self._handle = self._slice = pynvml.nvmlDeviceGetHandleByUUID(f"{kind}-{device.uuid}")
                if kind == "MIG":  # a slice has its own processes, and its card's clocks and power
                    self._handle = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self._handle)
                break

    def _ask(self, query: Callable[..., Any], *args: Any) -> Any:
        if self._handle is not None:
            with contextlib.suppress(pynvml.NVMLError):
                return query(self._handle, *args)
        return None

    def driver(self) -> str:
        return self._ask(lambda _: pynvml.nvmlSystemGetDriverVersion()) or ""

    def power_limit_w(self) -> float | None:
        return _units(self._ask(pynvml.nvmlDeviceGetEnforcedPowerLimit))

    def top_clock_mhz(self) -> float | None:
        return self._ask(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM)

    def other_processes(self) -> int:
        # Counted, not matched by PID: in a container NVML's PIDs are not ours.
        processes = self._ask(lambda _: pynvml.nvmlDeviceGetComputeRunningProcesses(self._slice))
        return max(0, len(processes or ()) - 1)

    def read(self, energy: bool = False) -> Reading:
        joules = _units(self._ask(pynvml.nvmlDeviceGetTotalEnergyConsumption)) if energy else None
        now = time.perf_counter()
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons) or 0
        return Reading(
            time=now,
            sm_clock_mhz=self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            power_w=_units(self._ask(pynvml.nvmlDeviceGetPowerUsage)),
            joules=joules,
            throttles=frozenset(name for bit, name in _THROTTLES.items() if reasons & bit),
        )

    @contextlib.contextmanager
    def watch(self) -> Iterator[list[Reading]]:
        """Collect readings every few milliseconds while the block runs."""
        readings: list[Reading] = []
        done = threading.Event()

        def poll() -> None:
            while self._handle is not None and not done.wait(0.004):
                readings.append(self.read(energy=True))

        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        try:
            yield readings
        finally:
            done.set()
            thread.join()


def _units(thousandths: int | None) -> float | None:
    return None if thousandths is None else thousandths / 1000
