"""Check a run's times for vLLM's kernels against the profiler, with none of gemmbench's timing code.

    python tools/profiler_check.py RUN

Run it on the GPU that made RUN. It replays the calls in a CUDA graph, with a small kernel before each, on
weights that cycle through 400 MB, and reads the kernels' durations from torch.profiler.
"""

import statistics
import sys
import time

import torch

from gemmbench import Case, Config, Device, Problem, load_run, map_tensors
from gemmbench.core.provider import parse_config
from gemmbench.measure.hardware import open_device
from gemmbench.verify.values import empty_output, make_values
from gemmbench_providers.vendors.vllm import VllmProvider

TOKENS, LEAST_WEIGHTS, COLD_BYTES = (16, 128), 40_000_000, 400_000_000


def profile(problem: Problem, config: Config, device: Device) -> float:
    """The median of the microseconds that a call's kernels take together."""
    provider, values = VllmProvider(), make_values(problem, device, 0)
    provider.setup(problem, device, config)
    packed, out = provider.pack(values.a, values.b), empty_output(problem, device)
    count = max(8, 8 * COLD_BYTES // (problem.n * problem.k * problem.recipe.b_format.bits))
    copies = [map_tensors(packed, lambda tensor, _: tensor.clone()) for _ in range(count)]
    small = torch.zeros(4096, dtype=torch.int16, device=device.id)

    def calls() -> None:
        for a, b in copies:
            small.bitwise_not_()
            provider.run(a, b, out)

    calls()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        calls()
    graph.replay()
    torch.cuda.synchronize()
    time.sleep(0.02)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        graph.replay()
        torch.cuda.synchronize()
    kernels = (event for event in profiler.events() or () if event.device_type.name == "CUDA")
    times: list[float] = []
    for kernel in sorted(kernels, key=lambda event: event.time_range.start):
        if "bitwise_not" in kernel.name:
            times.append(0)
        elif times:
            times[-1] += kernel.time_range.elapsed_us()
    return statistics.median(times)


def main(folder: str) -> None:
    run, device = load_run(folder), open_device("cuda")
    print("| problem | kernel | gemmbench | profiler | difference |\n| --- | --- | --: | --: | --: |")
    for row in run.rows:
        problem = Case.from_dict(run.manifest["suite"]["cases"][row["case"]]).problem
        large = problem.m in TOKENS and problem.n * problem.k > LEAST_WEIGHTS
        if large and (row["provider"], row["status"]) == ("vllm", "ok"):
            config, ours = parse_config(row["config"]), row["latency_us"]
            profiled = profile(problem, config, device)
            cells = f"{ours:.2f} | {profiled:.2f} | {ours / profiled - 1:+.1%}"
            print(f"| {problem.m}x{problem.n}x{problem.k} {problem.dtype} | {config['kernel']} | {cells} |")


if __name__ == "__main__":
    main(sys.argv[1])
