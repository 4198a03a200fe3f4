"""gemmbench deletes and replaces only what it wrote, and never leaves a file half written."""

import os
import resource
import shutil
import subprocess

import pytest
from matplotlib.figure import Figure

import gemmbench
from gemmbench import GemmbenchError, InputError, Problem, load_run
from gemmbench.render.plots.figures import write_plots
from gemmbench.store.tuning import TuningFile, TuningKey
from helpers import ROOT, cli, edit_json, store_run
from processes import COMMAND

V1 = ROOT / "tests/fixtures/v1"
RESULTS = {Problem(1, 64, 64): {"a": 10.0}}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(tmp_path):
    return store_run(tmp_path / "run", RESULTS)


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def test_overwriting_removes_the_old_plots_and_report_and_nothing_of_the_users(run, out):
    (out / "plots/paper").mkdir(parents=True)
    for name in ("plots/paper/fig1.pdf", "plots/made-up.png", "notes.txt"):
        (out / name).write_text("mine")
    mine = contents(out)
    gemmbench.write_report(gemmbench.merge([run], out))
    mine["plots/kept.png"] = shutil.copy(out / "plots/made-up-2.png", out / "plots/kept.png").read_bytes()
    gemmbench.merge([V1 / "run"], out, overwrite=True, plots=False)
    left = contents(out)
    assert left.keys() - mine.keys() == {"run.json", "results.csv", "samples.jsonl"}
    assert mine.items() <= left.items()


def test_a_run_without_a_record_of_its_plots_loses_no_picture(run, out):
    shutil.copytree(V1 / "run", out, dirs_exist_ok=True)
    (out / "plots").mkdir()
    Figure(figsize=(10, 6)).savefig(out / "plots/released.png", dpi=100)
    shutil.copy(write_plots(run)[0], out / "plots/released-fp16.png")
    (out / "report.html").write_text("mine")
    before = contents(out / "plots")
    gemmbench.merge([run], out, overwrite=True, plots=False)
    assert (contents(out / "plots"), (out / "report.html").read_text()) == (before, "mine")


def test_a_plot_that_was_edited_or_copied_to_a_name_like_ours_stays(run, out):
    (plot,) = write_plots(gemmbench.merge([run], out))
    shutil.copy(plot, out / "plots/made-up-128.png")
    plot.write_bytes(plot.read_bytes() + b"annotated")
    mine = contents(out / "plots")
    gemmbench.merge([run], out, overwrite=True)
    assert contents(out / "plots").keys() - mine.keys() == {"made-up-2.png"}
    gemmbench.merge([run], out, overwrite=True, plots=False)
    assert contents(out / "plots") == mine


def test_the_dashboard_removes_its_outdated_page_but_not_a_dated_copy(run, out):
    gemmbench.dashboard(run.path, out)
    (page,) = set(out.glob("*.html")) - {out / "index.html"}
    copy = shutil.copy(page, out / "before-20250131.html")
    gemmbench.dashboard(V1 / "run", out)
    assert (page.exists(), copy.exists()) == (False, True)


def test_plotting_again_replaces_the_earlier_plots(run):
    assert write_plots(run) == write_plots(run) == list((run.path / "plots").iterdir())


@pytest.mark.parametrize("name", ["results.csv", "run.json", "samples.jsonl", "worker.log"])
def test_a_users_file_with_one_of_our_names_is_never_replaced(run, out, name):
    (out / name).write_text('{"format_version": 1}\n')
    with pytest.raises(InputError, match=f"{name} exists and is not a gemmbench file"):
        gemmbench.merge([run], out, overwrite=True)
    with pytest.raises(InputError, match=f"{name} exists and is not a gemmbench file"):
        gemmbench.run("smoke", "torch", out=out, overwrite=True)
    assert contents(out) == {name: b'{"format_version": 1}\n'}


