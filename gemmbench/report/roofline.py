"""The roofline plot: each row's rate against its arithmetic intensity, under the card's published limits."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from gemmbench.dtypes import cdiv
from gemmbench.peaks import published_peaks
from gemmbench.report.case_results import CaseResult


def roofline_figure(results: Sequence[CaseResult], colours: Mapping[str, str]) -> Figure:
    dtypes = list(dict.fromkeys(result.case.problem.dtype for result in results))
    across = min(4, len(dtypes))
    down = cdiv(len(dtypes), across)
    figure = Figure(figsize=(max(6.5, 3.6 * across), 1 + 3.1 * down), layout="constrained")
    peaks = published_peaks(results[0].ranking[0]["device"])
    for place, dtype in enumerate(dtypes, 1):
        axes = figure.add_subplot(down, across, place)
        part = [result for result in results if result.case.problem.dtype == dtype]
        intensities = [result.case.problem.flops / result.case.problem.bytes_moved for result in part]
        for name, colour in colours.items():
            points = [
                (x, row["tflops"])
                for x, r in zip(intensities, part, strict=True)
                for row in r.ranking
                if row["provider"] == name
            ]
            if points:
                axes.plot(*zip(*points, strict=True), "o", markersize=4, color=colour, alpha=0.8)
        if peaks and (peak := peaks.tflops(part[0].case.problem.recipe.math)):
            ridge = peak * 1e3 / peaks.gbps
            xs = [min(ridge, *intensities) / 2, ridge, max(ridge, *intensities) * 2]
            axes.plot(xs, [min(peak, x * peaks.gbps / 1e3) for x in xs], color="black", linewidth=1)
            axes.text(
                0.97,
                0.04,
                f"published:\n{peaks.gbps:,.0f} GB/s\n{peak:,.0f} TFLOPS",
                transform=axes.transAxes,
                ha="right",
            )
        axes.set(xscale="log", yscale="log", title=dtype, xlabel="FLOPs a byte", ylabel="TFLOPS")
        axes.grid(alpha=0.25)
    return figure
