"""Measure several providers on one problem, under the same conditions."""

import contextlib
import gc
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from gemmbench.device import Device
from gemmbench.measure.ceilings import Ceilings, Limits
from gemmbench.measure.failures import failure
from gemmbench.measure.feasibility import refusal
from gemmbench.measure.hardware import synchronize
from gemmbench.measure.outcome import DeviceLost, Outcome
from gemmbench.measure.pacing import Log, Pacer
from gemmbench.measure.precision import read_flags, write_flags
from gemmbench.measure.sensors import Sensors
from gemmbench.measure.stopping import StoppingRule, uncertainty
from gemmbench.measure.trial import Trial
from gemmbench.measure.verify import WrongResult
from gemmbench.measure.workload import Workload
from gemmbench.problem import Problem
from gemmbench.provider import BASE_FEATURES, Choice, Config, Provider, Unsupported, format_config
from gemmbench.settings import Settings

_QUALIFYING_ROUNDS = 3
_BEATEN = "beaten"  # the status of a contender that lost; it never becomes a row

Entrant = tuple[type[Provider], Choice]

Announce = Callable[[int | None], None]
"""Told whose code runs next (None for the harness's own), so that a crash or a hang can be blamed."""


def choose_configs(provider: Provider, problem: Problem, device: Device, choice: Choice) -> Sequence[Config]:
    """The configs that contend for a row, most often just one; raises Unsupported if `provider` declines."""
    if unknown := problem.features - BASE_FEATURES - set(provider.features):
        raise Unsupported(f"its `features` do not include {' or '.join(sorted(unknown))}")
    if reason := provider.unsupported(problem, device):
        raise Unsupported(reason)
    if choice.complete:
        return [choice.values]
    if choice.values:
        return [provider.pin(problem, device, choice.values)]
    return provider.configs(problem, device)[: max(1, provider.contenders)] or [{}]


def choose_config(provider: Provider, problem: Problem, device: Device, pins: Config) -> Config:
    return choose_configs(provider, problem, device, Choice(pins))[0]


class Track:
    """A device and its instruments, kept from one problem to the next."""

    def __init__(self, device: Device, settings: Settings, ceilings: Ceilings | None = None) -> None:
        self.device, self.settings = device, settings
        self.sensors = Sensors(device)
        self.ceilings = ceilings or Ceilings(device)
        self.pacer = Pacer(device, settings, self.sensors)
        self.rule = StoppingRule(settings.precision, settings.row_budget)
        gc.freeze()  # the imports' objects would make each collection take a tenth of a second

    def race(
        self, problem: Problem, entrants: Sequence[Entrant], announce: Announce = lambda _: None
    ) -> list[Outcome]:
        """One outcome for each entrant, in their order."""
        gc.disable()  # a collection would land in someone's sample, or free memory during a capture
        try:
            return _Race(self, problem, announce).run(entrants)
        finally:
            gc.enable()
            gc.collect()
            if self.device.is_gpu and torch.cuda.memory_reserved() > self.device.memory_bytes // 4:
                torch.cuda.empty_cache()


@dataclass
class _Lane:
    index: int
    flags: dict[str, Any]
    config: Config = field(default_factory=dict)
    log: Log = field(default_factory=Log)
    provider: Provider | None = None
    trial: Trial | None = None
    outcome: Outcome | None = None

    def finish(self, outcome: Outcome) -> None:
        self.outcome = replace(outcome, config=format_config(self.config))
        self.provider = self.trial = None  # frees its workspace for the others


