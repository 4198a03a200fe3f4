"""Measure several providers on one problem, under the same conditions."""

import contextlib
import gc
import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch

from gemmbench.device import Device
from gemmbench.dtypes import cdiv
from gemmbench.measure.ceilings import Ceilings, Limits
from gemmbench.measure.failures import failure
from gemmbench.measure.feasibility import refusal
from gemmbench.measure.hardware import synchronize
from gemmbench.measure.kernel import Kernel, contenders
from gemmbench.measure.outcome import DeviceLost, Outcome
from gemmbench.measure.sampler import Sampler, Samples
from gemmbench.measure.sensors import Sensors
from gemmbench.measure.stopping import StoppingRule, uncertainty
from gemmbench.measure.trial import Trial
from gemmbench.measure.verify import WrongResult
from gemmbench.measure.workload import Workload
from gemmbench.plugins.loading import Loaded
from gemmbench.plugins.patches import unpatched
from gemmbench.plugins.scope import forget_compiled_shapes
from gemmbench.problem import Problem
from gemmbench.provider import Choice, Config, format_config
from gemmbench.settings import Settings

_SELECTION_ROUNDS = 3
_CLOSE = 1.1  # more than the block scheduler's state moves a cuBLAS kernel
_BEATEN = "beaten"  # the status of a contender that lost; it never becomes a row
_TELLING = ("ok", "wrong", "error", "oom", "crashed", "unsupported", _BEATEN)  # whose outcome is the row's
_ABOVE_ROOFLINE = 1.1
_BUSY_HOST = 0.1  # of the median sample, spent waiting for a CPU

Announce = Callable[[int | None], None]
"""Told whose code runs next (None for the harness's own), so that a crash or a hang can be blamed."""


@dataclass
class _Candidate:
    """One config of one provider, on its way to an outcome."""

    row: int
    config: Config
    kernel: Kernel | None = None
    trial: Trial | None = None
    samples: Samples = field(default_factory=Samples)
    outcome: Outcome | None = None

    def finish(self, outcome: Outcome) -> None:
        self.outcome = replace(outcome, config=format_config(self.config))
        self.kernel = self.trial = None  # frees its workspace for the others


