"""All that the providers of one problem share: values, reference and rotation."""

import torch

from gemmbench.core.device import Device
from gemmbench.core.problem import Problem
from gemmbench.core.settings import Settings
from gemmbench.measure.feasibility import spare_copies
from gemmbench.measure.rotation import MAX_COPIES, Inputs, Outputs, RotationPlan, rough_seconds
from gemmbench.verify.reference import Reference, compute_references
from gemmbench.verify.values import make_values

# A sample this long makes the few microseconds around a graph launch a small fraction of a percent.
_SAMPLE_SECONDS = 1e-3


class Workload:
    def __init__(
        self,
        problem: Problem,
        device: Device,
        settings: Settings,
        least_seconds: float,
        plan: RotationPlan | None = None,
    ) -> None:
        self.problem, self.device = problem, device
        plan = plan or RotationPlan.of(problem, device, settings)
        if device.is_gpu:
            plan = plan.widened(problem, spare_copies(problem, device, plan))
        self.plan = plan
        self.calls = plan.copies
        """The calls in one sample, the same for every provider."""
        if plan.cold or settings.cache == "hot":
            call = max(2e-6, least_seconds or rough_seconds(problem))
            self.calls *= max(1, round(min(_SAMPLE_SECONDS / call, MAX_COPIES) / plan.copies))
        self.laps = self.calls // plan.copies if plan.cold else 1
        """How often a sample goes round the rotation."""
        self._seed = settings.seed
        self.generator = torch.Generator().manual_seed(settings.seed)
        """For the checks that change a few values."""
        self.routings = plan.routings(problem)
        self._draw()
        self.inputs = Inputs(self.values.a, self.values.b, plan, laps=self.laps)
        # An accumulating call can be checked only if no other call of its sample has the same output.
        copies, laps = (self.calls, 1) if problem.accumulate else (plan.copies, self.laps)
        self.outputs = Outputs(problem, device, copies, laps)

    def _draw(self) -> None:
        self.values = make_values(self.problem, self.device, self._seed, self.routings)
        self.references = compute_references(self.problem, self.values, self.routings)

    @property
    def reference(self) -> Reference:
        """For the first copy."""
        return self.references[0]

    def routing_of(self, call: int) -> int:
        return call % self.plan.copies % self.routings

    def refresh(self) -> None:
        """Draw values that no provider has seen."""
        del self.references
        self._seed += 1
        self._draw()
        self.inputs.load(self.values.a, self.values.b)
