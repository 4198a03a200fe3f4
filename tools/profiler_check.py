"""Check a decode run's vendor times against the profiler, with none of gemmbench's measuring code.

    python tools/profiler_check.py RUN

Run it on the GPU that made RUN. It calls cuBLAS and DeepGEMM directly, one launch at a time, on
weights that cycle through 1 GiB, and reads the kernels' durations from torch.profiler.
"""

import csv
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import deep_gemm
import torch

SHAPES = [(1, 17792, 13312), (20, 13312, 8896), (40, 1920, 13312)]
CALLS = 60


def profile(call: Callable[[int], object]) -> float:
    """Microseconds a call: the median duration of each of its kernels, summed."""
    for index in range(CALLS):
        call(index)
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for index in range(CALLS):
            call(index)
        torch.cuda.synchronize()
    durations = defaultdict(list)
    for event in profiler.events() or ():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            durations[event.name].append(event.time_range.elapsed_us())
    return sum(statistics.median(times) * round(len(times) / CALLS) for times in durations.values())


def vendor_times(m: int, n: int, k: int) -> dict[tuple[str, str], float]:
    copies, blocks = max(4, 2**30 // (2 * n * k)), -(-k // 128)
    x = torch.randn(copies, m, k, device="cuda", dtype=torch.bfloat16)
    w = torch.randn(copies, n, k, device="cuda", dtype=torch.bfloat16)
    out = torch.empty(m, n, device="cuda", dtype=torch.bfloat16)
    x8, w8 = x.to(torch.float8_e4m3fn), w.to(torch.float8_e4m3fn)
    x_scale = torch.rand(blocks, -(-m // 4) * 4, device="cuda").T[:m]
    w_scale = torch.rand(-(-n // 128), blocks, device="cuda")
    return {
        ("torch", "bf16"): profile(lambda i: torch.mm(x[i % copies], w[i % copies].T, out=out)),
        ("deepgemm", "bf16"): profile(
            lambda i: deep_gemm.bf16_gemm_nt(x[i % copies], w[i % copies], out, compiled_dims="nk")
        ),
        ("deepgemm", "fp8_block"): profile(
            lambda i: deep_gemm.fp8_gemm_nt(
                (x8[i % copies], x_scale), (w8[i % copies], w_scale), out, compiled_dims="nk"
            )
        ),
    }


def main(run: Path) -> None:
    with (run / "results.csv").open(newline="") as file:
        rows = {
            (r["provider"], r["dtype"], int(r["m"]), int(r["n"]), int(r["k"])): r
            for r in csv.DictReader(file)
        }
    print("| shape | provider, dtype | gemmbench | profiler | difference |\n| --- | --- | --: | --: | --: |")
    for m, n, k in SHAPES:
        for (provider, dtype), profiled in vendor_times(m, n, k).items():
            ours = float(rows[provider, dtype, m, n, k]["latency_us"])
            cells = f"{ours:.2f} | {profiled:.2f} | {ours / profiled - 1:+.1%}"
            print(f"| {m}x{n}x{k} | {provider}, {dtype} | {cells} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
