"""Which dtype is fastest at which M, in words."""

import itertools
from collections.abc import Sequence
from functools import partial

from gemmbench.analysis.dtype_choice import DtypeChoice
from gemmbench.analysis.naming import count_text, time_text
from gemmbench.render.blocks import Blocks, Heading, Paragraph, Table
from gemmbench.render.wording import winners_text

SPEED_ONLY = "This is speed only: it says nothing of a model's accuracy in each dtype."
UNQUANTISED = "Timed without quantising A"
_MOST_SHAPES = 8


def dtype_blocks(choices: Sequence[DtypeChoice], everything: bool = False) -> Blocks:
    """A few lines for each shape, and its table if it is the only one or `everything` is asked for."""
    if not choices:
        return
    yield Heading("Which dtype at which M")
    shown = choices if everything else choices[:_MOST_SHAPES]
    several_suites, alike = len({choice.suite for choice in shown}) > 1, dict[str, list[str]]()
    for choice in shown:
        title, text = f"{choice.suite}: " * several_suites + choice.title, " ".join(dtype_lines(choice))
        if everything or len(choices) == 1:
            yield Paragraph(f"the fastest provider, and the gain over {choice.baseline}", lead=f"{title}: ")
            yield dtype_table(choice)
            yield Paragraph(text)
        else:
            alike.setdefault(text, []).append(title)
    for text, titles in alike.items():
        yield Paragraph(text, lead=f"{', '.join(titles)}: ")
    if left_out := len(choices) - len(shown):
        yield Paragraph(f"... and {count_text(left_out, 'more shape')}; see compare --all or report.")
    yield Paragraph(SPEED_ONLY)


def dtype_table(choice: DtypeChoice) -> Table:
    """A cell has the fastest providers, and their gain or else their time."""

    def cell(dtype: str, m: int) -> str:
        if not (row := choice.best(dtype, m)):
            return "-"
        gain = dtype != choice.baseline and choice.gain(dtype, m)
        figure = f"{gain:.2f}x" if gain else time_text(row["latency_us"]) + " us"
        return f"{winners_text(choice.results[dtype][m].winners)} {'*' * bool(row['flags'])}{figure}"

    rows = [[dtype, *(cell(dtype, m) for m in choice.sizes)] for dtype in choice.results]
    return Table(["dtype", *(f"M={m}" for m in choice.sizes)], rows)


def dtype_lines(choice: DtypeChoice) -> list[str]:
    """Where the order changes. A dtype is named alone only where it beats every other."""

    def fastest(m: int) -> str:
        dtypes = choice.fastest(m)
        text = winners_text([choice.results[dtype][m].ranking[0] for dtype in dtypes], dtypes)
        return text + " (a tie)" * (" = " in text)

    leads = [f"{text} at {_span(list(ms))}" for text, ms in itertools.groupby(choice.sizes, fastest) if text]
    slower: dict[str, list[str]] = {}
    for dtype in choice.results:
        runs = itertools.groupby(choice.sizes, partial(choice.loses, dtype))
        if spans := " and ".join(_span(list(sizes)) for loses, sizes in runs if loses):
            slower.setdefault(spans, []).append(dtype)
    lists = {
        "Fastest": "; ".join(leads),
        f"Slower than {choice.baseline}": "; ".join(f"{', '.join(d)} at {at}" for at, d in slower.items()),
        UNQUANTISED: ", ".join(choice.unquantised),
    }
    return [f"{what}: {text}." for what, text in lists.items() if text]


def _span(sizes: Sequence[int]) -> str:
    return f"M={sizes[0]}" + f" to {sizes[-1]}" * (len(sizes) > 1)
