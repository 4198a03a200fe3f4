"""A picture of where outputs are wrong."""

import io
from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from gemmbench.core.dtypes import cdiv
from gemmbench.core.files import write_atomically
from gemmbench.measure.outcome import Diagnosis
from gemmbench.store.ownership import PLOT_METADATA

_MOST_PANELS, _ACROSS = 6, 3
_RIGHT, _NO_NUMBER = "#e8eef4", "#3b1c8c"
_WORST = 1000


def write_picture(path: Path, title: str, diagnoses: Sequence[tuple[str, Diagnosis]]) -> None:
    """A panel for each of the first few problems."""
    shown = diagnoses[:_MOST_PANELS]
    across, down = min(_ACROSS, len(shown)), cdiv(len(shown), _ACROSS)
    reds = ListedColormap(mpl.colormaps["YlOrRd"](np.linspace(0.25, 1, 64)))
    colours = reds.with_extremes(under=_RIGHT, bad=_NO_NUMBER)
    with mpl.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(1.6 + 4 * across, 0.9 + 3 * down), layout="constrained")
        for number, (problem, diagnosis) in enumerate(shown, 1):
            axes, (rows, columns) = figure.add_subplot(down, across, number), diagnosis.shape
            errors = np.array(diagnosis.error_map)
            image = axes.imshow(
                np.ma.masked_where(np.isinf(errors), errors.clip(0.5, _WORST)),
                cmap=colours,
                norm=LogNorm(1, _WORST),
                extent=(0, columns, rows, 0),
                aspect="auto",
                interpolation="nearest",
            )
            axes.set(title=problem[:60], xlabel="column", ylabel="row")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(5, integer=True))
        figure.colorbar(image, ax=figure.axes, label="error, in multiples of the bound", format="%g")
        keys = [Patch(color=_RIGHT, label="right"), Patch(color=_NO_NUMBER, label="never written, or NaN")]
        figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False)
        more = f": the first {len(shown)} of {len(diagnoses)}" if len(diagnoses) > len(shown) else ""
        figure.suptitle(title + more)
        figure.savefig(png := io.BytesIO(), format="png", dpi=100, metadata=PLOT_METADATA)
    write_atomically({path: png.getvalue()})
