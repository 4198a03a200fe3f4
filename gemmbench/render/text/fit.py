"""What `tune --fit` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from gemmbench.render.blocks import Blocks, Heading, Paragraph, Table


def fit_blocks(rows: Sequence[Mapping[str, Any]]) -> Blocks:
    yield Heading(f"Cost models fitted to {rows[0]['device']}")
    cells = [
        [
            row["provider"],
            str(row["problems"]),
            str(row["timings"]),
            f"{row['first_mean']:.1%}",
            f"{row['first_worst']:.1%}",
        ]
        for row in rows
    ]
    yield Table(["provider", "problems", "timings", "first choice, mean", "worst"], cells)
    yield Paragraph(
        "The first choice is the one before this fit, as a share of the fastest timed config's speed. "
        "Later runs on this model of card use the new coefficients."
    )
