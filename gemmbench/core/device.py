"""A device as plain data, so that decisions about it can be made and tested without it."""

import re
from dataclasses import dataclass

from gemmbench.core.peaks import Peaks, published_peaks


@dataclass(frozen=True)
class Device:
    name: str
    vendor: str
    """nvidia, amd or cpu."""
    arch: str
    """sm_90, gfx942, x86_64, ..."""
    sm_count: int
    """Multiprocessors, compute units or CPU threads."""
    shared_memory: int = 0
    """The most shared memory that one block can have, in bytes."""
    cache_bytes: int = 0
    """The last-level cache."""
    memory_bytes: int = 0
    index: int = 0
    uuid: str = ""

    @property
    def is_gpu(self) -> bool:
        return self.vendor != "cpu"

    @property
    def id(self) -> str:
        """The device as torch names it."""
        return f"cuda:{self.index}" if self.is_gpu else "cpu"

    @property
    def capability(self) -> int:
        """NVIDIA's compute capability, 90 for Hopper; 0 for other vendors."""
        return int(self.arch.removeprefix("sm_")) if self.vendor == "nvidia" else 0

    @property
    def peaks(self) -> Peaks | None:
        """The published rates, for a card whose name is known."""
        return published_peaks(self.name)

    @property
    def fnuz(self) -> bool:
        """Whether fp8 uses the fnuz encodings, as on CDNA 3."""
        return self.arch in ("gfx940", "gfx941", "gfx942")

    @property
    def has_fp8(self) -> bool:
        return self.capability >= 89 or self.fnuz or self.arch.startswith(("gfx95", "gfx12"))

    @property
    def has_tf32(self) -> bool:
        return self.capability >= 80 or self.fnuz

    @property
    def slug(self) -> str:
        """The name, fit for a folder."""
        name = self.name.lower().removeprefix("nvidia ") if self.is_gpu else "cpu"
        return re.sub(r"[^a-z0-9]+", "-", name).strip("-")
