"""How a caller follows a run."""

import warnings
from pathlib import Path


class Observer:
    """Hears how a run is going. This one shows only warnings, as Python's own."""

    def folder(self, path: Path) -> None:
        """Rows will be written here."""

    def phase(self, name: str, steps: int | None) -> None:
        """A phase begins: starting, compiling, tuning, measuring, checking, sanitizing or profiling."""

    def advance(self, what: str = "") -> None:
        """One step of the phase is done. May be called from any thread."""

    def warn(self, message: str) -> None:
        """Something may spoil the numbers."""
        warnings.warn(message, RuntimeWarning, stacklevel=2)