class _Race:
    def __init__(self, track: Track, problem: Problem, announce: Announce) -> None:
        self.track, self.problem, self.announce = track, problem, announce
        self.device, self.settings = track.device, track.settings
        self.flags = read_flags()
        self.lanes: list[_Lane] = []

    def run(self, entrants: Sequence[Entrant]) -> list[Outcome]:
        for index, (provider_class, choice) in enumerate(entrants):
            self.lanes.append(lane := _Lane(index, self.flags, config=choice.values))
            with self._step(lane):
                lane.provider = provider_class()
                lane.config, *others = choose_configs(lane.provider, self.problem, self.device, choice)
                self.lanes += [_Lane(index, self.flags, other, provider=provider_class()) for other in others]
        self.announce(None)
        try:
            verdict = refusal(self.problem, self.device, self.settings) if self._running() else None
            if verdict is None:
                self._measure()
        except DeviceLost:
            raise
        except Exception as error:  # the harness's own work failed, so no one is to blame
            verdict = failure(error, self.device)
        for lane in self._running():
            lane.finish(
                verdict or Outcome("error", "the inputs changed during timing, and no provider did it again")
            )
        return [self._outcome(index) for index in range(len(entrants))]

    def _outcome(self, index: int) -> Outcome:
        """The contender that was measured, with a note of any that was wrong; failing that, the first."""
        outcomes = [lane.outcome for lane in self.lanes if lane.index == index and lane.outcome]
        chosen = next((outcome for outcome in outcomes if outcome.status == "ok"), None)
        if chosen is None:
            return next(outcome for outcome in outcomes if outcome.status != _BEATEN)
        wrong = [
            f"[{other.config}] was wrong: {other.reason}" for other in outcomes if other.status == "wrong"
        ]
        return replace(
            chosen, searched=len(outcomes) > 1, note="; ".join(filter(None, [chosen.note, *wrong]))
        )

    def _running(self) -> list[_Lane]:
        return [lane for lane in self.lanes if lane.outcome is None]

    def _trials(self) -> list[tuple[_Lane, Trial]]:
        return [(lane, lane.trial) for lane in self.lanes if lane.trial]

    @contextlib.contextmanager
    def _step(self, lane: _Lane, repair: Workload | None = None) -> Iterator[None]:
        """Run a provider's code under its own precision flags; whatever goes wrong ends only its lane."""
        self.announce(lane.index)
        write_flags(lane.flags)
        try:
            yield
            synchronize(self.device)
        except (Exception, SystemExit) as error:
            lane.finish(failure(error, self.device))
            if repair:
                repair.inputs.restore()
        finally:
            lane.flags = read_flags()
            write_flags(self.flags)

    def _measure(self) -> None:
        for lane in self._running():
            with self._step(lane):
                assert lane.provider
                lane.provider.setup(self.problem, self.device, lane.config)
        if not self._running():
            return
        self.announce(None)
        limits = self.track.ceilings.limits(self.problem, cached=self.settings.cache == "hot")
        workload = Workload(self.problem, self.device, self.settings, limits.least)
        for lane in self._running():
            with self._step(lane, repair=workload):
                assert lane.provider
                lane.trial = Trial(lane.provider, workload, self.settings.timer)
        self._qualify()

        # If someone changed the inputs during timing, all were timed on other values: time the rest again.
        for _ in range(2):
            if not self._running():
                return
            shared = self.track.sensors.other_processes() > 0
            self._take_turns()
            self.announce(None)
            shared |= self.track.sensors.other_processes() > 0
            spoilt = workload.inputs.change()
            workload.refresh()
            for lane, trial in self._trials():
                with self._step(lane, repair=workload):
                    trial.recheck()
                    if not spoilt:
                        lane.finish(self._summarise(trial, lane.log, limits, shared))

    def _qualify(self) -> None:
        """Keep the fastest of each entrant's contenders. These samples are dropped: a winner's are biased."""
        for index in {lane.index for lane in self.lanes}:
            rivals = [lane for lane, _ in self._trials() if lane.index == index]
            if len(rivals) < 2:
                continue
            for heat in range(_QUALIFYING_ROUNDS):
                self.track.pacer.begin_round()
                for lane in rivals:
                    with self._step(lane):
                        if lane.trial:
                            lane.log = lane.log if heat else self.track.pacer.warm_up(lane.trial)
                            self.track.pacer.turn(lane.trial, lane.log, brief=True)
            finishers = [lane for lane in rivals if lane.trial]
            for lane in sorted(finishers, key=lambda lane: statistics.median(lane.log.samples_us))[1:]:
                lane.finish(Outcome(_BEATEN))

    def _take_turns(self) -> None:
        """Rounds in rotating order, until each row is precise or has spent its budget."""
        pacer, rule = self.track.pacer, self.track.rule
        for lane, trial in self._trials():
            with self._step(lane):
                lane.log = pacer.warm_up(trial)
        rounds = 0
        while True:
            due = [
                pair for pair in self._trials() if not rule.spent(pair[0].log.samples_us, pair[0].log.seconds)
            ]
            unsure = [pair for pair in due if not rule.precise(pair[0].log.samples_us)]
            if not unsure:
                return
            due = unsure if pacer.turns_are_independent else due
            first = rounds % len(due)
            pacer.begin_round()
            for lane, trial in due[first:] + due[:first]:
                with self._step(lane):
                    pacer.turn(trial, lane.log)
            rounds += 1

    def _summarise(self, trial: Trial, log: Log, limits: Limits, shared: bool) -> Outcome:
        rule, samples = self.track.rule, log.samples_us
        latency = statistics.median(samples)
        if latency <= limits.impossible * 1e6:
            raise WrongResult(
                f"timed at {latency:.3g} us, but this device cannot do the work in under "
                f"{limits.impossible * 1e6:.3g} us: the timer did not see all of it"
            )
        throttles = sorted({name for reading in log.readings for name in reading.throttles})
        flags = {
            "fallback": bool(trial.note) and self.settings.timer == "graph",
            "noisy": rule.noisy(samples),
            "shared": shared,
            "throttled": bool(throttles),
        }
        return Outcome(
            samples_us=samples,
            rel_error=trial.rel_error,
            timer=trial.timer.name,
            stop="precise" if uncertainty(samples) <= rule.precision else "budget",
            flags=[name for name, raised in flags.items() if raised],
            note=trial.note,
            repacked=" ".join(trial.inputs.repacked),
            copies=trial.copies,
            launch_us=trial.launch_seconds and trial.launch_seconds * 1e6,
            floor_us=limits.least * 1e6 or None,
            sm_clock_mhz=_median(reading.sm_clock_mhz for reading in log.readings),
            power_w=_median(reading.power_w for reading in log.readings),
            throttle=" ".join(throttles),
            joules=_median(log.joules),
        )


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None
