"""What each chart shows, as data. templates/charts.html draws it, for pages and for PNG files."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from matplotlib.ticker import LogLocator, MaxNLocator

from gemmbench.analysis.dtype_choice import DtypeChoice
from gemmbench.analysis.step_choice import StepChoice
from gemmbench.analysis.totals import StepTotal
from gemmbench.analysis.winners import CaseResult
from gemmbench.core.peaks import published_peaks
from gemmbench.store.table import Row

BEST = "best for each layer"
_MEMORY_BOUND_UNDER = 150  # FLOPs a byte; below this, bandwidth says more than TFLOPS
_LEAST_SPAN = 1.1  # of a scale, so that noise looks like noise
_STEPS = (1, 2, 5, 10)


class Scale(NamedTuple):
    label: str
    low: float
    high: float
    log: bool
    ticks: dict[float, str]

    def at(self, value: float, start: float, end: float) -> float:
        """Where a value lies when the scale runs from `start` to `end`."""
        if self.log:
            share = math.log(value / self.low) / math.log(self.high / self.low)
        else:
            share = (value - self.low) / (self.high - self.low)
        return round(start + share * (end - start), 1)


class Point(NamedTuple):
    x: float
    y: float
    band: tuple[float, ...] = ()
    """At the 20th and the 80th percentile of the samples."""


class Panel(NamedTuple):
    y: Scale
    points: dict[str, list[Point]]
    """By provider, or by dtype. A point may lie below the scale."""
    limit: Sequence[Point] = ()
    parity: bool = False
    """Whether 1 is marked."""


class Curves(NamedTuple):
    """Panels over one another, on one x scale."""

    title: str
    subtitle: str
    x: Scale
    panels: list[Panel]
    joined: bool = True

    @property
    def panel_height(self) -> int:
        return 140 if self.joined else 220

    @property
    def height(self) -> int:
        return 66 + (self.panel_height + 12) * len(self.panels)


class Bar(NamedTuple):
    provider: str
    value: float
    text: str
    band: tuple[float, ...] = ()
    speed: float | None = None


class BarGroup(NamedTuple):
    name: str
    bars: list[Bar]
    limit: float | None = None

    @property
    def lines(self) -> list[str]:
        return textwrap.wrap(self.name, 48, max_lines=3)


class Bars(NamedTuple):
    scale: Scale
    groups: list[BarGroup]
    speed: Scale | None = None

    @property
    def height(self) -> int:
        return 36 + sum(12 * (1 + len(group.lines) + len(group.bars)) for group in self.groups)


def rate_column(results: Sequence[CaseResult]) -> str:
    """The rate that says most about these problems."""
    return "gbps" if max(map(_intensity, results)) < _MEMORY_BOUND_UNDER else "tflops"


def _intensity(result: CaseResult) -> float:
    return result.case.problem.flops / result.case.problem.bytes_moved


def _unit(results: Sequence[CaseResult], column: str) -> str:
    sparse = any(result.case.problem.sparse for result in results)
    return "GB/s" if column == "gbps" else "TFLOPS" + " (dense-equivalent)" * sparse


def _rate(row: Row, column: str, us: float) -> float:
    return row[column] * row["latency_us"] / us


def _fitted(label: str, values: Iterable[float], log_over: float, bins: int = 6, suffix: str = "") -> Scale:
    """A scale that just holds the values; logarithmic if the largest is over `log_over` times the least."""
    listed = list(values)
    widen = math.sqrt(max(1, _LEAST_SPAN * min(listed) / max(listed)))
    low, high = min(listed) / widen, max(listed) * widen
    if log := high > log_over * low:
        margin = (high / low) ** 0.06
        low, high = low / margin, high * margin
        # A narrow range needs more than a label for each power of ten.
        marks = (1, 1.5, 2, 3, 5, 7) if high < 5 * low else (1, 2, 5) if high < 100 * low else (1,)
        ticks = LogLocator(subs=marks, numticks=8).tick_values(low, high)
    else:
        low, high = max(0, low - 0.06 * (high - low)), high + 0.06 * (high - low)
        ticks = MaxNLocator(bins, steps=_STEPS, min_n_ticks=3).tick_values(low, high)
    return Scale(label, low, high, log, {float(t): f"{t:.10g}{suffix}" for t in ticks if low <= t <= high})


def _speed_scale(speeds: Iterable[float | None], bins: int) -> Scale:
    """Every winner and runner-up fits, but no straggler may squeeze them."""
    known = [1, *filter(None, speeds)]
    least = max(min(known), min(0.8, 1 / max(known)))
    label = "speed vs best opponent" if len(known) > 1 else "no opponent"
    return _fitted(label, (least, max(known)), 3, bins, "x")


def _panel(label: str, points: dict[str, list[Point]], limit: list[Point], log_over: float) -> Panel:
    values = (
        value for line in (*points.values(), limit) for point in line for value in (point.y, *point.band)
    )
    return Panel(_fitted(label, values, log_over), points, limit)


def curves(family: Sequence[CaseResult]) -> Curves:
    """Latency, rate and speed against M, for the problems of one weight shape in order of M."""
    times, rates, speeds = (dict[str, list[Point]]() for _ in range(3))
    column, floors, ceilings = rate_column(family), [], []
    for result in family:
        m = result.case.problem.m
        for row in result.ranking:
            name, band = row["provider"], (row["p20_us"], row["p80_us"])
            times.setdefault(name, []).append(Point(m, row["latency_us"], band))
            rates.setdefault(name, []).append(
                Point(m, row[column], tuple(_rate(row, column, t) for t in band))
            )
            if speed := result.speed(row):
                speeds.setdefault(name, []).append(Point(m, speed))
        if floor := result.floor_us:
            floors.append(Point(m, floor))
            ceilings.append(Point(m, _rate(result.ranking[0], column, floor)))
    panels = [
        _panel("latency (\u00b5s)", times, floors, log_over=8),
        _panel(_unit(family, column), rates, ceilings, log_over=math.inf),
        Panel(_speed_scale((point.y for line in speeds.values() for point in line), 7), speeds, parity=True),
    ]
    case, sizes = family[0].case, [result.case.problem.m for result in family]
    return Curves(case.label[:28], f"N={case.problem.n}, K={case.problem.k}", _m_scale(sizes), panels)


def dtype_curves(choice: DtypeChoice) -> Curves:
    """Each dtype's best time against M, and its gain over the baseline."""
    times, gains = dict[str, list[Point]](), dict[str, list[Point]]()
    for dtype, results in choice.results.items():
        for m in sorted(results):
            row = results[m].ranking[0]
            times.setdefault(dtype, []).append(Point(m, row["latency_us"], (row["p20_us"], row["p80_us"])))
            if gain := choice.gain(dtype, m):
                gains.setdefault(dtype, []).append(Point(m, gain))
    scale = _fitted(f"gain over {choice.baseline}", (p.y for line in gains.values() for p in line), 3, 7, "x")
    panels = [_panel("best latency (\u00b5s)", times, [], log_over=8), Panel(scale, gains, parity=True)]
    return Curves(choice.label[:28], choice.shape[:48], _m_scale(choice.sizes), panels)


