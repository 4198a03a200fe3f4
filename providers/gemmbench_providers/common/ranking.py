"""A provider's configs in the cost model's order, and the coefficients behind that order."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable
from importlib import resources

from gemmbench import Coefficients, Device, Problem
from gemmbench_providers.common.config import KernelConfig
from gemmbench_providers.common.cost import Costs, Terms
from gemmbench_providers.common.terms import memory_us

Kernel = type[KernelConfig]


@functools.cache
def shipped(provider: str) -> Coefficients:
    """`tools/fit.py` writes them."""
    return json.loads((resources.files(f"gemmbench_providers.{provider}") / "coefficients.json").read_bytes())


def _terms(config: KernelConfig, problem: Problem, part: Problem, device: Device) -> Terms:
    """With those of the epilogue kernel, if the `part` that it fuses leaves one."""
    unfused = (part.dtype, part.bias, part.activation) != (problem.dtype, problem.bias, problem.activation)
    epilogue = {"serial.epilogue": 1.0, "serial.epilogue_size": memory_us(2 * part.output_bytes, device)}
    return config.terms(part, device) | (epilogue if unfused else {})


@functools.lru_cache(maxsize=64)
def _valid(kernel: Kernel, problem: Problem, device: Device) -> tuple[list[KernelConfig], Costs]:
    part = kernel.fused_problem(problem)
    configs = [c for c in dict.fromkeys(kernel.space(part, device)) if not c.invalid(part, device)]
    return configs, Costs(_terms(config, problem, part, device) for config in configs)


def ranked(
    kernels: Iterable[Kernel], problem: Problem, device: Device, coefficients: Coefficients
) -> dict[KernelConfig, float]:
    """The valid configs and their microseconds, fastest first."""
    times: dict[KernelConfig, float] = {}
    for kernel in kernels:
        configs, costs = _valid(kernel, problem, device)
        times |= zip(configs, costs.predicted(coefficients.get(kernel.kernel, {})).tolist(), strict=True)
    return dict(sorted(times.items(), key=lambda pair: pair[1]))


def fitted(timings: Iterable[tuple[Problem, KernelConfig, float]], device: Device) -> dict[str, Terms]:
    """For each kernel that has a time. Of two times for one config, the later counts."""
    by_problem: dict[Problem, dict[KernelConfig, float]] = defaultdict(dict)
    for problem, config, time in timings:
        by_problem[problem][config] = time
    rows = defaultdict(list)
    for number, (problem, times) in enumerate(by_problem.items()):
        for config, time in times.items():
            terms = _terms(config, problem, config.fused_problem(problem), device)
            rows[config.kernel].append((terms, time, number))
    columns = {kernel: list(zip(*found, strict=True)) for kernel, found in sorted(rows.items())}
    return {kernel: Costs(terms).fit(times, numbers) for kernel, (terms, times, numbers) in columns.items()}
