"""The cost model of the warp-specialised kernels on Hopper, which both languages lay out alike."""

from collections.abc import Iterable
from typing import NamedTuple

from gemmbench import Device, Problem, cdiv
from gemmbench_kernels.elements import CACHE_LINE_BITS
from gemmbench_kernels.schedule import MOST_PARTS, SLAB, Schedule

TUNED_TILINGS = 12
"""How many of the model's best the tuner tries."""

_CLOCKS_PER_US = 1860


class Tile(NamedTuple):
    rows: int
    strips: tuple[int, ...]
    """The width of each wgmma across the tile."""


def ranked(problem: Problem, device: Device, tiles: Iterable[Tile]) -> list[tuple[Tile, int]]:
    """Each tile with each split of K that is worth a look, fastest first."""
    options = [
        (tile, parts)
        for tile in tiles
        if tile.rows - SLAB < problem.m
        for parts in _splits(problem, device, tile)
    ]
    return sorted(options, key=lambda option: estimate_us(problem, device, *option))


def _steps(problem: Problem) -> int:
    return cdiv(problem.k * problem.recipe.a_format.bits, CACHE_LINE_BITS)


def _tiles(problem: Problem, tile: Tile) -> int:
    groups = problem.groups.count if problem.groups else 1
    return groups * cdiv(problem.m, groups * tile.rows) * cdiv(problem.n, sum(tile.strips))


def _splits(problem: Problem, device: Device, tile: Tile) -> list[int]:
    if problem.groups:
        return [1]
    most = Schedule.of(_tiles(problem, tile), _steps(problem), device.sm_count, MOST_PARTS).parts
    return sorted({min(most, parts) for parts in (1, 2, 3, 4, 8, 16, 32, most)})


def estimate_us(problem: Problem, device: Device, tile: Tile, parts: int) -> float:
    groups = problem.groups.count if problem.groups else 1
    width, rows, steps = sum(tile.strips), min(tile.rows, cdiv(problem.m, groups)), _steps(problem)
    slabs, scaled = cdiv(rows, SLAB), problem.recipe.scaled
    schedule = Schedule.of(_tiles(problem, tile), steps, device.sm_count, parts)
    clocks = max(
        2 * slabs * width * (1.44 if scaled else 1),
        0.93 * (slabs * (SLAB * len(tile.strips) + width) + rows + width),
        2 * width + (300 if scaled else 130),
    )
    waves = cdiv(schedule.whole_tiles, device.sm_count)
    busy = waves * steps + (cdiv(steps, schedule.parts) if schedule.split_tiles else 0)
    area = rows * width / 16384
    reduction = 0.85 + 3.9 * area + 0.09 * schedule.parts if schedule.split_tiles else 0
    main = busy * clocks / _CLOCKS_PER_US + max(0, waves - 1) * 0.9 * area
    return 2.7 + max(main, problem.bytes_moved / 3.95e6) + 0.9 * area + reduction
