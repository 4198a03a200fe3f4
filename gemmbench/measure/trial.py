"""The measurement of one kernel: what its checks found, its timer, and its samples so far."""

from dataclasses import dataclass, field

from gemmbench.core.settings import Settings
from gemmbench.measure.checks import FirstCalls, check_after_timing, check_before_timing
from gemmbench.measure.failures import log
from gemmbench.measure.launches import inspect_calls
from gemmbench.measure.loop import Loop
from gemmbench.measure.outcome import Launch
from gemmbench.measure.sensors import Reading
from gemmbench.measure.timers import CaptureError, Timer, framework_timer, make_timer
from gemmbench.measure.workload import Workload
from gemmbench.plugins.kernel import Kernel
from gemmbench.verify.compare import Accuracy

_LONGEST_SAMPLE = {True: 1.0, False: 0.05}  # seconds, on a GPU and on a CPU


@dataclass
class Samples:
    us: list[float] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    joules: list[float] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)
    """Where the host's speed is in the time: the share of each sample that was spent waiting for a CPU."""
    seconds: float = 0.0
    batch_seconds: float = 0.0
    """The wall time of one batch, with its flush if each needs one. Without a warm-up, the first sample's."""


@dataclass
class Trial:
    """Its functions need the kernel's scope to be active."""

    loop: Loop
    first_calls: FirstCalls
    timer: Timer
    samples: Samples = field(default_factory=Samples)

    @classmethod
    def begin(cls, kernel: Kernel, workload: Workload, settings: Settings) -> "Trial":
        """Raises WrongResult for a kernel that must not be timed."""
        loop = Loop(kernel, workload)
        first_calls = check_before_timing(loop)
        # Only a very slow provider gets shorter samples; its cache is then flushed before each.
        affordable = int(_LONGEST_SAMPLE[workload.device.is_gpu] / first_calls.call_seconds)
        loop.calls = min(loop.calls, max(2, affordable))
        if workload.device.is_gpu and kernel.bridge:
            made = framework_timer(settings, workload.device, loop.batch, kernel.bridge.uncapturable)
        else:
            made = make_timer(settings, workload.device, loop.batch, loop.calls)
        if made.uncapturable:
            loop.results.clear()
        return cls(loop, first_calls, made)

    @property
    def cold(self) -> bool:
        """Whether the rotation alone keeps its operands out of the cache."""
        plan = self.loop.workload.plan
        return plan.cold and self.loop.calls % plan.copies == 0

    @property
    def note(self) -> str:
        roundings, uncapturable = self.loop.provider.output_roundings, self.timer.uncapturable
        notes = {
            f"cannot be captured in a CUDA graph: {uncapturable}": uncapturable,
            f"checked with the {roundings:.3g} roundings of its output that it declares": roundings > 1,
        }
        return "; ".join(note for note, applies in notes.items() if applies)

    def recheck(self) -> Accuracy:
        """The worse of its accuracies before timing and now."""
        return max(self.first_calls.accuracy, check_after_timing(self.loop, self.timer.launch))

    def launches(self) -> tuple[list[Launch], bool]:
        """What one call launches, and whether calls overlap. The provider must not be used afterwards."""
        if self.loop.workload.device.vendor == "nvidia" and not self.timer.uncapturable:
            try:
                return inspect_calls(self.loop.call)
            except CaptureError:
                pass
            except (RuntimeError, AttributeError):  # a driver from before CUDA 12.3
                log.exception("cannot read a call's launches")
        return [], False
