"""Draw charts with matplotlib, for PNG files."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gemmbench.report.charts import Bars, Curves, Panel, Scale
from gemmbench.report.totals import StepTotal

Colours = Mapping[str, str]
_LIMIT: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
_PARITY: dict[str, Any] = {"color": "grey", "linewidth": 0.8}


def _set_scale(axes: Axes, side: str, scale: Scale) -> None:
    axes.set(**{f"{side}scale": "log" if scale.log else "linear"})
    axis = getattr(axes, f"{side}axis")
    axis.set_ticks(list(scale.ticks), list(scale.ticks.values()))
    axis.set_ticks([], minor=True)
    axes.set(**{f"{side}lim": (scale.low, scale.high), f"{side}label": scale.label})


def _add_legend(figure: Figure, providers: set[str], colours: Colours) -> None:
    keys = {name: Line2D([], [], color=colours[name], linewidth=4) for name in colours if name in providers}
    lines = [line for axes in figure.axes for line in axes.lines]
    if any(line.get_linestyle() == _LIMIT["linestyle"] for line in lines):
        keys["the card's measured limit"] = Line2D([], [], **_LIMIT)
    if marker := next((line.get_marker() for line in lines if line.get_marker() in ("v", "<")), None):
        keys["off the scale"] = Line2D([], [], color="grey", marker=marker, linestyle="")
    inches = max(1.6, 0.6 + 0.07 * max(map(len, providers)))
    across = max(1, min(len(keys), int(figure.get_figwidth() / inches)))
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=across, frameon=False)


def curves_figure(charts: Sequence[Curves], colours: Colours) -> Figure:
    figure = Figure(figsize=(max(6.5, 3.3 * len(charts)), 8), layout="constrained")
    grid = figure.subplots(len(charts[0].panels), len(charts), squeeze=False)
    for chart, column in zip(charts, grid.T, strict=True):
        for panel, axes in zip(chart.panels, column, strict=True):
            _draw_panel(axes, panel, colours)
            _set_scale(axes, "x", chart.x)
            if axes is not column[-1]:
                axes.set_xlabel("")
                axes.tick_params(labelbottom=False)
        column[0].set_title(f"{chart.title}\n{chart.subtitle}".strip())
    _add_legend(figure, {name for chart in charts for name in chart.panels[0].points}, colours)
    return figure


def _draw_panel(axes: Axes, panel: Panel, colours: Colours) -> None:
    for name, points in panel.points.items():
        xs, ys, bands = zip(*points, strict=True)
        colour, edge = colours[name], panel.y.low
        axes.plot(xs, ys, color=colour, marker="o", markersize=3.5)
        if bands[0]:
            fast, slow = zip(*bands, strict=True)
            axes.fill_between(xs, fast, slow, color=colour, alpha=0.25, linewidth=0)
        if under := [point.x for point in points if point.y < edge]:
            axes.plot(under, [edge] * len(under), "v", color=colour, markersize=5, clip_on=False)
    if panel.limit:
        axes.plot([point.x for point in panel.limit], [point.y for point in panel.limit], **_LIMIT)
    if panel.parity:
        axes.axhline(1, **_PARITY)
    _set_scale(axes, "y", panel.y)
    axes.grid(alpha=0.25)


def bars_figure(chart: Bars, colours: Colours) -> Figure:
    slots, edge = max(len(group.bars) for group in chart.groups) + 0.8, chart.speed.low
    figure = Figure(figsize=(11, 1.6 + 0.13 * slots * len(chart.groups)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    for place, group in enumerate(chart.groups):
        half = len(group.bars) / 2 / slots
        for slot, bar in enumerate(group.bars):
            y, colour = place - half + (slot + 0.5) / slots, colours[bar.provider]
            left.barh(y, bar.rate, 1 / slots, color=colour)
            left.plot(bar.band, [y, y], color="black", linewidth=0.8)
            _write_beside(left, y, bar.rate_text)
            if bar.speed:
                marker = "<" if bar.speed < edge else "o"
                right.plot(max(bar.speed, edge), y, marker, color=colour, markersize=5, clip_on=False)
                _write_beside(right, y, f"{bar.speed:.2f}x")
        if group.limit:
            left.plot([group.limit] * 2, [place - half, place + half], **_LIMIT)
    left.set_yticks(range(len(chart.groups)), [group.name for group in chart.groups])
    left.set_ylim(len(chart.groups) - 0.5, -0.5)
    _set_scale(left, "x", chart.rate)
    _set_scale(right, "x", chart.speed)
    right.axvline(1, **_PARITY)
    right.tick_params(left=False)
    right.spines["left"].set_visible(False)
    right.grid(axis="x", alpha=0.25)
    _add_legend(figure, {bar.provider for group in chart.groups for bar in group.bars}, colours)
    return figure


def totals_figure(steps: Sequence[StepTotal], colours: Colours) -> Figure:
    """For each step, each provider's GEMM time beside the host's time to launch those GEMMs."""
    best = "best for each layer"
    colours, slots = {**colours, best: "black"}, max(len(step.totals_us) for step in steps) + 1.8
    figure = Figure(figsize=(11, 1.8 + 0.13 * slots * len(steps)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    for place, step in enumerate(steps):
        totals = [*step.totals_us.items(), (None, step.best_us)]
        for slot, (name, total) in enumerate(totals):
            y, flags = place + (slot - len(step.totals_us) / 2) / slots, " ".join(step.flags(name))
            for axes, time in ((left, total), (right, step.launch_us(name))):
                if time:
                    axes.barh(y, time / 1000, 1 / slots, color=colours[name or best])
                    note = f" ({flags})" if flags and axes is left else ""
                    _write_beside(axes, y, f"{time / 1000:.3f}{note}")
    left.set_yticks(range(len(steps)), [step.title[-48:] for step in steps])
    left.set(ylim=(len(steps) - 0.5, -0.5), xlabel="GEMM time for a model step (ms)")
    right.set(xlabel="the host's launches, without a CUDA graph (ms)")
    right.tick_params(left=False)
    _add_legend(figure, {best, *(name for step in steps for name in step.totals_us)}, colours)
    return figure


def _write_beside(axes: Axes, y: float, text: str) -> None:
    """In a column at the right edge, where no bar or limit crosses it."""
    axes.text(1.02, y, text, transform=axes.get_yaxis_transform(), va="center", size=7)
