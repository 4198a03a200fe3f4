import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import psutil
import torch
from hypothesis import strategies as st

from devices import H100
from gemmbench import Case, Settings, Unsupported, load_run, torch_dtype
from gemmbench.measure.outcome import Outcome
from gemmbench.measure.precision import read_flags, write_flags
from gemmbench.measure.race import Track, choose_config
from gemmbench.measure.values import output_shape
from gemmbench.provider import Choice
from gemmbench.runner.entry import Entry
from gemmbench.runner.plugins import Plugin, ProviderInfo
from gemmbench.runner.rows import make_row
from gemmbench.store.writer import RunWriter

ROOT = Path(__file__).parent.parent
FAULTY = Path(__file__).with_name("faulty.py")
COMMAND = [sys.executable, "-P", "-m", "gemmbench"]
# Small, arbitrary and aligned sizes.
SIZES = st.one_of(
    st.integers(1, 70), st.integers(1, 200_000), st.integers(1, 1000).map(lambda size: 128 * size)
)
QUICK = ["--no-plots", "--cache", "hot", "--budget", "0.01", "--jobs", "1"]


def cli(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=280, **options
    )


def race(device, problem, *providers, **settings):
    """Outcomes from the real measuring code, in this process."""
    settings = Settings(**{"budget": 0.01, **settings})
    return Track(device, settings).race(problem, [(provider, Choice({})) for provider in providers])


def multiply(provider_class, problem, device, a, b, pins=None):
    """One call on operands of the test's choosing; None if the provider declines."""
    provider, flags = provider_class(), read_flags()
    try:
        provider.setup(problem, device, choose_config(provider, problem, device, pins or {}))
        out = torch.empty(
            output_shape(problem), dtype=torch_dtype(problem.out_dtype, device), device=device.id
        )
        out.view(torch.int8).fill_(-1)
        result = provider.run(*provider.pack(a, b), out)
    except Unsupported:
        return None
    finally:
        write_flags(flags)
    return result if provider.returns_output else out


def store_run(folder, results, label="", finished=True, **manifest):
    """A run folder from made-up results: {problem: {provider: microseconds, a status or an Outcome}}."""
    names = list(dict.fromkeys(name for row in results.values() for name in row))
    cases = [Case(problem, "made-up", label) for problem in results]
    writer = RunWriter(Path(folder))
    writer.start(
        {
            "started": "2026-01-01T00:00:00+00:00",
            "command": "",
            "finished": "2026-01-01T00:00:00+00:00" if finished else None,
            "suite": {"name": "made-up", "cases": [case.to_dict() for case in cases]},
            "settings": asdict(Settings()),
            "device": asdict(H100),
            "environment": {},
            "providers": [{"name": name, "spec": name} for name in names],
            **manifest,
        }
    )
    for index, case in enumerate(cases):
        for name, outcome in results[case.problem].items():
            if isinstance(outcome, str):
                outcome = Outcome(outcome, f"{name} says no")
            elif not isinstance(outcome, Outcome):
                outcome = Outcome(samples_us=[outcome * (1 + step / 1000) for step in range(-3, 4)])
            entry = Entry(Plugin(name, name), ProviderInfo(name), {})
            writer.add([make_row(index, case, entry, outcome, H100, Settings())], [outcome.samples_us])
    writer.close()
    return load_run(folder)


def edit_json(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
