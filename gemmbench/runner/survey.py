"""Find out whether providers really run here, by giving each a small checked GEMM."""

from collections.abc import Sequence

from gemmbench.dtypes import DTYPES
from gemmbench.problem import Problem
from gemmbench.runner.plugins import Plugin
from gemmbench.runner.session import open_station
from gemmbench.runner.station import Entry
from gemmbench.settings import Settings


def survey(plugins: Sequence[Plugin], device: str) -> list[dict[str, str]]:
    rows = []
    with open_station(device, Settings(cache="flush", budget=0.01)) as (station, _):
        for plugin in plugins:
            entry = Entry(plugin, station.probe(plugin), {})
            for dtype in dict.fromkeys(["bf16", *DTYPES]):
                (outcome,) = station.measure(Problem(128, 128, 128, dtype), [entry])
                if outcome.status != "unsupported":
                    break
            found = {"version": entry.info.version, "status": outcome.status, "reason": outcome.reason}
            rows.append({"provider": entry.info.name, **found, "device": station.device.name})
    return rows