def speedup_curves(dtype: str, lines: dict[str, dict[int, float]]) -> Curves:
    """One run's speed-up over another against M, for each provider."""
    points = {name: [Point(*point) for point in line.items()] for name, line in lines.items()}
    scale = _fitted("speed-up", [1, *(y for line in lines.values() for y in line.values())], 3, 7, "x")
    sizes = sorted({m for line in lines.values() for m in line})
    return Curves(dtype, "", _m_scale(sizes), [Panel(scale, points, parity=True)])


def step_curves(choice: StepChoice) -> list[Curves]:
    """A step's time against its tokens for each dtype, and beside it the gain over the baseline."""
    times, gains = dict[str, list[Point]](), dict[str, list[Point]]()
    for line in choice.lines:
        if line.tokens and line.step_us:
            times.setdefault(line.dtype, []).append(Point(line.tokens, line.step_us / 1000))
            if line.gain:
                gains.setdefault(line.dtype, []).append(Point(line.tokens, line.gain))
    if len(times) < 2:
        return []
    x = _m_scale(sorted({int(point.x) for line in times.values() for point in line}), "tokens")
    scale = _fitted("gain", [1, *(point.y for line in gains.values() for point in line)], 3, 7, "x")
    return [
        Curves("A step's GEMM time", "", x, [_panel("ms", times, [], log_over=8)]),
        Curves(f"Gain over {choice.baseline}"[:40], "", x, [Panel(scale, gains, parity=True)]),
    ]


