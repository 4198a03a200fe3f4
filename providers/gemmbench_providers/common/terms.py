"""The terms of a tiled GEMM's time, from how its kernel spreads the work. `cost` says how they combine."""

import math
from typing import NamedTuple

from gemmbench import ELEMENTS, Device, Problem, cdiv
from gemmbench_providers.common.cost import Terms
from gemmbench_providers.common.elements import promotes
from gemmbench_providers.common.schedule import MMA_M, Schedule, SplitKMode

# Units, which give the terms the right size before a fit.
CLOCK = 1 / 1800
"""In microseconds."""
_USUAL_GBPS = 3352  # for a card whose name is not known
_TILE = 128 * 128
SMALL = 0.1
"""For an effect that a kernel may not have at all."""


class Grid(NamedTuple):
    """A kernel's blocks. A tile's `height` and `breadth` are as the tensor cores see them."""

    height: int
    breadth: int
    depth: int
    stages: int
    warpgroups: float
    """That multiply one tile."""
    swapped: bool = False
    parts: int = 1
    mode: SplitKMode = SplitKMode.LAST_ARRIVER
    whole_waves: int = 0
    """Of tiles that are not split, before those that are."""
    resident: int = 1
    """How many blocks an SM can hold."""
    sms: int = 0
    """Where clusters leave some unused, how many are left."""
    products: int = 1
    """How many steps a warpgroup queues before it scales the first."""
    pair: tuple[int, int] = (1, 1)
    """The tiles down and across that share their loads."""
    missing_rows: int = 0
    """Those past the end of A that TMA fills with zeros, which it does slowly."""

    def scheduled(self, schedule: Schedule, mode: SplitKMode) -> "Grid":
        """For a persistent kernel."""
        waves = schedule.whole_tiles // schedule.programs if schedule.split_tiles else 0
        return self._replace(parts=schedule.parts, mode=mode, whole_waves=waves)


def memory_us(size: float, device: Device) -> float:
    return size / (1e3 * (device.peaks.gbps if device.peaks else _USUAL_GBPS))


def _groups_used(problem: Problem) -> float:
    """Only the device knows, so this is for a random router."""
    return problem.groups.count * -math.expm1(-problem.m / problem.groups.count) if problem.groups else 1


def expected_tile_rows(problem: Problem, height: int) -> float:
    if not problem.groups:
        return cdiv(problem.m, height)
    used = _groups_used(problem)
    return used * max(1, problem.m / used / height + 0.5)  # a group's last tile is half full


