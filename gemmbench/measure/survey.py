"""Time many configs of one problem briefly, for a fit. Each is checked once, and none gets an interval."""

import gc
import time

from gemmbench.core.device import Device
from gemmbench.measure.checks import check_one_call
from gemmbench.measure.hardware import CacheFlusher, occupy_gpu
from gemmbench.measure.loop import Loop
from gemmbench.measure.outcome import Outcome
from gemmbench.measure.race import Race
from gemmbench.measure.rotation import RotationPlan, rough_seconds
from gemmbench.measure.sampler import REST_PER_BUSY
from gemmbench.measure.timers import make_timer
from gemmbench.measure.workload import Workload

_SAMPLES, _SAMPLE_SECONDS, _MOST_CALLS = 3, 2e-4, 12
_HEAD_START = 2e-4  # for the host to queue a sample


class Surveyor:
    """A sample is a flush, and then one call on each of a few copies."""

    def __init__(self, device: Device) -> None:
        self._flush = CacheFlusher(device)
        gc.freeze()  # the imports' objects would make each collection take a tenth of a second

    def measure(self, race: Race) -> None:
        calls = max(2, min(_MOST_CALLS, round(_SAMPLE_SECONDS / rough_seconds(race.problem))))
        workload = Workload(race.problem, race.device, race.settings, 0, RotationPlan(calls, cold=False))
        for kernel in list(race.running):
            with race.step(kernel, repair=workload):
                check_one_call(loop := Loop(kernel, workload))
                timer = make_timer(race.settings, race.device, loop.batch, calls)
                timer.drive(1)
                seconds = []
                for _ in range(_SAMPLES):
                    if race.device.is_gpu:
                        occupy_gpu(_HEAD_START)
                    seconds.append(timer.seconds(before=self._flush))
                time.sleep(race.device.is_gpu * (REST_PER_BUSY - 1) * sum(seconds))
            if kernel in race.running:
                race.finish(kernel, Outcome(samples_us=[sample / calls * 1e6 for sample in seconds]))
