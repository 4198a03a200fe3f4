"""A comparison for a terminal."""

from typing import TYPE_CHECKING

from rich.console import Console

from gemmbench.report.comparison import MEAN_HEADERS, side_by_side
from gemmbench.report.terminal import (
    print_compiler_output,
    print_dtypes,
    print_flags,
    print_table,
    print_totals,
    say,
)

if TYPE_CHECKING:
    import pandas as pd


def print_comparison(console: Console, comparison: "pd.DataFrame") -> None:
    view = side_by_side(comparison)
    say(console, view.title, "bold")
    for line in view.legend:
        say(console, line)
    if view.rows:
        times = range(2, len(view.headers), 2)
        print_table(
            console, view.headers, view.rows, optional=[times], note="The other times are in results.csv."
        )
    print_flags(console, view.flags)
    for line in view.left_out:
        say(console, line)
    print_compiler_output(console, comparison.attrs["providers"])
    say(console, f"\n{view.means_title}", "bold")
    print_table(console, MEAN_HEADERS, view.means, left=2, keys=2)
    print_dtypes(console, comparison.attrs["dtypes"])
    print_totals(console, comparison.attrs["totals"])
    say(console, f"Results: {comparison.attrs['path']}")
