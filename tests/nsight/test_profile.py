"""`profile`: reading Nsight Compute's pages, and doing without it."""

import math
import shutil

import pytest

import gemmbench
from gemmbench import Problem
from gemmbench.analysis.profile import Profile
from gemmbench.nsight import ncu
from gemmbench.nsight.tools import Calls
from gemmbench.render.text.profile import profile_blocks
from gemmbench.render.text.terminal import show
from helpers import ROOT, cli, store_run

STALL = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio".format
# Laid out as by `ncu --import REPORT --csv --page raw --print-units base`; the figures are made up.
RAW_PAGE = f"""==WARNING== A message may come first.
"ID","Kernel Name","gpu__time_duration.sum","launch__registers_per_thread",\
"{ncu.METRICS["tensor_cores"][0]}","{STALL("barrier")}","{STALL("gmma")}","{STALL("selected")}"
"","","ns","register/thread","%","inst","inst","inst"
"0","void gemm<128, 2>(float *, int)","1,420,832","168","61.5","1","6","1"
"1","reduce","2000","32","n/a","0","0","1"
"2","at::cuda::spin_kernel(long)","900","16","0","0","0","1"
"3","at::cuda::spin_kernel(long)","900","16","0","0","0","1"
"""


def test_a_report_is_split_into_calls():
    (gemm, reduce), nothing = ncu.calls_in(RAW_PAGE)
    assert [gemm[name] for name in ("kernel_us", "registers", "tensor_cores")] == pytest.approx(
        [1420.832, 168, 0.615]
    )
    assert list(gemm["stalls"].items()) == [("gmma", 0.75), ("barrier", 0.125)]
    assert (reduce["launch"], math.isnan(reduce["tensor_cores"]), nothing) == (1, True, [])


def test_the_counters_are_set_beside_the_timed_rows(tmp_path, monkeypatch):
    from gemmbench.api import profiling

    def measured(*_, **__):
        return [store_run(tmp_path, {Problem(8, 8, 8): {"torch": 5.0, "torch#2": 7.0}})]

    monkeypatch.setattr(profiling.measuring, "measure_runs", measured)
    monkeypatch.setattr(profiling, "find_tool", str)
    monkeypatch.setattr(ncu, "collect", lambda *_: None)
    sass = '"Kernel Name","gemm",\n"Address","Source","Samples"\n"0x7f00","  HGMMA R1, R2","9"\n'
    monkeypatch.setattr(ncu, "_page", lambda *words: RAW_PAGE if "raw" in words else sass * ("sass" in words))
    kernels = gemmbench.profile(Problem(8, 8, 8), "torch,torch")
    assert kernels[["provider", "latency_us"]].values.tolist() == [["torch", 5], ["torch", 5], ["torch#2", 7]]
    assert {path.name: path.read_text() for path in tmp_path.glob("profile/*")} == dict.fromkeys(
        ["1-torch.sass", "2-torch.sass"], "  HGMMA R1, R2\n"
    )
    shutil.rmtree(tmp_path / "profile")
    text = cli("profile", "--shape=8x8x8", "--providers=torch,torch").stdout
    for expected in ("tensor cores busy 62% - -", "75% gmma", "3 torch#2: nothing was seen"):
        assert expected in " ".join(text.split())


def test_only_the_longest_kernels_of_a_call_are_shown(tmp_path, capsys):
    run = store_run(tmp_path, {Problem(8, 8, 8): {"a": 20.0}})
    kernels = [
        {"provider": "a", "pins": "", "kernel": name, "kernel_us": us, "stalls": {}}
        for name, us in zip("vwxyz", [1, 5, 2, 4, 3], strict=True)
    ]
    show(profile_blocks(Profile(run, kernels, [])))
    assert "2 a: w\n4 a: y\n5 a: z\nNot shown: 2 shorter kernels" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - no", "may not read the GPU's"),
        ("==ERROR== LibraryNotLoaded", "NotLoaded"),
    ],
)
def test_ncus_refusal_is_explained(tmp_path, output, message):
    (program := tmp_path / "ncu").write_text(f"#!/bin/sh\necho '{output}'\nexit 1")
    program.chmod(0o755)
    with pytest.raises(ncu.NoCounters, match=message):
        ncu.collect(str(program), Calls([], "cpu", 0), tmp_path / "r.ncu-rep", 10)


def test_without_ncu_it_says_so_and_gives_what_torch_sees(tmp_path):
    options = {"device": "cpu", "cache": "hot", "budget": 1e-3, "out": tmp_path}
    kernels = gemmbench.profile(Problem(8, 8, 8, "fp32"), ["torch", lambda a, b: -a @ b], **options)
    assert kernels[["provider", "kernel"]].values.tolist() == [["torch", "aten::mm"]]
    assert kernels["kernel_us"][0] > 0
    assert "needs an NVIDIA GPU" in kernels.attrs["no_counters"]
    done = cli("profile", "smoke")
    assert (done.returncode, "takes one problem, not 8" in done.stderr) == (2, True)


@pytest.mark.gpu
@pytest.mark.parametrize(("example", "blocks"), [("triton_matmul.py:matmul", 16), ("wmma_gemm.cu", 64)])
def test_real_counters(tmp_path, example, blocks):
    kernels = gemmbench.profile(Problem(512, 512, 512), [f"{ROOT}/examples/{example}"], out=tmp_path)
    (kernel,) = kernels.to_dict("records")
    assert (kernel["blocks"], kernel["threads"], kernel["kernel_us"] > 0) == (blocks, 128, True)
    if kernels.attrs["no_counters"]:
        pytest.skip(kernels.attrs["no_counters"])
    assert kernel["tensor_cores"] > 0
    assert "MMA" in (tmp_path / f"profile/1-{kernel['provider']}.sass").read_text()
