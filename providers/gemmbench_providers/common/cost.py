"""The cost model of the warp-specialised kernels on Hopper, which both languages lay out alike.

Its constants are least-squares fits to thousands of timings of tiles and splits on an H200, over some 30
weight shapes; only the term for power is set by hand. It is meant to rank configs: the times themselves are
good to about 10%.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from gemmbench import GROUP_ALIGNMENT, Device, Problem, cdiv
from gemmbench_providers.common.elements import CACHE_LINE_BITS, promotes
from gemmbench_providers.common.schedule import MMA_M, MOST_PARTS, Schedule, products_in_flight

TUNED_TILINGS = 12
"""How many of the model's best the tuner tries."""
DECODE_ROWS = 64
"""Up to this M, the time is that of reading the weights."""

_CLOCKS_PER_US = 1860
_LAUNCH_US = 1.8
_SHARE_OF_PEAK_BANDWIDTH = 0.84
_USUAL_GBPS = 3352  # for a Hopper card whose name is not known
_TILE_ELEMENTS = 128 * 128  # the size to which the times of the epilogue and the reduction refer


class Tile(NamedTuple):
    rows: int
    n_subs: tuple[int, ...]
    """The width of each wgmma across the tile."""
    direct_stores: bool = False
    """Whether a subtile is too narrow to leave by TMA."""
    clusters: bool = False
    """Whether its parts can be summed in a cluster's shared memory, and not only in L2."""

    @property
    def width(self) -> int:
        return sum(self.n_subs)


def ranked(problem: Problem, device: Device, tiles: Iterable[Tile]) -> list[tuple[Tile, int]]:
    """Each tile with each split of K that is worth a look, fastest first."""
    options = [
        (tile, parts)
        for tile in tiles
        if tile.rows - MMA_M < problem.m
        and _leaves_registers(problem, tile)
        and (_suits_groups(problem, tile) if problem.groups else _suits_waves(problem, device, tile))
        for parts in _splits(problem, device, tile)
    ]
    estimate = _grouped_us if problem.groups else _dense_us
    return sorted(options, key=lambda option: estimate(problem, device, *option))


def beyond_decode(problem: Problem, device: Device) -> bool:
    """Whether a decode kernel, with its 64 columns a block and at most 16 parts, would be the slower."""
    blocks = cdiv(problem.n, 64)
    leaves_sms_idle = 16 * blocks < 0.7 * device.sm_count and problem.k > 16 * 1024
    # With many rows, an SM holds three of its blocks at most, and a second wave leaves the memory idle.
    second_wave = problem.m > DECODE_ROWS // 2 and blocks > 3 * device.sm_count
    return problem.m > DECODE_ROWS or bool(problem.groups) or leaves_sms_idle or second_wave


def _leaves_registers(problem: Problem, tile: Tile) -> bool:
    """Beside the sums of a larger tile, gelu's terms spill."""
    return problem.activation != "gelu" or tile.rows * tile.width <= 2 * _TILE_ELEMENTS


def _suits_groups(problem: Problem, tile: Tile) -> bool:
    """Odd sizes serve to fill the last wave, and with groups the number of tiles is not known."""
    return GROUP_ALIGNMENT % tile.rows == 0 and tile.width % 64 == 0 and tile.width >= min(128, problem.n)


def _suits_waves(problem: Problem, device: Device, tile: Tile) -> bool:
    """Odd tiles serve to fill one or two waves. Over more, they are some 5% slower than the model says."""
    small = problem.m * problem.n < 3 * device.sm_count * _TILE_ELEMENTS or problem.m <= 3 * MMA_M
    if small or 1.8 <= _tiles(problem, tile) / device.sm_count <= 2:
        return True
    cuts_scales = problem.recipe.b_scaling == "block" and tile.width % 64
    return tile.rows != 3 * MMA_M and tile.rows * tile.width <= 2 * _TILE_ELEMENTS and not cuts_scales


def _tiles(problem: Problem, tile: Tile) -> int:
    return cdiv(problem.m, tile.rows) * cdiv(problem.n, tile.width)


def _steps(problem: Problem) -> int:
    return cdiv(problem.k * problem.recipe.a_format.bits, CACHE_LINE_BITS)


def _schedule(problem: Problem, device: Device, tile: Tile, parts: int) -> Schedule:
    return Schedule.of(_tiles(problem, tile), _steps(problem), device.sm_count, parts)


def _splits(problem: Problem, device: Device, tile: Tile) -> list[int]:
    most = 1 if problem.groups else _schedule(problem, device, tile, MOST_PARTS).parts
    # After whole waves, finer parts cost more in their reduction than they take off the tail.
    if _tiles(problem, tile) > device.sm_count:
        most = min(most, 16)
    return sorted({min(most, parts) for parts in (1, 2, 3, 4, 5, 8, 16, 32, most)})


