"""The calls that a kernel must get right before it is timed, and after. Each check raises WrongResult."""

import statistics
import time
from typing import NamedTuple

import torch

from gemmbench.core.operands import Routed, as_bits
from gemmbench.measure.caching import check_for_caches
from gemmbench.measure.hardware import occupy_gpu, synchronize
from gemmbench.measure.loop import Loop
from gemmbench.measure.rotation import POISON
from gemmbench.measure.timers import Action
from gemmbench.verify.compare import Accuracy, WrongResult, stage
from gemmbench.verify.reference import compute_reference


class FirstCalls(NamedTuple):
    accuracy: Accuracy
    call_seconds: float
    launch_seconds: float | None
    """What a call costs the host, on a GPU."""


def check_before_timing(loop: Loop) -> FirstCalls:
    with stage("first call"):
        accuracy = check_one_call(loop)
    with stage("second call"):
        call_seconds = _check_repeat(loop)
    if isinstance(routed := loop.workload.values.a, Routed):
        with stage("right at first, but not when all tokens go to the same experts"):
            _check_crowded_experts(loop, routed.ids)
    if not loop.workload.device.is_gpu:
        return FirstCalls(accuracy, call_seconds, None)
    launch_seconds = _time_launch(loop, 9 if call_seconds < 1e-3 else 3)
    head_start = min(0.05, 1e-3 + 3 * launch_seconds)
    _check_stream(loop, head_start)
    if loop.workload.device.capability >= 90:
        _check_dependent_launch(loop, head_start)
    return FirstCalls(accuracy, call_seconds, launch_seconds)


def check_after_timing(loop: Loop, timed_batch: Action) -> Accuracy:
    """On the workload's fresh values: every copy by the timed path, one more call, and then for caches."""
    workload, returns = loop.workload, loop.provider.returns_output
    loop.reload()
    used = min(loop.calls, len(workload.outputs.copies))
    workload.outputs.reset(workload.values, used)
    for result in loop.results.values() if returns else ():
        as_bits(result if isinstance(result, torch.Tensor) else loop.output(result)).fill_(POISON)
    timed_batch()
    results = workload.outputs.stack[:used]
    if returns:
        returned = [as_bits(loop.output(loop.results[index])) for index in range(used)]
        results = torch.stack(returned).view(results.dtype)
    with stage("right at first, but not on fresh values at the same addresses, by the timed path"):
        _check_for_damage(loop, len(results))
        accuracy = loop.verify_batch(results)
    with stage("right at first, but not on a call after timing"):
        check_one_call(loop)
    check_for_caches(loop)
    return accuracy


def _check_for_damage(loop: Loop, used: int) -> None:
    """That nothing was written but the first `used` outputs."""
    synchronize(loop.workload.device)
    if damage := loop.inputs.change() or loop.workload.outputs.arena.stray_write(used):
        raise WrongResult(damage)


def check_one_call(loop: Loop) -> Accuracy:
    loop.workload.outputs.reset(loop.workload.values, 1)
    synchronize(loop.workload.device)
    output = loop.output(loop.call())
    _check_for_damage(loop, 1)
    return loop.verify(output[None])


def _check_crowded_experts(loop: Loop, ids: torch.Tensor) -> None:
    """A router may do this at any step, so a kernel needs room for it."""
    workload, usual = loop.workload, ids.clone()
    try:
        ids[:] = usual[0]
        loop.reload(copies=1)
        workload.outputs.reset_first(workload.values)
        loop.verify(loop.timed_call()[0][None], compute_reference(workload.problem, workload.values))
    finally:
        ids[:] = usual
        loop.reload(copies=1)


def _check_repeat(loop: Loop) -> float:
    """Call again over the first result, which shows stale workspace and sums onto old output."""
    workload = loop.workload
    if workload.problem.accumulate:
        workload.outputs.reset(workload.values, 1)
    output, seconds = loop.timed_call()
    loop.verify(output[None])
    return seconds


def _time_launch(loop: Loop, calls: int) -> float:
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        loop.call()
        times.append(time.perf_counter() - start)
    synchronize(loop.workload.device)
    return statistics.median(times)


def _check_stream(loop: Loop, head_start: float) -> None:
    """Queue poison, the call and a snapshot behind a delay, so that they start back to back.

    Work on a stream that does not wait for ours is overwritten by the poison, and work that ours
    does not wait for misses the snapshot.
    """
    workload, returns = loop.workload, loop.provider.returns_output
    snapshot = torch.empty_like(workload.outputs.copies[0])
    if returns:  # its output cannot be poisoned, so its inputs arrive late instead
        loop.inputs.blank()
        synchronize(workload.device)
    occupy_gpu(head_start)
    if returns:
        loop.inputs.restore()
    workload.outputs.reset(workload.values, 1)
    snapshot.copy_(loop.output(loop.call()))
    synchronize(workload.device)
    with stage("right only after a device-wide sync, so a side stream may do work that the timer misses"):
        loop.verify(snapshot[None])


def _check_dependent_launch(loop: Loop, head_start: float) -> None:
    """Call right behind a kernel that allows it to start early, and that has not yet written A."""
    from gemmbench.measure.producer import LateProducer

    workload = loop.workload
    workload.outputs.reset(workload.values, 1)
    if not (copies := loop.inputs.first_copy_of_a()):
        return
    producer = LateProducer(copies)
    occupy_gpu(head_start)
    producer()
    result = loop.call()
    synchronize(workload.device)
    with stage(
        "right only if A is complete at launch, so it may use programmatic dependent launch without "
        "waiting (griddepcontrol.wait) before it reads A"
    ):
        loop.verify(loop.output(result)[None])
