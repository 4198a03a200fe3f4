"""Read the hardware counters of each provider's kernel on a few problems, with Nsight Compute.

    python tools/counters.py

Each kernel runs alone on a flushed cache, at the card's own clocks.
"""

import csv
import subprocess
import sys
from collections import defaultdict

import torch

from gemmbench import Problem, bind
from gemmbench.measure.hardware import open_device
from gemmbench.measure.values import empty_output, make_values

PROBLEMS = [
    Problem(40, 17792, 13312, "bf16"),
    Problem(40, 1920, 13312, "fp8_block"),
    Problem(4096, 13312, 8896, "bf16"),
    Problem(764, 1920, 13312, "bf16"),
    Problem(4096, 13312, 8896, "fp8_block"),
    Problem(764, 1920, 13312, "fp8_block"),
]
PROVIDERS = ("torch", "deepgemm", "triton", "tilelang")
MATRIX = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"
DRAM = "dram__throughput.avg.pct_of_peak_sustained_elapsed"
TIME, CLOCK = "gpu__time_duration.sum", "sm__cycles_elapsed.avg.per_second"


def launch() -> None:
    """One profiled call for each problem and provider, each followed by a fill that marks its end."""
    device = open_device("cuda")
    marker = torch.empty(1, device=device.id)
    for problem in PROBLEMS:
        values = make_values(problem, device, 0)
        out = empty_output(problem, device)
        for name in PROVIDERS:
            kernel = bind(name, problem, device=device)
            a, b = kernel.pack(values.a, values.b)
            kernel.run(a, b, out)
            with torch.cuda.profiler.profile():
                kernel.run(a, b, out)
                marker.fill_(0)


def longest_kernels(report: str) -> list[dict[str, float]]:
    """The counters of each call's longest kernel."""
    calls: list[dict[str, dict[str, float]]] = [defaultdict(dict)]
    for row in csv.DictReader(line for line in report.splitlines() if line.startswith('"')):
        if "FillFunctor" not in row["Kernel Name"]:
            calls[-1][row["ID"]][row["Metric Name"]] = float(row["Metric Value"].replace(",", ""))
        elif calls[-1]:
            calls.append(defaultdict(dict))
    return [max(call.values(), key=lambda kernel: kernel[TIME]) for call in calls[:-1]]


def main() -> None:
    flags = ["--profile-from-start", "off", "--clock-control", "none", "--csv", "--print-units", "base"]
    metrics = ["--metrics", ",".join((MATRIX, DRAM, TIME, CLOCK))]
    report = subprocess.check_output(["ncu", *flags, *metrics, sys.executable, __file__, "launch"], text=True)
    kernels = iter(longest_kernels(report))
    print(f"| problem | {' | '.join(PROVIDERS)} |\n| --- |{' --: |' * len(PROVIDERS)}")
    for problem in PROBLEMS:
        row = [next(kernels) for _ in PROVIDERS]
        cells = (f"{kernel[MATRIX]:.0f} / {kernel[DRAM]:.0f} / {kernel[CLOCK] / 1e9:.2f}" for kernel in row)
        print(f"| {problem} | {' | '.join(cells)} |")


if __name__ == "__main__":
    launch() if "launch" in sys.argv else main()
