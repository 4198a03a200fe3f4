"""Time the kernels of a race under the same conditions."""

import gc
import itertools
import statistics
from collections.abc import Iterable

from gemmbench.core.device import Device
from gemmbench.core.dtypes import cdiv
from gemmbench.core.settings import Settings
from gemmbench.measure.ceilings import Ceilings, Limits
from gemmbench.measure.outcome import Outcome
from gemmbench.measure.race import BEATEN, Race
from gemmbench.measure.sampler import Sampler
from gemmbench.measure.sensors import Sensors, throttled
from gemmbench.measure.stopping import ENOUGH_TO_JUDGE, StoppingRule, uncertainty
from gemmbench.measure.timers import KernelTimer
from gemmbench.measure.trial import Trial
from gemmbench.measure.workload import Workload
from gemmbench.plugins.kernel import Kernel
from gemmbench.verify.compare import Accuracy, WrongResult

_SELECTION_ROUNDS = 3
_CLOSE = 1.1  # more than the block scheduler's state moves a cuBLAS kernel
_ABOVE_ROOFLINE = 1.1
_BUSY_HOST = 0.1  # of the median sample, spent waiting for a CPU


class Benchmarker:
    """A device and its instruments, kept from one problem to the next."""

    def __init__(self, device: Device, settings: Settings, ceilings: Ceilings | None = None) -> None:
        self._device, self._settings = device, settings
        self._sensors = Sensors(device)
        self._ceilings = ceilings or Ceilings(device)
        self._sampler = Sampler(device, settings, self._sensors)
        self._rule = StoppingRule(settings.precision, settings.row_budget)
        gc.freeze()  # the imports' objects would make each collection take a tenth of a second

    def measure(self, race: Race, idle_processes: int = 0) -> None:
        """Check, time and check again. So many other processes on the card do not make it `shared`."""
        limits = self._ceilings.limits(race.problem, cached=self._settings.cache == "hot")
        self._sampler.begin_problem(limits)
        workload = Workload(race.problem, self._device, self._settings, limits.least)
        for kernel in list(race.running):
            with race.step(kernel, repair=workload):
                race.trials[kernel] = Trial.begin(kernel, workload, self._settings)
        if any(trial.timer.name == "kernel" for trial in race.trials.values()):  # one timer for all rivals
            for trial in race.trials.values():
                trial.timer = trial.timer if trial.timer.name == "kernel" else KernelTimer(trial.timer)
        first_over_winner: dict[Kernel, float] = {}
        for row in dict.fromkeys(race.running.values()):
            rivals = [kernel for kernel, its in race.running.items() if its == row]
            first_over_winner |= self._keep_fastest(race, rivals)

        # If someone changed the inputs during timing, all were timed on other values: time the rest again.
        for _ in range(2):
            if not race.running:
                return
            others = self._sensors.other_processes()
            self._sample_in_rounds(race)
            race.announce(None)
            shared = max(others, self._sensors.other_processes()) > idle_processes
            spoilt = workload.inputs.change()
            workload.refresh()
            for kernel, trial in list(race.trials.items()):
                with race.step(kernel, repair=workload):
                    accuracy = trial.recheck()
                    outcome = None if spoilt else self._summarise(trial, accuracy, limits, shared)
                if kernel in race.running and outcome:
                    if ratio := first_over_winner.get(kernel):
                        outcome.rank = kernel.rank
                        outcome.first_us = ratio * statistics.median(outcome.samples_us)
                    race.finish(kernel, outcome)

    def _sample(self, race: Race, kernel: Kernel, warm_up: bool = False, brief: bool = False) -> None:
        if trial := race.trials.get(kernel):
            with race.step(kernel):
                if warm_up:
                    self._sampler.warm_up(trial)
                else:
                    self._sampler.sample(trial, brief)

    def _keep_fastest(self, race: Race, rivals: list[Kernel]) -> dict[Kernel, float]:
        """Choose among one provider's contenders, dropping up to half of them after each round.

        These samples are not kept, since a winner's are biased. A disturbance only ever adds time, so none is
        dropped on one sample, and until the last choice each counts by its best.

        Returns, for the winner, the first contender's time over its own, in the rounds that both were in.
        """
        firsts: list[float] = []
        for round_number in itertools.count(1):
            if len(rivals) < 2:
                break
            self._sampler.begin_round()
            for kernel in rivals:
                self._sample(race, kernel, brief=True)
            if round_number == 1:
                firsts = next(
                    (race.trials[k].samples.us for k in rivals if k.rank == 1 and k in race.trials), []
                )
                continue
            rivals = [kernel for kernel in rivals if kernel in race.running]
            last = round_number >= _SELECTION_ROUNDS and len(rivals) <= 2
            us = {k: (statistics.median if last else min)(race.trials[k].samples.us) for k in rivals}
            rivals.sort(key=us.__getitem__)
            close = sum(time <= _CLOSE * us[rivals[0]] for time in us.values())
            kept = 1 if last else max(2, min(close, cdiv(len(rivals), 2)))
            for kernel in rivals[kept:]:
                race.finish(kernel, Outcome(BEATEN))
            rivals = rivals[:kept]
        return {k: min(firsts) / min(race.trials[k].samples.us[: len(firsts)]) for k in rivals if firsts}

    def _sample_in_rounds(self, race: Race) -> None:
        """Rounds in rotating order, until each row is precise or has spent its budget."""
        for kernel in list(race.running):
            self._sample(race, kernel, warm_up=True)
        for round_number in itertools.count():
            samples = {kernel: trial.samples for kernel, trial in race.trials.items()}
            due = [kernel for kernel, trial in race.trials.items() if not self._spent(trial)]
            unsure = [kernel for kernel in due if not self._rule.precise(samples[kernel].us)]
            if not unsure:
                return
            due = unsure if self._sampler.independent else due
            first = round_number % len(due)
            self._sampler.begin_round()
            for kernel in due[first:] + due[:first]:
                self._sample(race, kernel)

    def _spent(self, trial: Trial) -> bool:
        """The profiler takes so long over a sample that the default budget would leave too few to judge."""
        samples = trial.samples
        if trial.timer.name == "kernel" and not self._settings.budget and len(samples.us) < ENOUGH_TO_JUDGE:
            return False
        return self._rule.spent(samples.us, samples.seconds)

    def _summarise(self, trial: Trial, accuracy: Accuracy, limits: Limits, shared: bool) -> Outcome:
        rule, samples, loop = self._rule, trial.samples, trial.loop
        latency, launch_seconds = statistics.median(samples.us), trial.first_calls.launch_seconds
        if latency <= limits.impossible * 1e6:
            raise WrongResult(
                f"timed at {latency:.3g} us, but this device cannot do the work in under "
                f"{limits.impossible * 1e6:.3g} us: the timer did not see all of it"
            )
        throttles = sorted({name for reading in samples.readings for name in reading.throttles})
        clock = _median(reading.sm_clock_mhz for reading in samples.readings)
        launches, overlap = trial.launches()
        flags = {
            "above_roofline": self._settings.cache != "hot"
            and limits.least * 1e6 > _ABOVE_ROOFLINE * latency,
            "busy": (_median(samples.waits) or 0) > _BUSY_HOST,
            "fallback": (self._settings.timer, trial.timer.name) == ("graph", "eager")
            and bool(trial.timer.uncapturable),
            "inexact": accuracy.inexact,
            "noisy": rule.noisy(samples.us),
            "overlap": overlap and not trial.timer.spaced,
            "shared": shared,
            "throttled": throttled(throttles, clock, self._sensors.top_clock_mhz()),
        }
        return Outcome(
            samples_us=samples.us,
            rel_error=accuracy.rel_error,
            timer=trial.timer.name,
            stop="precise" if uncertainty(samples.us) <= rule.precision else "budget",
            flags=[name for name, raised in flags.items() if raised],
            note="; ".join(
                filter(None, [trial.note, loop.provider.remark([launch.name for launch in launches])])
            ),
            launches=launches,
            repacked=" ".join(loop.inputs.repacked),
            copies=min(loop.calls, loop.workload.plan.copies),
            launch_us=launch_seconds and launch_seconds * 1e6,
            floor_us=limits.least * 1e6 or None,
            sm_clock_mhz=clock,
            power_w=_median(reading.power_w for reading in samples.readings),
            throttle=" ".join(throttles),
            joules=_median(samples.joules),
        )


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None
