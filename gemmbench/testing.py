"""Checks that a provider's own tests can reuse."""

import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gemmbench.api import measuring
from gemmbench.core.device import Device
from gemmbench.core.problem import Problem
from gemmbench.core.provider import Config
from gemmbench.core.settings import Settings
from gemmbench.plugins.specs import Entry, ProviderLike, resolve_here
from gemmbench.store.table import FAILURES

if TYPE_CHECKING:
    import pandas as pd


def check_conformance(
    provider: ProviderLike,
    *,
    device: str = "auto",
    suite: measuring.Suites = "conformance",
    filter: str | Sequence[str] = (),
) -> "pd.DataFrame":
    """Put `provider` through every check on the shapes that break kernels, and return the rows.

    Raises AssertionError unless each problem is right or declined with a reason, and some are right.
    """
    with tempfile.TemporaryDirectory() as folder:
        rows = measuring.run(
            suite,
            [provider],
            filter=filter,
            device=device,
            out=folder,
            plots=False,
            cache="flush",
            budget=1e-3,
        )
    faults = [
        f"{Problem.from_dict(row)} [{row['config']}] {row['status']}: {row['reason']}"
        for row in rows.to_dict("records")
        if row["status"] in FAILURES
    ]
    if faults:
        raise AssertionError(f"{len(faults)} of {len(rows)} rows failed:\n" + "\n".join(faults))
    if not (rows["status"] == "ok").any():
        raise AssertionError(f"nothing ran: {rows['reason'].iloc[0]}")
    return rows


def check_call(
    provider: ProviderLike, problem: Problem, device: str | Device = "auto", pins: Config | None = None
) -> float:
    """Make two checked calls in this process, where a debugger can follow, and return the relative error.

    Raises Unsupported if the provider declines, and AssertionError if it is wrong.
    """
    from gemmbench.measure.checks import check_before_timing
    from gemmbench.measure.hardware import open_device
    from gemmbench.measure.loop import Loop
    from gemmbench.measure.workload import Workload
    from gemmbench.plugins.kernel import contenders
    from gemmbench.verify.compare import WrongResult

    device = open_device(device) if isinstance(device, str) else device
    kernel = contenders(Entry(problem, resolve_here(provider), pins or {}), device)[0].setup()
    workload = Workload(problem, device, Settings(cache="flush"), 0)
    try:
        with kernel.scope.active():
            return check_before_timing(Loop(kernel, workload)).accuracy.rel_error
    except WrongResult as wrong:
        raise AssertionError(f"{problem} {dict(kernel.config)}: {wrong}") from None
