import shlex
import subprocess
import sys
from pathlib import Path

from helpers import ROOT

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
