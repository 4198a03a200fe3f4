"""Plots of a run: curves against M where a shape has several, and bars for the rest."""

import base64
import contextlib
import hashlib
import io
import itertools
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from gemmbench.files import remove, write_atomically
from gemmbench.report.case_results import CaseResult, case_results
from gemmbench.report.conditions import method_text
from gemmbench.report.roofline import roofline_figure
from gemmbench.store.ownership import PLOT_METADATA, PLOTS, own_plots, plot_stem, plot_title
from gemmbench.store.reader import Run

_PALETTE = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
    "#8c564b",
    "#7f3fbf",
    "#999933",
    "#555555",
)
_SALT = b"5530"  # spreads the built-in providers over the colours that are easiest to tell apart
_PANELS, _BARS = 4, 24  # to a figure
_MOST_FIGURES = 100
_MEMORY_BOUND_UNDER = 150  # FLOPs a byte; below this, bandwidth says more than TFLOPS
_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}

Colours = dict[str, str]


def provider_colours(run: Run) -> Colours:
    """A colour follows from the name. Where two would share one, an installed provider keeps it."""
    colours: Colours = {}
    for provider in sorted(run.manifest["providers"], key=lambda p: (p["spec"] != p["name"], p["name"])):
        start = hashlib.sha256(_SALT + provider["name"].encode()).digest()[0] % len(_PALETTE)
        order = _PALETTE[start:] + _PALETTE[:start]
        colours[provider["name"]] = next(
            (colour for colour in order if colour not in colours.values()), order[0]
        )
    return {provider["name"]: colours[provider["name"]] for provider in run.manifest["providers"]}


def write_plots(run: Run) -> list[Path]:
    """Write PNGs into the run's `plots/`, in place of its earlier ones and beside any of the user's."""
    earlier = own_plots(run.path)
    pngs: dict[Path, bytes] = {}
    with _style():
        for title, figure in _finished(run, roofline=False):
            stem = plot_stem(title)
            names = (f"{stem}-{number}.png" if number > 1 else f"{stem}.png" for number in itertools.count(1))
            paths = (run.path / PLOTS / name for name in names)
            free = (p for p in paths if p not in pngs and (p in earlier or not os.path.lexists(p)))
            pngs[next(free)] = _png(figure)
    write_atomically(pngs, "The rows are all saved")
    for path in set(earlier).difference(pngs):
        remove(path)
    return list(pngs)


def inline_figures(run: Run) -> list[tuple[str, str]]:
    """The same plots and the roofline, as titles and base64 PNGs."""
    with _style():
        figures = _finished(run, roofline=True)
        return [(title, base64.b64encode(_png(figure)).decode()) for title, figure in figures]


@contextlib.contextmanager
def _style() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _finished(run: Run, roofline: bool) -> Iterator[tuple[str, Figure]]:
    colours, measured = provider_colours(run), [result for result in case_results(run.rows) if result.ranking]
    method = method_text(run.manifest)

    def finish(title: str, results: Sequence[CaseResult], figure: Figure, note: str) -> tuple[str, Figure]:
        figure.suptitle(f"{title[:60]} on {run.manifest['device']['name']}\n{method}; {note}")
        shown = [name for name in colours if any(r["provider"] == name for s in results for r in s.ranking)]
        handles = [Line2D([], [], color=colours[name], linewidth=4) for name in shown]
        figure.legend(handles, shown, loc="outside lower center", ncols=min(6, len(shown)), frameon=False)
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if axis.get_scale() == "log":
                _label_log(axis)
        return title, figure

    for parts in itertools.islice(_figures(measured, colours), _MOST_FIGURES):
        yield finish(*parts, "medians with the 20-80% range")
    if roofline and measured:
        yield finish("roofline", measured, roofline_figure(measured, colours), "medians")


def _label_log(axis: Axis) -> None:
    # A narrow range needs more than a label for each power of ten.
    if isinstance(axis.get_major_locator(), LogLocator):
        low, high = axis.get_view_interval()
        marks = (1, 1.5, 2, 3, 5, 7) if high < 8 * low else (1, 2, 5) if high < 100 * low else (1,)
        axis.set_major_locator(LogLocator(subs=marks))
    # The usual labels are math text, which is off for the sake of users' labels.
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.10g}"))
    axis.set_minor_formatter(NullFormatter())


def _png(figure: Figure) -> bytes:
    figure.savefig(png := io.BytesIO(), format="png", dpi=100, metadata=PLOT_METADATA)
    return png.getvalue()


