"""Ways to time a batch of calls."""

import contextlib
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache, partial

import torch

from gemmbench.core.device import Device
from gemmbench.core.errors import one_line
from gemmbench.core.settings import Settings
from gemmbench.core.workspace import replayed_on_the_capturing_stream
from gemmbench.measure.spacer import KERNEL, Shifter, Spacer

Action = Callable[[], object]

_SPACER_REPEATS = 8  # more would let a sustained card cool
_SPACER_TRIES = 3  # the least counts: a disturbance of the spacers alone would flatter the calls
_LEAST_SECONDS = 1e-9


class CaptureError(Exception):
    """The calls cannot be recorded in a CUDA graph."""


class Timer(ABC):
    name: str
    spaced = False
    uncapturable = ""
    """Why the calls are made from Python, where a CUDA graph was wanted."""

    def __init__(self, batch: Action) -> None:
        self.launch = batch
        """Start one batch, by the very path that is timed."""

    def drive(self, repeats: int) -> None:
        """Run batches to their end, untimed."""
        for _ in range(repeats):
            self.launch()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    @abstractmethod
    def seconds(self, repeats: int = 1, before: Action | None = None) -> float:
        """The time of `repeats` batches together; `before` runs untimed ahead of each."""


class HostTimer(Timer):
    """The wall clock, for a CPU."""

    name = "eager"

    def seconds(self, repeats: int = 1, before: Action | None = None) -> float:
        total = 0.0
        for _ in range(repeats):
            if before:
                before()
            start = time.perf_counter()
            self.launch()
            total += time.perf_counter() - start
        return total


class _EventTimer(Timer):
    def _settle(self) -> None:
        """What happens just before the clock starts."""

    def seconds(self, repeats: int = 1, before: Action | None = None) -> float:
        return _elapsed(self.queue(repeats, before))

    def queue(self, repeats: int, before: Action | None) -> list[list[torch.cuda.Event]]:
        """Start the batches, and return the pairs of events around them."""
        spans, batches = (repeats, 1) if before else (1, repeats)
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(spans)]
        for start, end in events:
            if before:
                before()
            self._settle()
            start.record()
            for _ in range(batches):
                self.launch()
            end.record()
        return events


def _elapsed(events: list[list[torch.cuda.Event]]) -> float:
    torch.cuda.synchronize()
    return sum(start.elapsed_time(end) for start, end in events) / 1000


class EagerTimer(_EventTimer):
    """Events around calls made from Python: the slower of host and device sets the time."""

    name = "eager"

    def _settle(self) -> None:
        torch.cuda.synchronize()  # a head start would hide the launch cost


def capture(graph: torch.cuda.CUDAGraph, batch: Action) -> None:
    pool = torch.cuda.graph_pool_handle()
    torch.cuda.synchronize()
    try:
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            with replayed_on_the_capturing_stream():
                batch()
        finally:
            graph.capture_end()
    except Exception as error:
        # A failed capture can leave the allocator serving from the graph's pool.
        with contextlib.suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        # Likewise CUDA's last error, which the next launch would report as its own.
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device="cuda")
        raise CaptureError(one_line(str(error.__context__ or error).partition("\n")[0], 200)) from error


class GraphTimer(_EventTimer):
    """Events around the replay of a CUDA graph: the host plays no part."""

    name = "graph"

    def __init__(self, batch: Action) -> None:
        capture(graph := torch.cuda.CUDAGraph(), batch)
        super().__init__(graph.replay)


@lru_cache(maxsize=1)
def _spacers_alone(device: Device, calls: int) -> tuple[Spacer, GraphTimer]:
    """All the kernels of a problem share them."""
    spacer = Spacer(device)

    def spacers() -> None:
        for _ in range(calls):
            spacer()

    timer = GraphTimer(spacers)
    timer.drive(1)  # a graph's first replay uploads it
    return spacer, timer


class SpacedTimer(GraphTimer):
    """A graph with a spacer before each call. Each sample takes off the time of the spacers alone."""

    spaced = True

    def __init__(self, batch: Callable[..., None], device: Device, calls: int) -> None:
        self._spacer, self._spacers = _spacers_alone(device, calls)  # the graphs point into the spacer
        super().__init__(partial(batch, Shifter(device), self._spacer))

    def seconds(self, repeats: int = 1, before: Action | None = None) -> float:
        # Queued at once, or the spacers' time would include a wait for the host, and flatter the calls.
        both, few = self.queue(repeats, before), min(repeats, _SPACER_REPEATS)
        tries = [self._spacers.queue(few, before) for _ in range(_SPACER_TRIES)]
        return max(_elapsed(both) - min(map(_elapsed, tries)) * repeats / few, _LEAST_SECONDS)


class KernelTimer(Timer):
    """The profiler's kernel durations, summed: the gaps between kernels are left out."""

    name = "kernel"

    def __init__(self, inner: Timer) -> None:
        super().__init__(inner.launch)
        self._inner, self.spaced, self.uncapturable = inner, inner.spaced, inner.uncapturable

    def seconds(self, repeats: int = 1, before: Action | None = None) -> float:
        if before:
            return sum(self._profile(1, before) for _ in range(repeats))
        return self._profile(repeats, None)

    def _profile(self, repeats: int, before: Action | None) -> float:
        if before:
            before()
        kernels = device_activity(lambda: [self.launch() for _ in range(repeats)])
        if not kernels:
            raise RuntimeError("the profiler saw no kernel; is CUPTI available? Try --timer graph")
        return sum(seconds for name, seconds in kernels if KERNEL not in name)


def make_timer(settings: Settings, device: Device, batch: Callable[..., None], calls: int) -> Timer:
    """`batch` makes `calls` calls, and before each runs the actions that it is given."""
    if not device.is_gpu:
        return HostTimer(batch)
    timer: Timer = EagerTimer(batch)
    try:
        if settings.timer != "eager" and settings.spacing == "kernel":
            timer = SpacedTimer(batch, device, calls)
        elif settings.timer != "eager":
            timer = GraphTimer(partial(batch, Shifter(device)))
    except CaptureError as error:
        timer.uncapturable = str(error) or "no reason was given"
    return KernelTimer(timer) if settings.timer == "kernel" else timer


def framework_timer(settings: Settings, device: Device, batch: Callable[..., None], why: str) -> Timer:
    """For a framework that cannot be captured. Events would time its Python, not its kernels."""
    if settings.timer == "eager":
        timer: Timer = EagerTimer(batch)
    else:
        timer = KernelTimer(EagerTimer(partial(batch, *[Spacer(device)] * (settings.spacing == "kernel"))))
    timer.uncapturable = why
    return timer


def device_activity(action: Action) -> list[tuple[str, float]]:
    """The name and duration in seconds of each kernel, copy and fill that `action` runs on the GPU."""
    torch.cuda.synchronize()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            action()
            torch.cuda.synchronize()
        events = profile.events() or ()
    on_gpu = (event for event in events if event.device_type == torch.autograd.DeviceType.CUDA)
    return [(event.name, event.time_range.elapsed_us() / 1e6) for event in on_gpu]
