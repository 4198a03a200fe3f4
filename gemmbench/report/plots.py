"""A run's plots: curves against M where a shape has several, and bars for the rest."""

import contextlib
import hashlib
import io
import itertools
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure

from gemmbench.report import charts
from gemmbench.report.case_results import CaseResult, case_results
from gemmbench.report.conditions import method_text
from gemmbench.report.dtype_choice import DtypeChoice, dtype_choices
from gemmbench.report.dtype_text import UNQUANTISED
from gemmbench.report.figures import bars_figure, curves_figure, totals_figure
from gemmbench.report.totals import step_totals
from gemmbench.report.wording import flags_text
from gemmbench.store.ownership import PLOT_METADATA, dtypes_title, plot_title, totals_title
from gemmbench.store.reader import Run
from gemmbench.store.table import Row
from gemmbench.store.writer import RunWriter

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
_PANELS, _BARS, _STEPS = 4, 24, 12  # to a figure
_MOST_FIGURES = 100
_TITLE_COLUMNS = 11  # to an inch
_PAGE_BARS, _MOST_PAGE_CHARTS = 6, 400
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


def dtype_colours(choices: Sequence[DtypeChoice]) -> Colours:
    dtypes = dict.fromkeys(dtype for choice in choices for dtype in choice.results)
    return dict(zip(dtypes, itertools.cycle(_PALETTE), strict=False))


def write_plots(run: Run) -> list[Path]:
    """Write PNGs into the run's `plots/`, in place of its earlier ones and beside any of the user's."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        pictures = [(title, _png(figure)) for title, figure in itertools.islice(figures(run), _MOST_FIGURES)]
    with contextlib.closing(RunWriter(run.path)) as writer:
        return writer.replace_plots(pictures)


def figures(run: Run) -> Iterator[tuple[str, Figure]]:
    colours, measured = provider_colours(run), [result for result in case_results(run.rows) if result.ranking]
    method, ranges = method_text(run.manifest), "medians with the 20-80% range"

    def titled(title: str, figure: Figure, *caveats: str, note: str = ranges) -> tuple[str, Figure]:
        columns = round(_TITLE_COLUMNS * figure.get_figwidth())
        lines = [f"{title[:60]} on {run.manifest['device']['name']}", f"{method}; {note}"]
        lines += [line for caveat in caveats for line in textwrap.wrap(caveat, columns, max_lines=4)]
        figure.suptitle("\n".join(lines))
        return title, figure

    steps = [step for step in step_totals(run) if step.best_us]
    for start in range(0, len(steps), _STEPS):
        figure = totals_figure(steps[start : start + _STEPS], colours)
        title = totals_title(measured[0].case.suite)
        yield titled(title, figure, note="sums of medians, with their rows' flags")
    choices = [choice for choice in dtype_choices(measured) if len(choice.sizes) > 1]
    for suite in dict.fromkeys(choice.suite for choice in choices):
        own = [choice for choice in choices if choice.suite == suite]
        for start in range(0, len(own), _PANELS):
            drawn = own[start : start + _PANELS]
            figure = curves_figure(list(map(charts.dtype_curves, drawn)), dtype_colours(choices))
            yield titled(dtypes_title(suite), figure, *_dtype_caveats(drawn))
    curves, singles = _families(measured)
    for title, families in curves.items():
        for start in range(0, len(families), _PANELS):
            part = families[start : start + _PANELS]
            column = charts.rate_column([result for family in part for result in family])
            figure = curves_figure([charts.curves(family, column) for family in part], colours)
            yield titled(title, figure, flags_text(_timed(part)))
    for title, rest in singles.items():
        for results in _bar_charts(rest, _BARS):
            figure = bars_figure(charts.bars(results, colours), colours)
            yield titled(title, figure, flags_text(_timed([results])))


def _timed(parts: Iterable[Sequence[CaseResult]]) -> list[Row]:
    return [row for part in parts for result in part for row in result.ranking]


def _dtype_caveats(choices: Sequence[DtypeChoice]) -> list[str]:
    unquantised = ", ".join(dict.fromkeys(dtype for choice in choices for dtype in choice.unquantised))
    sizes = (by_m for choice in choices for by_m in choice.results.values())
    return [
        "the fastest provider for each dtype; speed only, not a model's accuracy",
        f"{UNQUANTISED}: {unquantised}." if unquantised else "",
        flags_text(result.ranking[0] for by_m in sizes for result in by_m.values()),
    ]


class Section(NamedTuple):
    """The charts under one heading of a page."""

    title: str
    providers: list[str]
    curves: list[charts.Curves]
    bars: list[charts.Bars]
    left_out: int = 0
    flags: str = ""


def page_sections(results: Sequence[CaseResult], colours: Colours) -> list[Section]:
    """The same charts, and each dtype's roofline. Where there are too many, each heading gets its share."""

    def providers(parts: Sequence[Sequence[CaseResult]]) -> list[str]:
        timed = {row["provider"] for row in _timed(parts)}
        return [name for name in colours if name in timed]

    curves, singles = _families(results)
    bars = {title: list(_bar_charts(rest, _PAGE_BARS)) for title, rest in singles.items()}
    places = sorted(place for parts in (*curves.values(), *bars.values()) for place in range(len(parts)))
    share = max(1, places[_MOST_PAGE_CHARTS]) if len(places) > _MOST_PAGE_CHARTS else len(places)
    sections = []
    for title, parts in curves.items():
        drawn = [charts.curves(family, charts.rate_column(family)) for family in parts[:share]]
        flags = flags_text(_timed(parts[:share]))
        sections.append(Section(title, providers(parts), drawn, [], len(parts[share:]), flags))
    for title, parts in bars.items():
        barred = [charts.bars(part, colours) for part in parts[:share]]
        flags = flags_text(_timed(parts[:share]))
        sections.append(Section(title, providers(parts), [], barred, len(parts[share:]), flags))
    dtypes: dict[str, list[CaseResult]] = defaultdict(list)
    for result in results:
        dtypes[result.case.problem.dtype].append(result)
    if dtypes:
        sections.append(
            Section("Roofline", providers([results]), list(map(charts.roofline, dtypes.values())), [])
        )
    return sections


def _png(figure: Figure) -> bytes:
    figure.savefig(png := io.BytesIO(), format="png", dpi=100, metadata=PLOT_METADATA)
    return png.getvalue()


def _families(
    results: Sequence[CaseResult],
) -> tuple[dict[str, list[list[CaseResult]]], dict[str, list[CaseResult]]]:
    """By their plot's title: the weight shapes that have several M, and the other problems."""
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
    return curves, singles


def _bar_charts(results: Sequence[CaseResult], most: int) -> Iterator[list[CaseResult]]:
    """Problems that are bound by memory and by arithmetic go apart, as each kind has its own unit."""
    for column in ("gbps", "tflops"):
        alike = [result for result in results if charts.rate_column([result]) == column]
        for start in range(0, len(alike), most):
            yield alike[start : start + most]
