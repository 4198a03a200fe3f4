"""Refuse, before allocating anything, a problem that would not fit or would take too long."""

import time
from functools import cache

import torch

from gemmbench.core.device import Device
from gemmbench.core.dtypes import ELEMENTS
from gemmbench.core.operands import torch_dtype
from gemmbench.core.problem import ACTIVATIONS, Problem
from gemmbench.core.settings import Settings
from gemmbench.measure.hardware import free_memory
from gemmbench.measure.outcome import Outcome
from gemmbench.measure.rotation import SPREAD_BYTES, RotationPlan

_CALLS_AT_LEAST = 14  # checks, warm-up and the fewest samples, over two copies


def memory_needed(problem: Problem, plan: RotationPlan) -> int:
    copies, recipe, rows = plan.copies, problem.recipe, problem.batch * problem.stored_rows
    weights = sum(gemm.n * gemm.k for gemm in problem.gemms)
    inputs = (
        problem.a_format.data_bytes(rows, problem.k) + problem.matrices * weights * recipe.b_format.bits // 8
    )
    out_size = ELEMENTS[problem.out_dtype].size
    reference = 4 if recipe.exact else 12 if out_size == 4 else 8
    reference *= max(1, plan.routings(problem))
    columns = min(problem.out_columns, 4096) * ACTIVATIONS[problem.activation]
    if problem.op == "moe":  # one expert at a time
        columns = 3 * problem.n
    unpacking = 16 * problem.k * columns if recipe.b_format.bits < 8 else 0
    panels = 24 * problem.k * (min(rows, 4096) + columns) + unpacking
    drawing = (
        rows * problem.k * (16 if problem.sparse else 28 if problem.quantize or problem.requantizes else 0)
    )
    # Beside the rotation stand two sets of original inputs, and a snapshot of the output or an addend.
    outputs = rows * problem.out_columns * ((copies + 1 + problem.accumulate) * out_size + reference)
    return (copies // plan.sharing + 2) * inputs + outputs + panels + drawing


def _planned_memory(problem: Problem, plan: RotationPlan) -> int:
    return memory_needed(problem, plan) + (3 * SPREAD_BYTES if plan.cold else 0)


def spare_copies(problem: Problem, device: Device, plan: RotationPlan) -> int:
    """How many more copies fit in an eighth of the memory left; providers that repack need the rest."""
    each = memory_needed(problem, RotationPlan(2, True)) - memory_needed(problem, RotationPlan(1, True))
    return (free_memory(device) - _planned_memory(problem, plan)) // (8 * each)


def refusal(problem: Problem, device: Device, settings: Settings) -> Outcome | None:
    needed = _planned_memory(problem, RotationPlan.of(problem, device, settings))
    free = free_memory(device)
    if needed > free:
        return Outcome(
            "oom",
            f"needs about {needed / 2**30:,.1f} GiB for operands, rotation and reference; "
            f"{free / 2**30:,.1f} GiB are free",
            retry_alone=needed < device.memory_bytes,
        )
    if not device.is_gpu and problem.flops > 10**9:
        element = problem.recipe.a if problem.recipe.a in ("fp16", "bf16") else "fp32"
        call = problem.flops / _cpu_flops(torch_dtype(element, device))
        seconds = _CALLS_AT_LEAST * call + 3 * problem.flops / _cpu_flops(torch.float64)
        if seconds > settings.timeout:
            return Outcome(
                "unsupported",
                f"skipped: would take about {seconds:,.0f} s on this CPU; raise --timeout to measure it",
            )
    return None


@cache
def _cpu_flops(dtype: torch.dtype, size: int = 384) -> float:
    matrix, times = torch.ones(size, size, dtype=dtype), []
    for _ in range(3):
        start = time.perf_counter()
        torch.mm(matrix, matrix.T)
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)
