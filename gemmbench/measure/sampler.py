"""How one sample is taken, in each regime."""

import math
import time
from functools import cached_property

from gemmbench.core.device import Device
from gemmbench.core.settings import Settings
from gemmbench.measure.ceilings import Limits
from gemmbench.measure.hardware import HEAD_START, CacheFlusher, occupy_gpu
from gemmbench.measure.sensors import Sensors, mean_watts, seconds_waited_for_cpu
from gemmbench.measure.trial import Samples, Trial

REST_PER_BUSY = 4  # a card that works a fifth of the time stays under its power cap
_LONGEST_REST = 0.5
_LEAD_IN_UNDER = 2.5e-3
_FIRST_HEATING, _HEATING = 1.0, 0.25
_SUSTAINED_SAMPLE = 1.0  # at the power cap the clock swings by several percent, once a second


class Sampler:
    def __init__(self, device: Device, settings: Settings, sensors: Sensors) -> None:
        self._device, self._settings, self._sensors = device, settings, sensors
        self._flush = None if settings.cache == "hot" else self._flusher
        self._rested_at, self._rest_per_busy = 0.0, float(REST_PER_BUSY)

    @cached_property
    def _flusher(self) -> CacheFlusher:
        return CacheFlusher(self._device)

    def begin_problem(self, limits: Limits) -> None:
        """Arithmetic takes a card to its power cap, so a memory-bound problem needs less rest."""
        share = limits.arithmetic / limits.least if limits.arithmetic else 1
        self._rest_per_busy = 1 + (REST_PER_BUSY - 1) * share

    def warm_up(self, trial: Trial) -> None:
        """Start the trial's samples afresh."""
        if self._device.is_gpu:
            trial.timer.seconds()  # a graph's first replay uploads it, and a profiler's first use starts it
        start = time.perf_counter()
        seconds = trial.timer.seconds(before=None if trial.cold else self._flush)
        wall = seconds if trial.timer.name == "kernel" else time.perf_counter() - start
        self._owe_rest(2 * wall)
        trial.samples = Samples(batch_seconds=wall)

    def begin_round(self) -> None:
        """Draw the conditions that the round's samples share."""
        if self._device.is_gpu:
            self._flusher.randomise_scheduler()

    @property
    def independent(self) -> bool:
        """Whether a sample owes nothing to those around it, so that a finished row can sit out."""
        return self._device.is_gpu and self._settings.regime == "burst"

    def sample(self, trial: Trial, brief: bool = False) -> None:
        """A brief one is a burst in any regime. It needs no warm-up: a trial's first burst has a lead-in."""
        start, samples = time.perf_counter(), trial.samples
        waited = seconds_waited_for_cpu() if trial.timer.name == "eager" else None
        sustained = self._settings.regime == "sustained" and not brief
        seconds = self._sustained(trial, samples) if sustained else self._burst(trial, samples)
        samples.us.append(seconds / trial.loop.calls * 1e6)
        samples.batch_seconds = samples.batch_seconds or seconds
        if waited is not None:
            samples.waits.append((seconds_waited_for_cpu() - waited) / (time.perf_counter() - start))
        samples.seconds += time.perf_counter() - start

    def _owe_rest(self, busy: float) -> None:
        self._rested_at = time.perf_counter() + min(_LONGEST_REST, self._rest_per_busy * busy)

    def _burst(self, trial: Trial, samples: Samples) -> float:
        if not self._device.is_gpu:
            return trial.timer.seconds(before=self._flush)
        time.sleep(max(0.0, self._rested_at - time.perf_counter()))
        lead_in = samples.batch_seconds < _LEAD_IN_UNDER
        # Enough for the GPU to do that the host, just awake, queues the sample before the clock starts.
        occupy_gpu(max(2e-4, HEAD_START - samples.batch_seconds * lead_in))
        if lead_in:  # a short sample would otherwise pay for waking the card
            trial.timer.launch()
        # The flush also removes whatever the previous provider left in the cache.
        seconds = trial.timer.seconds(before=self._flush)
        self._owe_rest(max(1e-3, seconds * (1 + lead_in)))
        samples.readings.append(self._sensors.read())
        return seconds

    def _sustained(self, trial: Trial, samples: Samples) -> float:
        profiled = trial.timer.name == "kernel"
        flush = None if trial.cold else self._flush
        if self._flush:
            self._flush()
        start, driven, chunk = time.perf_counter(), 0, math.ceil(0.02 / samples.batch_seconds)
        with self._sensors.watch() as readings:
            while (heated := time.perf_counter() - start) < (
                _HEATING if samples.us else _FIRST_HEATING
            ) or not driven:
                trial.timer.drive(chunk)
                driven += chunk
            repeats = math.ceil(_SUSTAINED_SAMPLE / (samples.batch_seconds if flush else heated / driven))
            if profiled:  # the profiler is slow to digest long traces
                repeats = 1 if flush else math.ceil(repeats / 20)
            seconds = trial.timer.seconds(repeats, before=flush) / repeats
        # The end of the heating counts too, so that the energy counter is seen to step several times.
        steady = [reading for reading in readings if reading.time > start + heated - _HEATING / 2]
        samples.readings += steady
        watts = mean_watts(steady)
        if watts and not (flush or profiled):  # otherwise the card's energy went into more than the GEMMs
            samples.joules.append(watts * seconds / trial.loop.calls)
        return seconds
