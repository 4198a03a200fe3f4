"""The kernels that are entered for one problem, and what becomes of each. A failure ends only one."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch

from gemmbench.core.device import Device
from gemmbench.core.provider import Config, format_config
from gemmbench.core.settings import Settings
from gemmbench.measure.failures import failure
from gemmbench.measure.feasibility import refusal
from gemmbench.measure.hardware import synchronize
from gemmbench.measure.outcome import DeviceLost, Outcome
from gemmbench.measure.trial import Trial
from gemmbench.measure.workload import Workload
from gemmbench.plugins.autotuners import interpreting
from gemmbench.plugins.kernel import Kernel, contenders
from gemmbench.plugins.patches import unpatched
from gemmbench.plugins.scope import forget_compiled_shapes, lift_recompile_limit
from gemmbench.plugins.specs import Entry

BEATEN = "beaten"
"""The status of a contender that lost to another of its provider's. It never becomes a row."""
_TELLING = ("ok", "wrong", "error", "oom", "crashed", "unsupported", BEATEN)  # whose outcome is the row's
_INTERPRETER = "If this is a Triton kernel, try fp16: under TRITON_INTERPRET, tl.dot is itself wrong in bf16"

Announce = Callable[[int | None], None]
"""Told whose code runs next (None for the harness's own), so that a crash or a hang can be blamed."""


class Race:
    def __init__(
        self,
        entries: Sequence[Entry],
        device: Device,
        settings: Settings,
        announce: Announce = lambda _: None,
    ) -> None:
        self.problem, self.device, self.settings = entries[0].problem, device, settings
        self.announce, self._entries = announce, entries
        self.running: dict[Kernel, int] = {}
        """Each kernel that has no outcome yet, and the index of its entry."""
        self.trials: dict[Kernel, Trial] = {}
        """Of the running kernels that have passed their first checks."""
        self._outcomes: list[list[Outcome]] = [[] for _ in entries]

    def run(self, judge: Callable[["Race"], None]) -> list[Outcome]:
        """Set the kernels up, and let `judge` finish them. Returns an outcome for each entry."""
        gc.disable()  # a collection would land in someone's sample, or free memory during a capture
        try:
            verdict = self._enter_and_judge(judge)
            for kernel in list(self.running):
                self.finish(kernel, verdict)
            return list(map(_of_the_row, self._outcomes))
        finally:
            self.running, self.trials = {}, {}
            forget_compiled_shapes()
            gc.enable()
            gc.collect()
            if self.device.is_gpu and torch.cuda.memory_reserved() > self.device.memory_bytes // 4:
                torch.cuda.empty_cache()

    def _enter_and_judge(self, judge: Callable[["Race"], None]) -> Outcome:
        """Returns the outcome of any kernel that is left running."""
        for row, entry in enumerate(self._entries):
            with self._guarded(row, partial(self._record, row, entry.fixed)):
                self.running |= dict.fromkeys(contenders(entry, self.device), row)
        self.announce(None)
        try:
            if self.running and (refused := refusal(self.problem, self.device, self.settings)):
                return refused
            for kernel in list(self.running):
                with self.step(kernel):
                    kernel.provider.setup(self.problem, self.device, kernel.config)
                    lift_recompile_limit()
            self.announce(None)
            if self.running:
                judge(self)
        except DeviceLost:
            raise
        except Exception as error:  # the harness's own work failed, so no one is to blame
            return failure(error, self.device)
        return Outcome("error", "the inputs changed during timing, and no provider did it again")

    @contextlib.contextmanager
    def step(self, kernel: Kernel, repair: Workload | None = None) -> Iterator[None]:
        """Run a kernel's code, in its scope. After a failure, the inputs of `repair` are restored."""

        def fail(outcome: Outcome) -> None:
            self.finish(kernel, outcome)
            if repair:
                repair.inputs.restore()

        with self._guarded(self.running[kernel], fail, kernel.scope.active):
            yield

    @contextlib.contextmanager
    def _guarded(
        self,
        row: int,
        fail: Callable[[Outcome], None],
        scope: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> Iterator[None]:
        self.announce(row)
        entered = False
        try:
            with unpatched(), scope():
                entered = True
                yield
            synchronize(self.device)
        except (Exception, SystemExit) as error:
            if not entered:  # the harness failed, and a `with` block cannot be skipped
                raise
            fail(failure(error, self.device))

    def last_outcome(self, row: int) -> Outcome:
        return self._outcomes[row][-1]

    def finish(self, kernel: Kernel, outcome: Outcome) -> None:
        if outcome.status == "wrong" and self.problem.recipe.a == "bf16" and interpreting():
            outcome = replace(outcome, reason=f"{outcome.reason}. {_INTERPRETER}")
        if kernel.autotuning and kernel.autotuning.searched:
            outcome = replace(outcome, searched=True)
        self._record(self.running.pop(kernel), kernel.config_used, outcome)
        self.trials.pop(kernel, None)  # frees its memory for the others

    def _record(self, row: int, config: Config, outcome: Outcome) -> None:
        self._outcomes[row].append(replace(outcome, config=format_config(config)))


def _of_the_row(outcomes: list[Outcome]) -> Outcome:
    """The contender that was measured, or else the worst failure, with a note of any other failure."""
    chosen, *others = sorted(outcomes, key=lambda outcome: _TELLING.index(outcome.status))
    failed = [
        f"[{other.config}] {'was wrong' if other.status == 'wrong' else 'failed'}: {other.reason}"
        for other in others
        if other.status not in ("unsupported", BEATEN) and other.reason != chosen.reason
    ]
    note = "; ".join(filter(None, [chosen.note, *failed]))
    return replace(chosen, searched=chosen.searched or (bool(others) and chosen.status == "ok"), note=note)
