"""Find out whether providers really run here, by giving each a small checked GEMM."""

import contextlib
from collections.abc import Sequence

from gemmbench.dtypes import DTYPES
from gemmbench.problem import Problem
from gemmbench.runner.entry import Entry
from gemmbench.runner.plugins import Plugin
from gemmbench.runner.station import Station
from gemmbench.settings import Settings


def survey(plugins: Sequence[Plugin], device: str) -> list[dict[str, str]]:
    rows = []
    settings = Settings(cache="flush", budget=0.01)
    with contextlib.closing(Station(device, settings.timeout)) as station:
        for plugin in plugins:
            entry = Entry(plugin, station.probe(plugin), {})
            for dtype in dict.fromkeys(["bf16", *DTYPES]):
                (outcome,) = station.measure(Problem(128, 128, 128, dtype), [entry], settings)
                if outcome.status != "unsupported":
                    break
            found = {"version": entry.info.version, "status": outcome.status, "reason": outcome.reason}
            rows.append({"provider": entry.info.name, **found, "device": station.device().name})
    return rows
