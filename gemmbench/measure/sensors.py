"""Clocks, power and other users of an NVIDIA GPU, through NVML. A reading that fails is left empty."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pynvml

from gemmbench.device import Device

# NVML's clock event bits that mean a lower clock than was asked for.
_THROTTLES = {
    0x4: "power_cap",
    0x8: "hw_slowdown",
    0x20: "sw_thermal",
    0x40: "hw_thermal",
    0x80: "power_brake",
}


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


class Sensors:
    def __init__(self, device: Device) -> None:
        self._handle = None
        if device.vendor == "nvidia":
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                # By UUID, since CUDA_VISIBLE_DEVICES renumbers the cards for CUDA but not for NVML.
                self._handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{device.uuid}")

    def _ask(self, query: Callable[..., Any], *args: Any) -> Any:
        if self._handle is not None:
            with contextlib.suppress(pynvml.NVMLError):
                return query(self._handle, *args)
        return None

    def driver(self) -> str:
        return self._ask(lambda _: pynvml.nvmlSystemGetDriverVersion()) or ""

    def power_limit_w(self) -> float | None:
        return _units(self._ask(pynvml.nvmlDeviceGetEnforcedPowerLimit))

    def other_processes(self) -> int:
        # Counted, not matched by PID: in a container NVML's PIDs are not ours.
        return max(0, len(self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses) or ()) - 1)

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
