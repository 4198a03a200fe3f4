"""A run's plots: curves against M where a shape has several, and bars for the rest."""

import contextlib
import hashlib
import io
import itertools
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import matplotlib as mpl
import resvg_py
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from gemmbench.analysis.across_runs import RunComparison
from gemmbench.analysis.conditions import method_text
from gemmbench.analysis.dtype_choice import DtypeChoice, dtype_choices
from gemmbench.analysis.step_choice import StepChoice, StepLine, step_choices
from gemmbench.analysis.totals import step_totals
from gemmbench.analysis.winners import CaseResult, case_results
from gemmbench.core.files import write_atomically
from gemmbench.render.dtype_text import UNQUANTISED
from gemmbench.render.plots import charts, sweeps
from gemmbench.render.step_text import NOT_ACCURACY, error_text, gib_text
from gemmbench.render.templating import render
from gemmbench.render.wording import flags_text
from gemmbench.store.ownership import PLOT_METADATA
from gemmbench.store.reader import Run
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
_ACROSS, _GROUPS = 4, 6  # charts to a picture, and groups of bars to a chart
_MOST_PICTURES, _MOST_PAGE_CHARTS = 100, 400
_CHART_WIDTH, _LETTER_WIDTH, _ZOOM = 345, 6.5, 1.5
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MARKS = "Dashed: the card's measured limit. A triangle is off the scale."

Colours = dict[str, str]
Chart = charts.Curves | charts.Bars | sweeps.HeatMap
Item = TypeVar("Item")


def provider_colours(run: Run) -> Colours:
    """A colour follows from the name. Where two would share one, an installed provider keeps it."""
    colours: Colours = {}
    for name in sorted(run.specs, key=lambda name: (run.specs[name] != name, name)):
        start = hashlib.sha256(_SALT + name.encode()).digest()[0] % len(_PALETTE)
        order = _PALETTE[start:] + _PALETTE[:start]
        colours[name] = next((colour for colour in order if colour not in colours.values()), order[0])
    return {name: colours[name] for name in run.specs}


def dtype_colours(choices: Sequence[DtypeChoice]) -> Colours:
    dtypes = dict.fromkeys(dtype for choice in choices for dtype in choice.results)
    return dict(zip(dtypes, itertools.cycle(_PALETTE), strict=False))


def write_plots(run: Run) -> list[Path]:
    """Write PNGs into the run's `plots/`, in place of its earlier ones and beside any of the user's."""
    pngs = [
        (picture.title, _png(svg(picture, run)))
        for picture in itertools.islice(pictures(run), _MOST_PICTURES)
    ]
    with contextlib.closing(RunWriter(run.path)) as writer:
        return writer.replace_plots(pngs)


class Picture(NamedTuple):
    """The charts under one heading, in a PNG file or on the page."""

    title: str
    notes: list[str]
    colours: Colours
    """Of the providers or dtypes that it shows."""
    charts: Sequence[Chart]
    left_out: int = 0
    legend: Colours | None = None
    """Where it says more than the names in `colours`."""


def step_picture(choice: StepChoice) -> Picture:
    """It has no charts unless two dtypes have a time. The legend has each one's memory and error."""
    colours = dict(zip(choice.dtypes, itertools.cycle(_PALETTE), strict=False))
    timed = {line.dtype: line for line in choice.lines if line.step_us}
    legend = {_legend_text(line): colours[dtype] for dtype, line in timed.items()}
    unquantised = ", ".join(dtype for dtype, line in timed.items() if line.unquantised)
    flags = ", ".join(sorted({flag for line in choice.lines for flag in line.flags}))
    notes = [
        "Each layer has its fastest backend.",
        NOT_ACCURACY,
        unquantised and f"{UNQUANTISED}: {unquantised}.",
        flags and f"Flagged rows: {flags}.",
    ]
    return Picture(f"{choice.suite} steps", notes, colours, charts.step_curves(choice), legend=legend)


def _legend_text(line: StepLine) -> str:
    return f"{line.dtype}: {gib_text(line.weight_bytes)} GiB, quant_error {error_text(line.quant_error)}"


