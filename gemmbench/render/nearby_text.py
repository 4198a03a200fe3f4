"""What `--nearby` found."""

from collections.abc import Sequence

from gemmbench.analysis.naming import count_text
from gemmbench.analysis.nearby import nearby_sizes
from gemmbench.analysis.winners import CaseResult
from gemmbench.render.blocks import Blocks, Heading, Paragraph, Table
from gemmbench.render.wording import starred_time, winners_text
from gemmbench.store.reader import Run
from gemmbench.suite.nearby import MULTIPLES, padded_cases


def nearby_blocks(run: Run, results: Sequence[CaseResult], baseline: str) -> Blocks:
    if not run.has_nearby:
        return
    nearby = nearby_sizes(results, baseline)
    yield Heading("Padded sizes that take less time")
    if not nearby.faster:
        if any(padded_cases(result.case) for result in nearby.asked):
            yield Paragraph(f"None is clearly faster, of {count_text(nearby.compared, 'size')} with a time.")
        else:
            yield Paragraph(f"None: every N and K is already a multiple of {MULTIPLES[-1]}.")
        return
    rows = [
        [
            str(asked.case),
            " ".join(
                f"{side.upper()}={size}"
                for side in "nk"
                if (size := getattr(padded.case.problem, side)) != getattr(asked.case.problem, side)
            ),
            winners_text(padded.winners),
            *(starred_time(result.ranking[0]) for result in (asked, padded)),
            *(f"{gain:.2f}x" if gain else "-" for gain in gains),
        ]
        for asked, padded, *gains in nearby.faster
    ]
    headers = ["problem", "padded to", "fastest", "us", "padded us", "gain", f"in {baseline}"]
    yield Table(headers, rows, left=3, keys=3)
    yield Paragraph(
        f"{len(rows)} of {count_text(nearby.compared, 'padded size')}. The gain is between each size's "
        f"fastest provider, and the last column is for {baseline} alone."
    )
