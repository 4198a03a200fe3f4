"""Put the kernels of a race through the checks without timing them, and diagnose those that fail."""

from gemmbench.core.dtypes import cdiv
from gemmbench.measure.diagnosis import diagnose
from gemmbench.measure.failures import failure
from gemmbench.measure.outcome import Outcome
from gemmbench.measure.race import Race
from gemmbench.measure.rotation import GUARD, Outputs
from gemmbench.measure.trial import Trial
from gemmbench.measure.workload import Workload
from gemmbench.verify.regions import TILES


def check(race: Race) -> None:
    workload = _roomy_workload(race)
    for kernel, row in list(race.running.items()):
        with race.step(kernel, repair=workload):
            trial = Trial.begin(kernel, workload, race.settings)
            workload.refresh()
            inexact, rel_error = trial.recheck()
        if kernel in race.running:
            race.finish(kernel, Outcome(rel_error=rel_error, flags=["inexact"] * inexact, note=trial.note))
        elif (outcome := race.last_outcome(row)).status == "wrong":
            try:
                outcome.diagnosis = diagnose(kernel, workload)
            except Exception as error:  # the verdict stands without one
                failure(error, race.device)
            workload.inputs.restore()


def _roomy_workload(race: Race) -> Workload:
    """With room behind the output for a whole tile, so that a store without a mask harms nothing else."""
    workload = Workload(race.problem, race.device, race.settings, 0)
    out = workload.outputs.copies[0]
    room = max(TILES) * (out.shape[-1] + 1) * out.element_size()
    copies = 1 + cdiv(room, workload.outputs.arena.size + GUARD)
    del out, workload.outputs
    workload.outputs = Outputs(race.problem, race.device, copies)
    return workload