def pictures(run: Run) -> Iterator[Picture]:
    colours, measured = provider_colours(run), [result for result in case_results(run.rows) if result.ranking]
    ranges = "Medians with the 20-80% range."
    yield from (picture for picture in map(step_picture, step_choices(run)) if picture.charts)
    for steps in _batches([step for step in step_totals(run) if step.best_us], 2 * _GROUPS):
        drawn = [chart for part in _batches(steps, _GROUPS) for chart in charts.step_bars(part)]
        shown = {name: colours[name] for step in steps for name in step.totals_us} | {charts.BEST: "black"}
        notes = ["Sums of medians, with their rows' flags."]
        yield Picture(f"{measured[0].case.suite} totals", notes, shown, drawn)
    choices = [choice for choice in dtype_choices(measured) if len(choice.sizes) > 1]
    of_dtypes = dtype_colours(choices)
    for suite in dict.fromkeys(choice.suite for choice in choices):
        for own in _batches([choice for choice in choices if choice.suite == suite], _ACROSS):
            shown = {dtype: of_dtypes[dtype] for choice in own for dtype in choice.results}
            notes = [ranges, *_dtype_caveats(own)]
            yield Picture(f"{suite} dtypes", notes, shown, list(map(charts.dtype_curves, own)))
    for sweep in sweep_sections(run):
        yield from (sweep._replace(charts=own) for own in _batches(sweep.charts, _ACROSS))
    for title, every in _headings(measured):
        for parts in _batches(every, _ACROSS):
            picture = _picture(title, parts, colours)
            yield picture._replace(notes=[f"{ranges} {_MARKS}", *picture.notes])


def sweep_sections(run: Run) -> list[Picture]:
    return [
        Picture(title, [sweeps.NOTE], {}, maps[:_MOST_PICTURES], len(maps[_MOST_PICTURES:]))
        for title, maps in sweeps.heat_maps(run.rows).items()
    ]


def write_comparison(comparison: RunComparison, path: Path) -> None:
    """A chart for each later run and dtype, under one another where they do not fit side by side."""
    colours = {
        name: colour for run in comparison.runs[::-1] for name, colour in provider_colours(run).items()
    }
    images = []
    for index, name in enumerate(comparison.names[1:], 1):
        notes = ["Geometric means over the weight shapes."]
        notes += [f"Timed differently: {change}." for change in comparison.other_method(index)]
        notes += [flags_text(pair for pair in comparison.pairs if pair["run"] == name and pair["speedup"])]
        for own in _batches(sorted(comparison.by_m(name).items()), _ACROSS):
            shown = {provider: colours.get(provider, "black") for _, lines in own for provider in lines}
            picture = Picture("", notes, shown, [charts.speedup_curves(*pair) for pair in own])
            heading = f"Speed-up of {name[-40:]} over {comparison.names[0][-40:]}"
            images.append(Image.open(io.BytesIO(_png(svg(picture, comparison.runs[index], heading)))))
    tops = [0, *itertools.accumulate(image.height for image in images)]
    sheet, software = Image.new("RGB", (max(image.width for image in images), tops[-1]), "white"), PngInfo()
    for image, top in zip(images, tops, strict=False):
        sheet.paste(image, (0, top))
    software.add_text("Software", PLOT_METADATA["Software"])
    sheet.save(png := io.BytesIO(), "png", pnginfo=software)
    write_atomically({path: png.getvalue()})


def svg(picture: Picture, run: Run, heading: str = "") -> str:
    width = _CHART_WIDTH * max(2, len(picture.charts)) + 8
    key_width = 36 + _LETTER_WIDTH * max(map(len, picture.legend or picture.colours), default=0)
    heading = heading or f"{picture.title[:60]} on {run.device}"
    notes = [f"{method_text(run.manifest)}.", *picture.notes]
    lines = [line for note in notes for line in textwrap.wrap(note, int(width / _LETTER_WIDTH), max_lines=4)]
    text = render(
        "picture.svg", picture=picture, heading=heading, lines=lines, key_width=key_width, width=width
    )
    return _NOT_IN_XML.sub("?", text)


