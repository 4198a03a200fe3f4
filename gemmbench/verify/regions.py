"""Put into words where the wrong elements of an output lie."""

from collections.abc import Iterator, Sequence

import torch

from gemmbench.core.errors import in_words
from gemmbench.core.problem import Problem

TILES = (8, 16, 32, 64, 128, 256)
_MOST_SPANS = 4
_LONGEST_PERIOD = 256


def spans(indices: Sequence[int]) -> str:
    """Sorted numbers as `0-3, 8, 12-15`."""
    runs: list[list[int]] = []
    for index in indices:
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    texts = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    return ", ".join(texts if len(texts) <= _MOST_SPANS else [*texts[: _MOST_SPANS - 1], "...", texts[-1]])


def steps_ending_at(start: int, size: int) -> str:
    """The tile sizes whose last, partial tile of `size` begins at `start`, as `16 or 32`."""
    return in_words([tile for tile in TILES if size % tile and size // tile * tile == start])


def _indices(flags: torch.Tensor) -> list[int]:
    return flags.nonzero().flatten().tolist()


def _lines(flags: torch.Tensor, noun: str) -> str:
    indices = _indices(flags)
    if len(indices) == len(flags) > 1:
        return f"all {len(flags)} {noun}s"
    return f"{noun}{'s' * (len(indices) > 1)} {spans(indices)} of {len(flags)}"


def where(wrong: torch.Tensor, problem: Problem) -> tuple[str, list[str]]:
    """The rows and columns of a mask [batch * stored rows, columns], and any patterns in them."""
    places = []
    if problem.groups:
        bounds = zip(problem.groups.starts, problem.groups.rows, strict=True)
        places.append(_lines(torch.stack([wrong[at : at + rows].any() for at, rows in bounds]), "group"))
    elif problem.batch > 1:
        items = wrong.unflatten(0, (problem.batch, -1))
        places.append(_lines(items.flatten(1).any(1), "batch item"))
        wrong = items.any(0)
    if edges := _both_edges(wrong):
        rows, columns = edges
        places.append(f"{_lines(rows, 'row')}, and in the other rows {_lines(columns, 'column')}")
    else:
        rows, columns = wrong.any(1), wrong.any(0)
        places += [_lines(rows, "row"), _lines(columns, "column")]
    patterns = [*_patterns(rows, "row"), *_patterns(columns, "column"), *_spill(rows, columns)]
    return "; ".join(places), patterns


def _both_edges(wrong: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor] | None:
    """Whole rows and whole columns together, which would otherwise read as all of both."""
    right = ~wrong
    spared_rows, spared_columns = right.sum(1), right.sum(0)
    rows, columns = spared_rows <= spared_rows.max() // 4, spared_columns <= spared_columns.max() // 4
    explained = not wrong[~rows][:, ~columns].any() and not (rows.all() or columns.all())
    return (rows, columns) if explained and rows.any() and columns.any() else None


def _patterns(flags: torch.Tensor, noun: str) -> Iterator[str]:
    indices, size = _indices(flags), len(flags)
    first, count = indices[0], len(indices)
    if count == size:
        return
    if first + count == size:
        if tiles := steps_ending_at(first, size):
            yield f"These {noun}s are the last, partial tile, if a tile has {tiles} {noun}s."
        elif count in TILES and first % count == 0:
            yield f"These {noun}s are the last tile, if a tile has {count} {noun}s."
        elif first in TILES:
            yield f"Only the first tile of {first} {noun}s is right."
        return
    for period in range(2, min(_LONGEST_PERIOD, size // 2) + 1):
        if count >= 3 and torch.equal(flags[period:], flags[:-period]):
            repeated = spans([index for index in indices if index < period])
            yield (
                f"Every other {noun} is wrong."
                if period == 2
                else f"The same {noun}s of every {period} are wrong: {repeated}."
            )
            return


def _spill(rows: torch.Tensor, columns: torch.Tensor) -> Iterator[str]:
    """What a tile stores beyond the end of a row lands on the start of the next."""
    width, n = len(_indices(columns)), len(columns)
    tiles = in_words([tile for tile in TILES if -n % tile == width])
    if tiles and width < n and columns[:width].all() and not rows[0]:
        yield (
            f"A last tile of {tiles} columns reaches {width} past N={n}, onto the start of the next row: "
            "its store lacks a mask on the columns."
        )