def _m_scale(ms: Sequence[int], label: str = "M") -> Scale:
    """Its ticks are measured sizes, as many as have room."""
    scale = _fitted(label, ms, log_over=64)._replace(ticks={})
    if not scale.log:
        scale = scale._replace(low=min(scale.low, ms[0] - 0.05 * (ms[-1] - ms[0])))
    free = -math.inf
    for m in ms:
        place, room = scale.at(m, 0, 100), 2 * len(str(m)) + 1.5
        if place - room >= free:
            scale.ticks[m], free = str(m), place + room
    return scale


def bars(results: Sequence[CaseResult], providers: Iterable[str]) -> Bars:
    column, groups = rate_column(results), []
    for result in results:
        rows = [row for name in providers for row in result.ranking if row["provider"] == name]
        listed = [
            Bar(
                row["provider"],
                row[column],
                f"{row[column]:,.0f}" if row[column] >= 100 else f"{row[column]:.3g}",
                tuple(_rate(row, column, row[time]) for time in ("p20_us", "p80_us")),
                result.speed(row),
            )
            for row in rows
        ]
        name, floor = f"{result.case.label[:28]} {result.case.problem}".strip(), result.floor_us
        groups.append(BarGroup(name, listed, floor and _rate(rows[0], column, floor)))
    speeds = (bar.speed for group in groups for bar in group.bars)
    return Bars(_from_zero(_unit(results, column), groups), groups, _speed_scale(speeds, 4))


def _from_zero(label: str, groups: Sequence[BarGroup]) -> Scale:
    ends = (end for group in groups for bar in group.bars for end in (bar.value, *bar.band, group.limit or 0))
    high = 1.02 * max(ends)
    ticks = {float(t): f"{t:.10g}" for t in MaxNLocator(4, steps=_STEPS).tick_values(0, high) if t <= high}
    return Scale(label, 0, high, False, ticks)


def step_bars(steps: Sequence[StepTotal]) -> list[Bars]:
    """Each provider's GEMM time for each step, and the host's time to launch those GEMMs."""

    def bar(name: str | None, us: float, flags: Sequence[str] = ()) -> Bar:
        return Bar(name or BEST, us / 1000, f"{us / 1000:.3f}" + f" ({' '.join(flags)})" * bool(flags))

    gemms, launches = [], []
    for step in steps:
        title, totals = step.title[-48:], [*step.totals_us.items(), (None, step.best_us)]
        gemms.append(BarGroup(title, [bar(name, us, step.flags(name)) for name, us in totals if us]))
        launches.append(
            BarGroup(title, [bar(name, us) for name, _ in totals if (us := step.launch_us(name))])
        )
    parts = {"GEMM time for a model step (ms)": gemms, "launches without a CUDA graph (ms)": launches}
    return [Bars(_from_zero(label, own), own) for label, own in parts.items() if any(g.bars for g in own)]


def roofline(results: Sequence[CaseResult]) -> Curves:
    """For problems of one dtype: each row's rate against its intensity, under the card's published limits."""
    points: dict[str, list[Point]] = {}
    xs, problem = list(map(_intensity, results)), results[0].case.problem
    for x, result in zip(xs, results, strict=True):
        for row in result.ranking:
            points.setdefault(row["provider"], []).append(Point(x, row["tflops"]))
    roof, subtitle = [], ""
    peaks = published_peaks(results[0].ranking[0]["device"])
    if peaks and (peak := peaks.tflops(problem.recipe.math)):
        ridge = peak * 1e3 / peaks.gbps
        xs = [min(ridge, *xs) / 2, ridge, max(ridge, *xs) * 2]
        roof = [Point(x, min(peak, x * peaks.gbps / 1e3)) for x in xs]
        subtitle = f"published: {peaks.gbps:,.0f} GB/s, {peak:,.0f} TFLOPS"
    panel = _panel("TFLOPS", points, roof, log_over=3)
    return Curves(problem.dtype, subtitle, _fitted("FLOPs a byte", xs, 3), [panel], joined=False)
