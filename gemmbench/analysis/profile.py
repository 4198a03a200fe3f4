"""What `profile` found."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from gemmbench.store.reader import Run
from gemmbench.store.table import Row

_MAIN_KERNELS = 3


@dataclass(frozen=True)
class Profile:
    run: Run
    kernels: list[Row]
    """Each with the figures that are known of it, and with its row's provider, pins, config and latency."""
    files: list[Path]
    no_counters: str = ""
    """Why Nsight Compute could not be used."""

    @property
    def main_kernels(self) -> dict[int, Row]:
        """The longest few of each call, by their number among all."""
        calls = defaultdict(list)
        for number, kernel in enumerate(self.kernels, 1):
            calls[kernel["provider"], kernel["pins"]].append((-kernel.get("kernel_us", 0), number))
        numbers = sorted(number for call in calls.values() for _, number in sorted(call)[:_MAIN_KERNELS])
        return {number: self.kernels[number - 1] for number in numbers}
