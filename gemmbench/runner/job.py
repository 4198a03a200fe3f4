"""What the user asked for."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path

from gemmbench.core.errors import InputError
from gemmbench.core.observer import Observer
from gemmbench.core.settings import Settings
from gemmbench.runner.selection import Selection
from gemmbench.store.tuning import check_tuning_file
from gemmbench.suite.model import Suite
from gemmbench.suite.shards import Shard


@dataclass(frozen=True, kw_only=True)
class Job:
    suite: Suite
    selection: Selection
    settings: Settings
    shard: Shard | None = None
    jobs: int | None
    tuning: Path | None
    """None to use no stored winners."""
    search: str | None
    """Which problems to tune: those `missing` from the file, or `all`."""
    tune_budget: float = 10.0
    """Seconds for each problem and provider, compiling included."""
    command: str
    observer: Observer
    began: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"jobs must be at least 1, not {self.jobs}")
        if not 0 < self.tune_budget < math.inf:
            raise InputError(f"tune-budget must be a positive number, not {self.tune_budget}")
        if self.search:
            if self.tuning is None:
                raise InputError("tuning needs a tuning file; leave out --untuned")
            check_tuning_file(self.tuning)