def _png(drawing: str) -> bytes:
    """In the font that matplotlib ships, since a GPU's host often has none."""
    fonts = [f"{mpl.get_data_path()}/fonts/ttf/DejaVuSans{face}.ttf" for face in ("", "-Bold")]
    return resvg_py.svg_to_bytes(
        drawing,
        background="white",
        zoom=_ZOOM,
        skip_system_fonts=True,
        font_files=fonts,
        font_family="DejaVu Sans",
    )


def _batches(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _dtype_caveats(choices: Sequence[DtypeChoice]) -> list[str]:
    unquantised = ", ".join(dict.fromkeys(dtype for choice in choices for dtype in choice.unquantised))
    sizes = (by_m for choice in choices for by_m in choice.results.values())
    return [
        "The fastest provider for each dtype; speed only, not a model's accuracy.",
        f"{UNQUANTISED}: {unquantised}." if unquantised else "",
        flags_text(result.ranking[0] for by_m in sizes for result in by_m.values()),
    ]


def page_sections(results: Sequence[CaseResult], colours: Colours) -> list[Picture]:
    """With each dtype's roofline. Where there are too many charts, each heading gets its share."""
    headings = _headings(results)
    places = sorted(place for _, parts in headings for place in range(len(parts)))
    share = max(1, places[_MOST_PAGE_CHARTS]) if len(places) > _MOST_PAGE_CHARTS else len(places)
    sections = [
        _picture(title, parts[:share], colours)._replace(left_out=len(parts[share:]))
        for title, parts in headings
    ]
    dtypes: dict[str, list[CaseResult]] = defaultdict(list)
    for result in results:
        dtypes[result.case.problem.dtype].append(result)
    if dtypes:
        rooflines = list(map(charts.roofline, dtypes.values()))
        sections.append(Picture("Roofline", [], _legend(results, colours), rooflines))
    return sections


class _Part(NamedTuple):
    """The problems of one chart."""

    results: Sequence[CaseResult]
    is_curve: bool


def _picture(title: str, parts: Sequence[_Part], colours: Colours) -> Picture:
    drawn = [charts.curves(own) if is_curve else charts.bars(own, colours) for own, is_curve in parts]
    results = [result for part in parts for result in part.results]
    flags = flags_text(row for result in results for row in result.ranking)
    return Picture(title, [flags], _legend(results, colours), drawn)


def _legend(results: Sequence[CaseResult], colours: Colours) -> Colours:
    timed = {row["provider"] for result in results for row in result.ranking}
    return {name: colour for name, colour in colours.items() if name in timed}


def _headings(results: Sequence[CaseResult]) -> list[tuple[str, list[_Part]]]:
    """First the weight shapes that have several M, and then each suite's other problems."""
    families: dict[tuple[str, str, int, int], list[CaseResult]] = defaultdict(list)
    for result in results:
        case, problem = result.case, result.case.problem
        title = f"{case.suite} {problem.dtype} {problem.traits}".strip()
        families[title, case.label, problem.n, problem.k].append(result)
    curves: dict[str, list[_Part]] = defaultdict(list)
    singles: dict[str, list[CaseResult]] = defaultdict(list)
    for (title, *_), family in families.items():
        if len({result.case.problem.m for result in family}) > 1:
            curves[title].append(_Part(sorted(family, key=lambda result: result.case.problem.m), True))
        else:
            singles[family[0].case.suite] += family
    return [*curves.items(), *((suite, list(_bar_parts(rest))) for suite, rest in singles.items())]


def _bar_parts(results: Sequence[CaseResult]) -> Iterator[_Part]:
    """Problems that are bound by memory and by arithmetic go apart, as each kind has its own unit."""
    for column in ("gbps", "tflops"):
        alike = [result for result in results if charts.rate_column([result]) == column]
        yield from (_Part(batch, False) for batch in _batches(alike, _GROUPS))