def overlapped(*times: float) -> float:
    """Work that runs side by side takes the longest time, and somewhat more where others come close."""
    return sum(time**4 for time in times) ** 0.25


def _step_us(problem: Problem, tile: Tile, rows: int, busy_share: float) -> float:
    """128 bytes of K, for a tile that has `rows` real rows."""
    m_subs, width = cdiv(rows, MMA_M), tile.width
    tensor_cores = 2 * m_subs * width
    # Each wgmma reads its subtiles of A and B, and TMA writes the stage. Scales add to both.
    lines = m_subs * (MMA_M * len(tile.n_subs) + width) + rows + width
    shared_memory = 0.77 * lines + 65 * m_subs * promotes(problem)
    # With scales, a warpgroup waits for the products that it has queued before it starts more.
    own_warpgroup = 2 * width + 268 * promotes(problem) / products_in_flight(problem, tile.rows, width)
    l2 = 1.72 * (rows + width) * busy_share
    return overlapped(tensor_cores, shared_memory, own_warpgroup, l2) / _CLOCKS_PER_US


def _store_us(tile: Tile, rows: int) -> float:
    return rows * tile.width / _TILE_ELEMENTS + 0.32 * tile.direct_stores * cdiv(rows, MMA_M)


def memory_us(size: float, device: Device) -> float:
    return size / (_SHARE_OF_PEAK_BANDWIDTH * 1e3 * (device.peaks.gbps if device.peaks else _USUAL_GBPS))


def _dense_us(problem: Problem, device: Device, tile: Tile, parts: int) -> float:
    schedule = _schedule(problem, device, tile, parts)
    rows, steps = min(tile.rows, max(problem.m, 16)), _steps(problem)  # a warp's 16 rows cost as much as one
    waves, store = cdiv(schedule.whole_tiles, device.sm_count), _store_us(tile, rows)
    if schedule.split_tiles:
        busiest, earlier_tiles = waves * steps + cdiv(steps, schedule.parts), waves
        size = rows * tile.width / _TILE_ELEMENTS
        last = 1.22 + 3.26 * size + 0.054 * schedule.parts  # the reduction
        if tile.clusters and schedule.fits_clusters(device.sm_count):
            last = 0.28 + (1.27 + 0.25 * schedule.parts) * size
    else:
        busiest, earlier_tiles, last = waves * steps, waves - 1, 0.76 * store
    step = _step_us(problem, tile, rows, schedule.programs / device.sm_count)
    # The two SMs of a TPC share their way to memory, and fetch their share of each cold tile of weights.
    neighbours = 2 if 2 * schedule.programs > device.sm_count else 1
    step = overlapped(step, 2.11 * tile.width * neighbours / cdiv(problem.m, tile.rows) / _CLOCKS_PER_US)
    if _tiles(problem, tile) > device.sm_count:  # in a long run, the power spent on loads lowers the clock
        step *= 0.75 + 21 * (1 / tile.rows + 1 / tile.width)
    work = busiest * step + earlier_tiles * store
    # Cold weights that several SMs ask for arrive more slowly than those with one reader.
    sharing = 1 if problem.m <= tile.rows else 1.15 if tile.rows == MMA_M else 1.09
    memory = memory_us(sharing * problem.input_bytes + problem.output_bytes, device)
    return _LAUNCH_US + overlapped(work, memory) + last


def _shares(problem: Problem) -> tuple[float, float]:
    """The groups that get rows, and how many each. Only the device knows, so this is for a random router."""
    assert problem.groups
    used = problem.groups.count * -math.expm1(-problem.m / problem.groups.count)
    return used, problem.m / used


def expected_tile_rows(problem: Problem, height: int) -> float:
    if not problem.groups:
        return cdiv(problem.m, height)
    used, mean = _shares(problem)
    return used * max(1, mean / height + 0.5)  # a group's last tile is half full


def _grouped_us(problem: Problem, device: Device, tile: Tile, _parts: int) -> float:
    (used, mean), tile_rows = _shares(problem), expected_tile_rows(problem, tile.rows)
    rows = min(tile.rows, math.ceil(2 * mean))
    each = _steps(problem) * _step_us(problem, tile, rows, 1) + _store_us(tile, rows)
    work = each * tile_rows * cdiv(problem.n, tile.width) / device.sm_count
    memory = memory_us(used * problem.recipe.b_format.data_bytes(problem.n, problem.k), device)
    return _LAUNCH_US + overlapped(work, memory) + each / 2  # the SMs end at different times
