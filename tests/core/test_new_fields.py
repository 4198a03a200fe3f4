"""A field is added to `Problem` by one line, and a result column by one more. All else follows."""

import os
import shutil
import subprocess
import sys

from helpers import ROOT

PROGRAM = """
import contextlib, io, shlex, shutil, sys, warnings
from pathlib import Path

import gemmbench
from gemmbench import Problem, load_run, load_suite
from gemmbench.api import measuring
from gemmbench.cli import invoke
from gemmbench.analysis.diff import identity
from gemmbench.render.repeat import repeat_command
from gemmbench.store.destination import Destination
from gemmbench.store.tuning import TuningFile

warnings.simplefilter("error", RuntimeWarning)
v1 = Path(sys.argv[1])
plain, fused = Problem(1, 2, 3), Problem(1, 2, 3, extra=True, style="bold")

# Files of format 1 have the defaults, and resume and merge.
run = load_run(shutil.copytree(v1 / "run", "run"))
assert len(run.rows) == 14
assert {(row["extra"], row["style"], row["newer"]) for row in run.rows} == {(False, "none", "")}
assert gemmbench.diff(run, run).attrs["regressions"] == 0
assert gemmbench.merge([run], "merged", plots=False).rows == run.rows
manifest = {**run.manifest, "suite": load_suite(v1 / "suite.yaml").to_dict()}
with Destination(out=run.path, resume=True).open(manifest) as (writer, done):
    assert len(done) == 14
assert load_run("run").rows == run.rows
(key,) = TuningFile(v1 / "tuning.jsonl", sys.exit).winners
assert key.problem == Problem(24, 6144, 4096)
TuningFile(Path("tuning"), sys.exit).add(key._replace(problem=fused), {})
assert [key.problem for key in TuningFile(Path("tuning"), sys.exit).winners] == [fused]

# A suite, a filter and a table.
Path("s.yaml").write_text("shapes: [1x2x3, {m: 1, n: 2, k: 3, extra: yes, style: Bold}]")
suite = load_suite("s.yaml")
assert [case.problem for case in suite.cases] == [plain, fused]
assert str(fused) == "1x2x3 bf16 extra bold"
assert [case.problem for case in suite.filtered(["extra=1", "style!=none"]).cases] == [fused]
with contextlib.redirect_stdout(io.StringIO()) as table:
    assert invoke(["cases", "s.yaml", "--csv"]) == 0
Path("t.csv").write_text(table.getvalue())
assert [case.problem for case in gemmbench.import_suite("t.csv").suite.cases] == [plain, fused]

# The flags, by way of the repeat command.
rows = [{**run.rows[0], **problem.to_dict()} for problem in (plain, fused)]
assert identity(rows[0]) != identity(rows[1])
measuring.measure_runs = lambda suite, *_, **__: sys.exit(suite.cases[0].problem)
for row, problem in zip(rows, (plain, fused)):
    assert invoke(shlex.split(repeat_command(row, run.manifest))[1:]) == problem
print("done")
"""


def test_with_fields_and_a_column_added(tmp_path):
    package = shutil.copytree(ROOT / "gemmbench", tmp_path / "gemmbench")
    edits = {
        "core/problem.py": ("\n    def __post_init__", '    extra: bool = False\n    style: str = "none"\n'),
        "store/table.py": ('        **_typed(int, "copies rank"),', '        "newer": str,\n'),
    }
    for name, (place, lines) in edits.items():
        (package / name).write_text((package / name).read_text().replace(place, lines + place, 1))
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, ROOT / "tests/fixtures/v1"],
        cwd=tmp_path,
        env={name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "done\n", done.stderr