class Benchmarker:
    """A device and its instruments, kept from one problem to the next."""

    def __init__(
        self,
        device: Device,
        settings: Settings,
        ceilings: Ceilings | None = None,
        announce: Announce = lambda _: None,
    ) -> None:
        self._device, self._settings, self._announce = device, settings, announce
        self._sensors = Sensors(device)
        self._ceilings = ceilings or Ceilings(device)
        self._sampler = Sampler(device, settings, self._sensors)
        self._rule = StoppingRule(settings.precision, settings.row_budget)
        self._candidates: list[_Candidate] = []
        gc.freeze()  # the imports' objects would make each collection take a tenth of a second

    def measure(
        self, problem: Problem, providers: Sequence[tuple[Loaded, Choice]], idle: int = 0
    ) -> list[Outcome]:
        """One outcome for each provider, in their order. `idle` other processes on the card do not count."""
        self._idle = idle
        gc.disable()  # a collection would land in someone's sample, or free memory during a capture
        try:
            for row, (loaded, choice) in enumerate(providers):
                self._enter(row, loaded, problem, choice)
            self._announce(None)
            try:
                verdict = refusal(problem, self._device, self._settings) if self._running() else None
                if verdict is None:
                    self._check_and_time(problem)
            except DeviceLost:
                raise
            except Exception as error:  # the harness's own work failed, so no one is to blame
                verdict = failure(error, self._device)
            unexplained = Outcome("error", "the inputs changed during timing, and no provider did it again")
            for candidate in self._running():
                candidate.finish(verdict or unexplained)
            return [self._outcome(row) for row in range(len(providers))]
        finally:
            self._candidates = []
            forget_compiled_shapes()
            gc.enable()
            gc.collect()
            if self._device.is_gpu and torch.cuda.memory_reserved() > self._device.memory_bytes // 4:
                torch.cuda.empty_cache()

    def _enter(self, row: int, loaded: Loaded, problem: Problem, choice: Choice) -> None:
        declined = _Candidate(row, choice.values)
        with self._step(declined):
            kernels = contenders(loaded, problem, self._device, choice)
        self._candidates += (
            [declined] if declined.outcome else [_Candidate(row, kernel.config, kernel) for kernel in kernels]
        )

    def _outcome(self, row: int) -> Outcome:
        """The contender that was measured, or else the worst failure, with a note of any other failure."""
        outcomes = [c.outcome for c in self._candidates if c.row == row and c.outcome]
        chosen, *others = sorted(outcomes, key=lambda outcome: _TELLING.index(outcome.status))
        failed = [
            f"[{other.config}] {'was wrong' if other.status == 'wrong' else 'failed'}: {other.reason}"
            for other in others
            if other.status not in ("unsupported", _BEATEN) and other.reason != chosen.reason
        ]
        note = "; ".join(filter(None, [chosen.note, *failed]))
        return replace(chosen, searched=bool(others) and chosen.status == "ok", note=note)

    def _running(self) -> list[_Candidate]:
        return [candidate for candidate in self._candidates if candidate.outcome is None]

    def _trials(self) -> list[tuple[_Candidate, Trial]]:
        return [(candidate, candidate.trial) for candidate in self._candidates if candidate.trial]

    @contextlib.contextmanager
    def _step(self, candidate: _Candidate, repair: Workload | None = None) -> Iterator[None]:
        """Run a provider's code: whatever goes wrong ends only this candidate."""
        self._announce(candidate.row)
        try:
            with unpatched():
                yield
            synchronize(self._device)
        except (Exception, SystemExit) as error:
            candidate.finish(failure(error, self._device))
            if repair:
                repair.inputs.restore()

    def _check_and_time(self, problem: Problem) -> None:
        for candidate in self._running():
            with self._step(candidate):
                assert candidate.kernel
                candidate.kernel.setup()
        if not self._running():
            return
        self._announce(None)
        limits = self._ceilings.limits(problem, cached=self._settings.cache == "hot")
        workload = Workload(problem, self._device, self._settings, limits.least)
        for candidate in self._running():
            with self._step(candidate, repair=workload):
                assert candidate.kernel
                candidate.trial = Trial(candidate.kernel, workload, self._settings.timer)
        for row in dict.fromkeys(candidate.row for candidate in self._running()):
            self._keep_fastest([candidate for candidate in self._running() if candidate.row == row])

        # If someone changed the inputs during timing, all were timed on other values: time the rest again.
        for _ in range(2):
            if not self._running():
                return
            shared = self._sensors.other_processes() > self._idle
            self._sample_in_rounds()
            self._announce(None)
            shared |= self._sensors.other_processes() > self._idle
            spoilt = workload.inputs.change()
            workload.refresh()
            for candidate, trial in self._trials():
                with self._step(candidate, repair=workload), trial.scope.active():
                    trial.recheck()
                    if not spoilt:
                        candidate.finish(self._summarise(trial, candidate.samples, limits, shared))

    def _sample(self, candidate: _Candidate, warm_up: bool = False, brief: bool = False) -> None:
        if trial := candidate.trial:
            with self._step(candidate), trial.scope.active():
                if warm_up:
                    candidate.samples = self._sampler.warm_up(trial)
                else:
                    self._sampler.sample(trial, candidate.samples, brief)

    def _keep_fastest(self, rivals: list[_Candidate]) -> None:
        """Choose among one provider's contenders, dropping up to half of them after each round.

        These samples are not kept, since a winner's are biased. A disturbance only ever adds time, so none is
        dropped on one sample, and until the last choice each counts by its best.
        """
        for round_number in itertools.count(1):
            if len(rivals) < 2:
                return
            self._sampler.begin_round()
            for candidate in rivals:
                if round_number == 1:
                    self._sample(candidate, warm_up=True)
                self._sample(candidate, brief=True)
            if round_number == 1:
                continue
            rivals = [candidate for candidate in rivals if candidate.trial]
            last = round_number >= _SELECTION_ROUNDS and len(rivals) <= 2
            timed = [((statistics.median if last else min)(c.samples.us), c) for c in rivals]
            timed.sort(key=lambda pair: pair[0])
            close = sum(us <= _CLOSE * timed[0][0] for us, _ in timed)
            kept = 1 if last else max(2, min(close, cdiv(len(timed), 2)))
            rivals = [candidate for _, candidate in timed[:kept]]
            for _, candidate in timed[kept:]:
                candidate.finish(Outcome(_BEATEN))

    def _sample_in_rounds(self) -> None:
        """Rounds in rotating order, until each row is precise or has spent its budget."""
        rule, rounds = self._rule, 0
        for candidate in self._running():
            self._sample(candidate, warm_up=True)
        while True:
            due = [c for c in self._running() if not rule.spent(c.samples.us, c.samples.seconds)]
            unsure = [candidate for candidate in due if not rule.precise(candidate.samples.us)]
            if not unsure:
                return
            due = unsure if self._sampler.independent else due
            first = rounds % len(due)
            self._sampler.begin_round()
            for candidate in due[first:] + due[:first]:
                self._sample(candidate)
            rounds += 1

    def _summarise(self, trial: Trial, samples: Samples, limits: Limits, shared: bool) -> Outcome:
        rule, latency = self._rule, statistics.median(samples.us)
        if latency <= limits.impossible * 1e6:
            raise WrongResult(
                f"timed at {latency:.3g} us, but this device cannot do the work in under "
                f"{limits.impossible * 1e6:.3g} us: the timer did not see all of it"
            )
        throttles = sorted({name for reading in samples.readings for name in reading.throttles})
        launches, overlap = trial.launches()
        flags = {
            "above_roofline": self._settings.cache != "hot"
            and limits.least * 1e6 > _ABOVE_ROOFLINE * latency,
            "busy": (_median(samples.waits) or 0) > _BUSY_HOST,
            "fallback": not trial.captured and self._settings.timer == "graph" and self._device.is_gpu,
            "inexact": trial.accuracy.inexact,
            "noisy": rule.noisy(samples.us),
            "overlap": overlap,
            "shared": shared,
            "throttled": bool(throttles),
        }
        return Outcome(
            samples_us=samples.us,
            rel_error=trial.accuracy.rel_error,
            timer=trial.timer.name,
            stop="precise" if uncertainty(samples.us) <= rule.precision else "budget",
            flags=[name for name, raised in flags.items() if raised],
            note="; ".join(trial.notes),
            launches=launches,
            repacked=" ".join(trial.inputs.repacked),
            copies=trial.copies,
            launch_us=trial.launch_seconds and trial.launch_seconds * 1e6,
            floor_us=limits.least * 1e6 or None,
            sm_clock_mhz=_median(reading.sm_clock_mhz for reading in samples.readings),
            power_w=_median(reading.power_w for reading in samples.readings),
            throttle=" ".join(throttles),
            joules=_median(samples.joules),
        )


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None
