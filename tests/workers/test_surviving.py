"""Crashes, hangs, interruptions and full disks, through the real command."""

import contextlib
import errno
import os
import resource
import signal
import subprocess
import time

import psutil
import pytest

import faulty
from gemmbench import GemmbenchError, InputError, Problem, load_run
from gemmbench.store.writer import RunWriter
from helpers import FAULTY, QUICK, cli, edit_json, measure, store_run
from processes import COMMAND, gone


def specs(*names):
    return ",".join(f"{FAULTY}:{name}" for name in names)


def test_each_failure_costs_only_its_own_row(device, tmp_path):
    timeout = 8 if device.is_gpu else 2
    expected = {
        "Segfaults": ("crashed", "signal 11"),
        "Hangs": ("timeout", f"no answer within {timeout} s"),
        "RunsOutOfMemory": ("oom", "memory"),
        "FailsToCompile": ("error", "SyntaxError"),
        "IllegalAccess" if device.is_gpu else "LosesTheContext": ("crashed", "illegal memory access"),
    }
    if not device.is_gpu:
        expected |= {"Exits": ("crashed", "status 7"), "SegfaultsWhileTimed": ("crashed", "signal 11")}
    providers = specs("Honest", *expected) + ",torch"
    done = cli(
        "run",
        "--shape",
        "8x8x8",
        "--providers",
        providers,
        "--device",
        device.id,
        "--timeout",
        timeout,
        "--out",
        tmp_path,
        *QUICK,
    )
    assert done.returncode == 1, done.stderr
    rows = {row["provider"]: row for row in load_run(tmp_path).rows}
    assert rows["honest"]["status"] == rows["torch"]["status"] == "ok", rows
    for name, (status, reason) in expected.items():
        row = rows[name.lower()]
        assert (row["status"], row["latency_us"]) == (status, None), row
        assert reason in row["reason"]
    assert "faulty.py" in (tmp_path / "worker.log").read_text()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def arguments(tmp_path):
    (tmp_path / "s.yaml").write_text("shapes: [{m: [1, 2, 3, 4], n: 8, k: 8}]")
    return [
        "run",
        tmp_path / "s.yaml",
        "--providers",
        specs("HangsOnRequest") + ",torch",
        "--out",
        tmp_path / "run",
        *QUICK,
    ]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_an_interrupted_run_keeps_its_rows_leaves_no_worker_and_resumes(device, tmp_path, arguments, stop):
    mark, folder = tmp_path / "pid", tmp_path / "run"
    arguments += ["--device", device.id]
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        env={**os.environ, "HANG_FILE": str(mark)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    ) as process:
        try:
            wait_for(lambda: mark.exists() and mark.read_text())
        finally:
            process.send_signal(stop)
        message = process.communicate(timeout=60)[1]
    wait_for(lambda: all(map(gone, map(int, mark.read_text().split()))))
    if stop == signal.SIGINT:
        assert (process.returncode, "--resume" in message, "Traceback" in message) == (130, True, False)
    kept = load_run(folder).rows
    assert [row["m"] for row in kept] == [1, 1, 2, 2]

    with (folder / "results.csv").open("a") as results:
        results.write("s,,3,8,8,bf")
    assert load_run(folder).rows == kept
    assert cli(*arguments, "--resume").returncode == 0
    run = load_run(folder)
    assert run.rows[:4] == kept
    assert [row["m"] for row in run.rows] == [1, 1, 2, 2, 3, 3, 4, 4]
    assert len(run.samples) == 8
    assert run.manifest["finished"]