@pytest.mark.parametrize("name", ["summary.md", "site/index.html"])
def test_nightly_refuses_a_users_file_before_it_measures(out, name):
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("### mine\n")
    with pytest.raises(InputError, match=f"{name} exists and is not a gemmbench"):
        gemmbench.nightly(Problem(8, 8, 8), "torch", out=out, cache="hot", budget=0.01)
    assert contents(out) == {name: b"### mine\n"}


def test_the_dashboard_removes_its_stale_pages_only(run, out):
    gemmbench.dashboard(run.path, out)
    (stale,) = out.glob("made-up-*.html")
    shutil.copy(stale, out / "kept.html")
    gemmbench.write_report(run, out / "report-20260101.html")
    (out / "mine-20260101.html").write_text("mine")
    edit_json(run.path / "run.json", lambda manifest: manifest["settings"].update(cache="hot"))
    gemmbench.dashboard(run.path, out)
    (fresh,) = out.glob("made-up-*.html")
    assert fresh != stale
    assert len(list(out.glob("*.html"))) == 5


@pytest.mark.parametrize("text", ["shapes:\n  - [8, 8, 8]\n", '{"format_version": 1}\n', "\0\1\2"])
def test_winners_are_added_to_no_other_file(tmp_path, text):
    path = tmp_path / "mine"
    path.write_text(text)
    with pytest.raises(InputError, match="is not a gemmbench tuning file"):
        TuningFile(path, [].append).add(TuningKey("a GPU", "a", "1", "abc", Problem(1, 1, 1)), {})
    with pytest.raises(InputError, match="is not a gemmbench tuning file"):
        gemmbench.tune("smoke", "torch", tuning=path, out=tmp_path / "run")
    assert contents(tmp_path) == {"mine": text.encode()}


@pytest.fixture
def full_disk():
    """Call it, and no file can grow past 1,000 bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def attempt(call):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
        try:
            with pytest.raises(GemmbenchError, match=r"cannot write .*: File too large"):
                call()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return attempt


def test_a_full_disk_changes_nothing(run, out, full_disk):
    from gemmbench.cli.output import deliver

    full_disk(lambda: gemmbench.merge([V1 / "run"], out, plots=False))
    assert os.listdir(out) == []
    gemmbench.write_report(run)
    write_plots(run)
    (run.path / "export.json").write_text("{}")
    before = contents(run.path)
    full_disk(lambda: gemmbench.merge([V1 / "run"], run.path, overwrite=True))
    full_disk(lambda: gemmbench.write_report(run))
    full_disk(lambda: write_plots(run))
    full_disk(lambda: deliver("x" * 2000, run.path / "export.json", overwrite=True))
    assert contents(run.path) == before


def test_a_replaced_file_keeps_its_link_and_its_mode(run, out):
    (out / "real.md").touch(0o640)
    (out / "link.md").symlink_to("real.md")
    assert (
        cli("export", run.path, "--format", "markdown", "-o", out / "link.md", "--overwrite").returncode == 0
    )
    assert (out / "link.md").is_symlink()
    assert ((out / "real.md").read_text()[:4], (out / "real.md").stat().st_mode & 0o777) == ("### ", 0o640)


def test_a_full_standard_output_is_a_message():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "cases", "smoke"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "error: cannot write the output: No space left on device\n")


def test_a_read_only_folder_is_a_message(run):
    # Root passes over file modes until it gives up the capability to.
    obey = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.getuid() == 0)
    if obey and (not shutil.which("setpriv") or subprocess.run([*obey, "true"]).returncode):
        pytest.skip("needs an ordinary user, or setpriv")
    run.path.chmod(0o555)
    words = [*obey, *COMMAND, "merge", V1 / "run", "--out", run.path, "--overwrite"]
    done = subprocess.run(words, capture_output=True, text=True)
    run.path.chmod(0o755)
    assert done.stderr.endswith("results.csv: Permission denied. Nothing was changed\n")
    assert (done.returncode, load_run(run.path).rows) == (1, run.rows)
