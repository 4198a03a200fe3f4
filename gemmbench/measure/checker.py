"""A benchmarker's checks without its timing, and a diagnosis of what fails them."""

from dataclasses import replace

from gemmbench.dtypes import cdiv
from gemmbench.measure.benchmarker import Benchmarker
from gemmbench.measure.diagnosis import diagnose
from gemmbench.measure.failures import failure
from gemmbench.measure.outcome import Outcome
from gemmbench.measure.regions import TILES
from gemmbench.measure.rotation import GUARD, Outputs
from gemmbench.measure.trial import Trial
from gemmbench.measure.workload import Workload
from gemmbench.problem import Problem


class Checker(Benchmarker):
    def _check_and_time(self, problem: Problem) -> None:
        if not self._running():
            return
        workload = self._workload(problem)
        for candidate in self._running():
            kernel = candidate.kernel
            assert kernel
            with self._step(candidate, repair=workload):
                trial = Trial(kernel.setup(), workload, self._settings.timer)
                workload.refresh()
                with trial.scope.active():
                    trial.recheck()
                inexact, rel_error = trial.accuracy
                candidate.finish(
                    Outcome(rel_error=rel_error, flags=["inexact"] * inexact, note="; ".join(trial.notes))
                )
            if candidate.outcome and candidate.outcome.status == "wrong":
                try:
                    candidate.outcome = replace(candidate.outcome, diagnosis=diagnose(kernel, workload))
                except Exception as error:  # the verdict stands without one
                    failure(error, self._device)
                workload.inputs.restore()

    def _workload(self, problem: Problem) -> Workload:
        """With room behind the output for a whole tile, so that a store without a mask harms nothing else."""
        workload = Workload(problem, self._device, self._settings, 0)
        out = workload.outputs.copies[0]
        room = max(TILES) * (out.shape[-1] + 1) * out.element_size()
        copies = 1 + cdiv(room, workload.outputs.arena.size + GUARD)
        del out, workload.outputs
        workload.outputs = Outputs(problem, self._device, copies)
        return workload