def _figures(
    results: Sequence[CaseResult], colours: Colours
) -> Iterator[tuple[str, Sequence[CaseResult], Figure]]:
    families: dict[tuple[str, str, int, int], list[CaseResult]] = defaultdict(list)
    for result in results:
        case, problem = result.case, result.case.problem
        families[plot_title(case), case.label, problem.n, problem.k].append(result)
    curves: dict[str, list[list[CaseResult]]] = defaultdict(list)
    singles: dict[str, list[CaseResult]] = defaultdict(list)
    for (title, *_), family in families.items():
        if len({result.case.problem.m for result in family}) > 1:
            curves[title].append(sorted(family, key=lambda result: result.case.problem.m))
        else:
            singles[family[0].case.suite] += family
    for title, panels in curves.items():
        for start in range(0, len(panels), _PANELS):
            page = panels[start : start + _PANELS]
            yield title, [result for family in page for result in family], _curves(page, colours)
    for title, rest in singles.items():
        for start in range(0, len(rest), _BARS):
            yield title, rest[start : start + _BARS], _bars(rest[start : start + _BARS], colours)


def _rate(results: Sequence[CaseResult]) -> tuple[str, str]:
    intensity = max(r.case.problem.flops / r.case.problem.bytes_moved for r in results)
    if intensity < _MEMORY_BOUND_UNDER:
        return "gbps", "GB/s"
    return "tflops", "TFLOPS" + (" (dense-equivalent)" if any(r.case.problem.sparse for r in results) else "")


def _curves(families: Sequence[Sequence[CaseResult]], colours: Colours) -> Figure:
    figure = Figure(figsize=(max(6.5, 3.3 * len(families)), 6.2), layout="constrained")
    column, unit = _rate([result for family in families for result in family])
    for family, (top, bottom) in zip(
        families, figure.subplots(2, len(families), squeeze=False).T, strict=True
    ):
        for name, colour in colours.items():
            rows = [row for result in family for row in result.ranking if row["provider"] == name]
            ms = [row["m"] for row in rows]
            times = [[row[key] for row in rows] for key in ("latency_us", "p20_us", "p80_us")]
            rates = [
                [row[column] * row["latency_us"] / t for row, t in zip(rows, ts, strict=True)] for ts in times
            ]
            for axes, (middle, *band) in ((top, times), (bottom, rates)):
                axes.plot(ms, middle, color=colour, marker="o", markersize=3.5)
                axes.fill_between(ms, *band, color=colour, alpha=0.25, linewidth=0)
        case = family[0].case
        top.set_title(f"{case.label[:28]}\nN={case.problem.n}, K={case.problem.k}".strip())
        _dress(top, family, "latency (\u00b5s)", log_y=True)
        _dress(bottom, family, unit, log_y=False)
    return figure


def _dress(axes: Axes, family: Sequence[CaseResult], unit: str, log_y: bool) -> None:
    ms = sorted({result.case.problem.m for result in family})
    if ms[-1] > 64 * ms[0]:
        axes.set_xscale("log", base=2)
        low, high = axes.dataLim.intervaly
        if log_y and high > 8 * low:  # over less, a log axis would make small gaps look large
            axes.set_yscale("log")
    if axes.get_yscale() == "linear":
        axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
    ticks = ms[:: -(-len(ms) // 6)]
    axes.set_xticks(ticks, [str(m) for m in ticks], rotation=30 if ms[-1] > 999 else 0)
    axes.set(xlabel="M", ylabel=unit)
    axes.grid(alpha=0.25)


def _bars(results: Sequence[CaseResult], colours: Colours) -> Figure:
    most = max(len(result.ranking) for result in results)
    figure = Figure(figsize=(10, 1.6 + len(results) * (0.1 + 0.12 * most)), layout="constrained")
    axes, height = figure.subplots(), 0.85 / most
    column, unit = _rate(results)
    for place, result in enumerate(results):
        rows = [row for name in colours for row in result.ranking if row["provider"] == name]
        for slot, row in enumerate(rows):
            y, rate, latency = place + (slot - (len(rows) - 1) / 2) * height, row[column], row["latency_us"]
            slow, fast = rate * latency / row["p80_us"], rate * latency / row["p20_us"]
            axes.barh(y, rate, height, color=colours[row["provider"]])
            axes.plot([slow, fast], [y, y], color="black", linewidth=0.8)
            axes.annotate(
                f"{latency:,.1f} \u00b5s", (fast, y), (3, 0), textcoords="offset points", va="center", size=7
            )
    axes.set_yticks(range(len(results)), [f"{r.case.label[:28]} {r.case.problem}".strip() for r in results])
    axes.set(xlabel=unit, ylim=(len(results) - 0.5, -0.5), xlim=(0, axes.get_xlim()[1] * 1.08))
    return figure