def terms(problem: Problem, device: Device, grid: Grid) -> Terms:
    recipe, sms, parts = problem.recipe, grid.sms or device.sm_count, grid.parts
    block_m, block_n = (grid.breadth, grid.height) if grid.swapped else (grid.height, grid.breadth)
    down, across = expected_tile_rows(problem, block_m), cdiv(problem.n, block_n)
    matrices, (pair_m, pair_n) = problem.batch * _groups_used(problem), grid.pair
    tiles = problem.batch * (down + -down % pair_m * (pair_m > 1)) * (across + -across % pair_n)

    # The busiest SM's share.
    blocks = (tiles - grid.whole_waves * sms) * parts
    turns = max(1, blocks / sms + 0.5) if problem.groups else math.ceil(blocks / sms)
    depth = cdiv(problem.k, grid.depth)
    steps, items = grid.whole_waves * depth + turns * cdiv(depth, parts), grid.whole_waves + turns
    together, busy = min(turns, grid.resident), min(1, tiles * parts / device.sm_count)
    empty = (turns > together) * (-blocks % (sms * together)) / (sms * together)  # of the last wave

    # One step, in lines of 128 bytes.
    rows = min(block_m, problem.m * problem.batch / matrices * (2 if problem.groups else 1))
    a_lines, b_lines = (grid.depth * side.bits / 1024 for side in (recipe.a_format, recipe.b_format))
    height = grid.height if grid.swapped else min(grid.height, cdiv(math.ceil(rows), MMA_M) * MMA_M)
    area, step = height * grid.breadth, steps * CLOCK
    loaded = rows * a_lines + block_n * b_lines
    fetched = rows * a_lines / pair_n + block_n * b_lines / pair_m
    mma = area / 32 * a_lines / (1 + problem.sparse)
    promoted, size = promotes(problem) * step, max(rows, 16) * block_n / _TILE
    sums = size * ELEMENTS[problem.out_dtype].bits / 16
    weights = memory_us(matrices * problem.weight_bytes, device)
    readers = down * problem.batch / matrices
    split = f"serial.{grid.mode.name.lower()}"
    return {
        "tensor.mma": step * mma,
        "tensor.steps": step * 16,
        "shared.left": step * height * a_lines / 2,
        "shared.right": step * area / MMA_M * a_lines / 2,
        "shared.written": step * loaded / 2,
        "shared.promoted": promoted * height / 2,
        "issue.mma": step * mma / grid.warpgroups / together,
        "issue.steps": step * 64 / together,
        "issue.lines": step * 32 * a_lines / together,
        "issue.promoted": promoted * 128 / grid.products / together,
        "issue.sums": promoted * area / 256 / grid.warpgroups / grid.products / together,
        "load.a": step * rows * a_lines,
        "load.b": step * block_n * b_lines,
        "load.cold": step * block_n * b_lines / readers,
        "load.cold_neighbours": step * block_n * b_lines / readers * max(0, 2 * busy - 1),
        "load.missing_rows": step * a_lines * grid.missing_rows,
        "load.missing_columns": step * b_lines * SMALL * (-problem.n % block_n),
        "latency.stages": step * 1024 / together / max(1, grid.stages - 1),
        "between.tiles": (items - together) * SMALL,
        "between.first_steps": (items - 1) * mma * CLOCK,
        "between.stores": (items - 1) * sums,
        "between.row_scales": items * size * SMALL * (recipe.a_scaling == "row"),
        "memory.weights": weights,
        "memory.shared_weights": weights * SMALL * (1 - pair_m / max(readers, pair_m)),
        "memory.idle_sms": weights * SMALL * (1 - busy),
        "memory.uneven": weights * SMALL * max(0, steps * sms * busy / (tiles * depth) - 1),
        "memory.last_wave": weights * SMALL * (turns > together) * (-turns % together) / turns,
        "memory.queues": weights * SMALL * grid.stages * together * block_n * b_lines / 1024,
        "memory.short_reads": weights * SMALL / max(b_lines, 1),
        "memory.inputs": memory_us(problem.batch * problem.m * problem.k * recipe.a_format.bits / 8, device),
        "memory.output": memory_us(problem.output_bytes, device),
        "l2.loads": step * fetched * busy,
        "l2.unshared": step * fetched * busy * (parts > 1) * (1 - grid.whole_waves * depth / steps),
        "serial.launch": 1,
        "serial.first_stage": loaded * CLOCK,
        "serial.last_wave": empty * depth * SMALL * SMALL,
        "serial.stages": grid.stages * SMALL * SMALL,
        "serial.warpgroups": grid.warpgroups * SMALL,
        "serial.blocks": together * busy * SMALL,
        "serial.store": sums * (parts == 1),
        "serial.block_scales": SMALL * (recipe.b_scaling == "block"),
        "serial.groups": SMALL * SMALL * (problem.groups.count if problem.groups else 0),
        split: parts > 1,
        f"{split}_size": (parts > 1) * size * together,
        f"{split}_tile": (parts > 1) * block_m * min(block_n, problem.n) / _TILE,
        f"{split}_parts": (parts > 1) * parts * SMALL,
        f"{split}_sums": (parts > 1) * parts * size * SMALL,
        "factor.busy": busy - 1,
        "factor.last_wave": math.log(steps * sms * busy / (tiles * depth)),
        "factor.power": min(1, step * mma / 256) * fetched / mma,
        "factor.swapped": grid.swapped,
        "factor.8_bits": recipe.a_format.bits == 8,
        "factor.promoted": promotes(problem),
        "factor.swapped_promoted": grid.swapped and promotes(problem),
        "factor.fp32": 4 * (recipe.math == "fp32"),
        "factor.transposed": problem.layout != "nt",
    }


def loading(common: Terms, by_tma: bool) -> Terms:
    """TMA starts later than plain asynchronous copies, but leaves the threads free."""
    return {"serial.tma": SMALL, "factor.tma": 1} if by_tma else {"issue.copies": common["shared.written"]}


def unpacking(problem: Problem, grid: Grid, common: Terms) -> Terms:
    """What a kernel adds to the `common` terms if it widens the weights in registers."""
    pairs = common["tensor.steps"] / 16 * grid.height * grid.depth / 64
    kind = problem.recipe.b.removesuffix("b8")
    return {
        f"unpack.{kind}": pairs,
        f"issue.{kind}": pairs / grid.warpgroups / grid.resident / 2,
        "unpack.few_rows": pairs * SMALL * (grid.breadth <= 16),
        "tensor.unpacking": pairs * SMALL,
    }
