import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import gemmbench
from gemmbench import NothingMeasuredError, Problem
from gemmbench.api import measuring
from helpers import ROOT, cli, store_run
from histories import Nights

PROVIDER = """
import time, torch
from gemmbench import Provider

class Mine(Provider):
    def run(self, a, b, out):
        torch.mm(a, b, out=out)
        time.sleep({seconds})
"""


def test_make_nightly_catches_a_provider_made_slower_and_still_builds_the_site(tmp_path):
    (tmp_path / "s.yaml").write_text("shapes: [{m: [1, 2], n: 8, k: 8}]")
    (tmp_path / "ready").touch()
    flags = shlex.join(
        ["--providers", f"{tmp_path}/mine.py:Mine", "--device", "cpu", "--cache", "hot", "--budget", "1"]
    )
    # In this environment, which make is told not to rebuild.
    words = [
        "make",
        "-C",
        ROOT,
        "nightly",
        f"RUNTIME={tmp_path}/ready",
        f"--old-file={tmp_path}/ready",
        "TOOLS=unused",
    ]
    words += [
        f"BIN={Path(sys.executable).parent}",
        f"SUITE={tmp_path}/s.yaml",
        f"NIGHTLY={tmp_path}/n",
        f"ARGS={flags}",
    ]
    nights = []
    for seconds in (0, 0.1):
        (tmp_path / "mine.py").write_text(PROVIDER.format(seconds=seconds))
        nights.append(subprocess.run(words, capture_output=True, text=True))
    assert (nights[0].returncode, "no earlier run" in nights[0].stdout) == (0, True), nights[0].stderr
    assert nights[1].returncode != 0
    assert "provider mine source" in nights[1].stdout
    for path in ("summary.md", "site/index.html"):
        assert "2 regressions" in (tmp_path / "n" / path).read_text()


def test_make_nightly_does_not_turn_to_the_cpu_unasked(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nexit 9\n")
    (tmp_path / "nvidia-smi").chmod(0o755)

    def plan(*words):
        path = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
        return subprocess.run(["make", "-n", "-C", ROOT, *words], env=path, capture_output=True, text=True)

    assert (plan("nightly").returncode, "finds no GPU" in plan("nightly").stderr) == (2, True)
    assert "nightly suites/smoke.yaml" in plan("nightly", "STACK=cpu").stdout
    assert "--device cuda" in plan("nightly", "STACK=gpu").stdout
    assert plan("bench").returncode == 0


@pytest.mark.parametrize(("vendor", "device"), [("nvidia", "cuda"), ("cpu", "auto")])
def test_a_gpus_history_is_not_carried_on_by_the_cpu(tmp_path, monkeypatch, vendor, device):
    def run(*_, device="auto", **__):
        raise NothingMeasuredError(f"no device {device}")

    monkeypatch.setattr(measuring, "measure_runs", run)
    store_run(tmp_path / "runs/1", {Problem(1, 1, 1): {"a": 1.0}}, device={"name": "x", "vendor": vendor})
    assert cli("nightly", "--out", tmp_path).stderr == f"error: no device {device}\n"


@pytest.fixture
def night(tmp_path, monkeypatch):
    """Runs the command, with a stored night in place of the measuring. It gives the status and output."""
    nights = Nights(tmp_path / "runs")

    def run(factor, *flags, **cells):
        folder = nights.add(factor, **cells)
        monkeypatch.setattr(measuring, "measure_runs", lambda *_, **__: [gemmbench.load_run(folder)])
        done = cli("nightly", "--out", tmp_path, *flags)
        return done.returncode, done.stdout + done.stderr

    return run


@pytest.mark.filterwarnings("ignore:.*lacks .* of the rows")
def test_the_exit_status_summary_and_site_agree(night, tmp_path):
    def agreed(factor, headline, **cells):
        status, output = night(factor, **cells)
        for text in (output, *((tmp_path / name).read_text() for name in ("summary.md", "site/index.html"))):
            assert headline in text
            assert ("No regression" in text) == (headline == "No regression")
        return status, len(json.loads((tmp_path / "site/status.json").read_text())["open"])

    assert agreed(1, "Nothing to compare yet") == (0, 0)
    assert agreed(1, "1 row could not be compared", flags="shared") == (3, 1)
    assert agreed(8.75, "+775.0%") == agreed(8.75, "+775.0%") == (1, 1)
    gemmbench.accept(tmp_path)
    assert agreed(8.75, "No regression") == (0, 0)


@pytest.mark.filterwarnings("ignore:.*lacks .* of the rows")
def test_a_night_against_a_baseline(night, tmp_path):
    flags = ["--baseline", Nights(tmp_path / "reference").add()]
    status, output = night(1.2, *flags)
    assert (status, "slower +20.0%" in output, "1 slower" in output) == (1, True, True)
    assert night(1, *flags)[0] == 0
    status, output = night(1, "--baseline", store_run(tmp_path / "h100", {Problem(1, 1, 1): {"a": 1.0}}).path)
    assert (status, "device: NVIDIA H100" in output) == (2, True)


def test_the_history_survives_on_its_branch(tmp_path):
    def run(*words, cwd):
        return subprocess.run(words, cwd=cwd, check=True, capture_output=True, text=True).stdout

    run("git", "init", "--bare", "origin.git", cwd=tmp_path)
    for night in ("first", "second"):
        run("git", "clone", "origin.git", night, cwd=tmp_path)
        run(ROOT / "tools/history.sh", "fetch", "results/runs", cwd=tmp_path / night)
        for name in (f"{night}.csv", "worker.log"):
            (tmp_path / night / "results/runs" / name).touch()
        run(ROOT / "tools/history.sh", "push", "results/runs", cwd=tmp_path / night)
    listed = run("git", "ls-tree", "--name-only", "benchmark-history", cwd=tmp_path / "origin.git")
    assert listed.split() == ["first.csv", "second.csv"]
