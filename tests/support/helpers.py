import contextlib
import io
import json
import subprocess
from dataclasses import asdict, replace
from pathlib import Path
from unittest import mock

import torch
from hypothesis import strategies as st

from devices import H100
from gemmbench import Case, Settings, Unsupported, bind, load_run, torch_dtype
from gemmbench.cli import invoke
from gemmbench.core.operands import as_bits
from gemmbench.measure.benchmarker import Benchmarker
from gemmbench.measure.outcome import Outcome
from gemmbench.measure.race import Race
from gemmbench.plugins.kernel import contenders
from gemmbench.plugins.specs import Entry, Plugin, ProviderInfo, resolve_here
from gemmbench.runner.records import make_row, record
from gemmbench.store.writer import RunWriter
from gemmbench.testing import check_call
from gemmbench.verify.values import empty_output, make_values
from processes import COMMAND

ROOT = Path(__file__).parents[2]
FAULTY = Path(__file__).with_name("faulty.py")
# Small, arbitrary and aligned sizes.
SIZES = st.one_of(
    st.integers(1, 70), st.integers(1, 200_000), st.integers(1, 1000).map(lambda size: 128 * size)
)
QUICK = ["--no-plots", "--cache", "hot", "--budget", "0.01", "--jobs", "1"]


def cli(*arguments, **options):
    """A command's status and output. It gets a process of its own only with `subprocess.run`'s options."""
    words = list(map(str, arguments))
    if options:
        return subprocess.run([*COMMAND, *words], capture_output=True, text=True, timeout=280, **options)
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
        mock.patch("sys.argv", ["gemmbench", *words]),
    ):
        return subprocess.CompletedProcess(words, invoke(words), out.getvalue(), err.getvalue())


def measure(device, problem, *providers, **settings):
    """Outcomes from the real measuring code, in this process."""
    if not device.is_gpu:  # flushing a real last-level cache would take most of the time
        device = replace(device, cache_bytes=2**20)
    settings = Settings(**{"budget": 0.01, **settings})
    entries = [Entry(problem, resolve_here(provider)) for provider in providers]
    return Race(entries, device, settings).run(Benchmarker(device, settings).measure)


def kernel_of(provider, problem, device, pins=None):
    return contenders(Entry(problem, resolve_here(provider), pins or {}), device)[0]


def chosen_config(provider, problem, device, pins=None):
    """The config that a run would use; nothing is compiled."""
    return kernel_of(provider, problem, device, pins).config


def multiply(provider, problem, device, a, b, pins=None):
    """One call on operands of the test's choosing; None if the provider declines."""
    out = empty_output(problem, device)
    out.view(torch.int8).fill_(-1)
    try:
        return bind(provider, problem, pins, device=device)(a, b, out)
    except Unsupported:
        return None


def assert_right_and_repeatable(provider, problem, device, pins):
    """Whichever part of a split tile ends first, the bits are the same, and no call's sums reach the next."""
    assert check_call(provider, problem, device, pins) < (2**-3 if problem.out_dtype == "fp8" else 2**-7)
    kernel, values = bind(provider, problem, pins, device=device), make_values(problem, device, 1)
    a, b = kernel.pack(values.a, values.b)
    other = make_values(problem, device, 2)
    between, spare = kernel.pack(other.a, other.b), empty_output(problem, device)
    outs = [as_bits(empty_output(problem, device)).zero_() for _ in range(20)]
    for out in outs:
        kernel.run(a, b, out.view(torch_dtype(problem.out_dtype, device)))
        kernel.run(*between, spare)
    assert all(out.equal(outs[0]) for out in outs)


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
            entry = Entry(case.problem, Plugin(name, name), info=ProviderInfo(name))
            record(writer, [make_row(index, case, entry, outcome, H100, Settings())], [outcome])
    writer.close()
    return load_run(folder)


def edit_json(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))
