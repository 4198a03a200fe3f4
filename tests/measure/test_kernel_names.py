"""Each row says what ran."""

import pytest
import torch

import faulty
import gemmbench
from gemmbench import Problem
from gemmbench.measure.outcome import Launch, Outcome
from gemmbench.runner.records import short_name
from helpers import cli, measure, store_run

ONE, MANY = Problem(1, 64, 64), Problem(256, 64, 64)


def ran(*names):
    launches = [Launch(name, [132, 1, 1], [384, 1, 1], 168, 200_000) for name in names]
    return {"library": Outcome(samples_us=[10 + step / 100 for step in range(7)], launches=launches)}


def test_names_lose_their_signature_and_stay_distinct():
    assert short_name("nvjet_tst_64x8_64x16_4x1_v_bz_TNT") == "nvjet_tst_64x8_64x16_4x1_v_bz_TNT"
    assert (
        short_name("void (anonymous namespace)::gemm<(Major)0, 128>(float*, P<(int)1>)")
        == "gemm<(Major)0, 128>"
    )
    long, other = (short_name(f"void gemm<{'T, ' * 200}{tile}>(int)") for tile in (64, 128))
    assert (len(long), long == other) == (120, False)


def test_launches_are_stored_and_survive_a_merge(tmp_path):
    run = store_run(tmp_path / "run", {ONE: ran("void split<4>(int)", "reduce")})
    merged = gemmbench.merge([run], tmp_path / "merged", plots=False)
    assert merged.rows[0]["kernels"] == "split<4> + reduce"
    assert merged.launches[0, "library", ""][0] == {
        "name": "void split<4>(int)",
        "grid": [132, 1, 1],
        "block": [384, 1, 1],
        "registers": 168,
        "shared_memory": 200_000,
    }


def test_diff_and_the_report_show_a_switch_even_at_the_same_speed(tmp_path):
    store_run(tmp_path / "unknown", {ONE: ran(), MANY: ran()})
    store_run(tmp_path / "old", {ONE: ran("narrow"), MANY: ran("narrow")})
    store_run(tmp_path / "new", {ONE: ran("narrow"), MANY: ran("<wide>")})
    done = cli("diff", tmp_path / "old", tmp_path / "new")
    assert (done.returncode, done.stdout.count("kernels were [narrow], are [<wide>]")) == (0, 1)
    assert "kernels were" not in cli("diff", tmp_path / "unknown", tmp_path / "new").stdout
    page = gemmbench.write_report(tmp_path / "new").read_text()
    assert '>256</td><td class="wide"><code>&lt;wide&gt;' in page


@pytest.mark.gpu
def test_a_row_lists_the_launches_of_one_call(gpu):
    class ClearsFirst(faulty.Honest):
        def run(self, a, b, out):
            out.fill_(1)
            torch.mm(a, b, out=out)

    if gpu.vendor != "nvidia":
        pytest.skip("launches are read through CUDA's driver")
    plain, clears = measure(gpu, Problem(256, 256, 256), faulty.Honest, ClearsFirst)
    fill, *gemm = clears.launches
    assert ("FillFunctor" in fill.name, gemm) == (True, plain.launches)
    assert min(gemm[-1].registers, gemm[-1].shared_memory, *gemm[-1].grid, *gemm[-1].block) > 0