def test_a_signal_that_reaches_the_worker_before_the_command_blames_no_provider(
    tmp_path, arguments, monkeypatch
):
    mark = tmp_path / "pid"
    monkeypatch.setenv("HANG_FILE", str(mark))
    with subprocess.Popen([*COMMAND, *map(str, arguments), "--device", "cpu"]) as process:
        try:
            wait_for(lambda: mark.exists() and mark.read_text())
            worker = mark.read_text()
            for other in psutil.Process(process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    other.terminate()
            wait_for(lambda: process.poll() is not None or mark.read_text() not in ("", worker))
        finally:
            process.terminate()
    monkeypatch.delenv("HANG_FILE")
    assert process.returncode == 130
    assert cli(*arguments, "--device", "cpu", "--resume").returncode == 0
    assert [row["status"] for row in load_run(tmp_path / "run").rows] == ["ok"] * 8


def test_a_run_is_neither_overwritten_unasked_nor_resumed_unlike(tmp_path, arguments):
    arguments += ["--device", "cpu"]
    results = tmp_path / "run" / "results.csv"
    assert cli(*arguments).returncode == 0
    before = results.read_bytes()

    def refused(*extra):
        done = cli(*arguments, *extra)
        assert (done.returncode, results.read_bytes()) == (2, before)
        return done.stderr

    assert "already holds a run" in refused()
    assert "different suite" in refused("--resume", "--filter", "m=1")
    assert "different seed (0 and 1)" in refused("--resume", "--seed", 1)
    edit_json(results.with_name("run.json"), lambda manifest: manifest["device"].update(name="another"))
    assert "different device (another and" in refused("--resume")
    results.with_name("notes.txt").write_text("mine")
    assert cli(*arguments, "--overwrite", "--filter", "m=1").returncode == 0
    assert len(load_run(results).rows) == 2
    assert results.with_name("notes.txt").read_text() == "mine"


def test_a_full_disk_keeps_the_finished_rows(tmp_path):
    # Long reasons make results.csv the first file to reach the limit on file size.
    (tmp_path / "declines.py").write_text(
        "from gemmbench import Provider\n"
        "class Declines(Provider):\n"
        "    def unsupported(self, problem, device): return 'no' * 340\n"
        "    def run(self, a, b, out): pass\n"
    )
    shapes = [word for m in range(1, 11) for word in ("--shape", f"{m}x8x8")]
    arguments = ["run", *shapes, "--providers", f"torch,{tmp_path}/declines.py:Declines", "--device", "cpu"]
    arguments += ["--out", tmp_path / "run", *QUICK]
    done = cli(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000)))
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "results.csv: File too large" in done.stderr
    assert (tmp_path / "run" / "results.csv").read_text().endswith("\n")
    assert 2 <= len(load_run(tmp_path / "run").rows) < 20
    assert cli(*arguments, "--resume").returncode == 0
    assert len(load_run(tmp_path / "run").rows) == 20


def test_a_failed_write_leaves_the_old_manifest(tmp_path, monkeypatch):
    run = store_run(tmp_path, {Problem(1, 1, 1): {"a": 1.0}})

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(GemmbenchError, match="No space left"):
        RunWriter(tmp_path).write_manifest({})
    assert load_run(tmp_path) == run


def test_two_runs_cannot_share_a_folder(tmp_path):
    first = RunWriter(tmp_path)
    with pytest.raises(InputError, match="another gemmbench"):
        RunWriter(tmp_path)
    first.close()
    RunWriter(tmp_path).close()


def test_a_problem_that_cannot_fit_is_refused_before_allocating(device, monkeypatch):
    monkeypatch.setattr("gemmbench.measure.benchmarker.Workload", None)
    (outcome,) = measure(device, Problem(10**6, 10**6, 10**6), faulty.Honest)
    assert outcome.status == "oom"
    assert "GiB are free" in outcome.reason


def test_a_cpu_skips_what_would_take_too_long():
    from gemmbench.measure.hardware import open_device

    (outcome,) = measure(open_device("cpu"), Problem(4096, 4096, 4096, "fp32"), faulty.Honest, timeout=0.01)
    assert outcome.status == "unsupported"
    assert "raise --timeout" in outcome.reason
