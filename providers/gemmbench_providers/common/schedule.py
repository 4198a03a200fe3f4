"""How a persistent kernel shares its tiles among the SMs."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from gemmbench import GROUP_ALIGNMENT, Problem, cdiv
from gemmbench_providers.common.elements import promotes

MMA_M = 64
"""The rows of one wgmma."""
HEIGHTS = (MMA_M, 2 * MMA_M, 3 * MMA_M, 4 * MMA_M)
DECODE_ROWS = 64
"""Up to this M, the time is that of reading the weights."""
MOST_PARTS = 128
MOST_STAGES = 12
MOST_PRODUCTS = 4
LARGEST_CLUSTER = 8
BAND_ROWS = 2048
"""A wave of tiles in a band of this many rows is about square, and so reads least."""
QUOTIENTS = 2**19
"""The schedulers divide in floating point, which is exact for quotients below this."""


class SplitKMode(Enum):
    """How the parts of a tile's K become one sum. All add them in a fixed order, so the bits repeat."""

    NONE = auto()
    LAST_ARRIVER = auto()
    """Each part stores its partial sums and counts itself. The last to arrive sums them all. None waits."""
    CLUSTER = auto()
    """The parts are one cluster, which the hardware runs together, and sum through its shared memory."""
    SHARED = auto()
    """If all parts are running before the first arrives, they wait for each other, and each sums a share.

    Otherwise the last to arrive sums all shares. So a part only ever waits for blocks that hold an SM, and
    those wait for nothing before they arrive: the kernel ends on any share of the card.

    One counter decides. Its lowest byte counts the parts that have checked in, and the next byte those that
    have arrived. Part 0 adds 1 - parts and every other part 1, so a byte is zero only for none or all, and
    needs no reset. A part is late if another had arrived when it checked in. It then adds 1 to the upper
    half as it arrives, which tells the others that some part may have left without waiting.
    """


class Schedule(NamedTuple):
    """Whole tiles fill whole waves. Each tile of the last wave is split along K into `parts`."""

    programs: int
    whole_tiles: int
    split_tiles: int
    parts: int

    @classmethod
    def of(cls, tiles: int, steps: int, sms: int, most_parts: int) -> "Schedule":
        """There are never more parts than SMs, so each program's last item is its only split one."""
        tail = tiles % sms
        parts = min(most_parts, steps, sms // tail) if tail else 1
        tail *= parts > 1
        return cls(min(sms, tiles + tail * (parts - 1)), tiles - tail, tail, parts)

    @property
    def items(self) -> int:
        return self.whole_tiles + self.split_tiles * self.parts

    def fits_clusters(self, sms: int) -> bool:
        """Whether every tile is split, and its parts can be a cluster with all clusters running at once."""
        return not self.whole_tiles and 0 < self.split_tiles <= clusters_at_once(sms, self.parts)


def clusters_at_once(sms: int, size: int) -> int:
    """With one block on an SM. A cluster lies within a GPC: most have 16 or 18 SMs, and one may have 10.

    A few SMs are left over, since grids that need the very last place were measured to be a quarter slower.
    """
    if size <= 2:
        return sms // size
    return 16 // size * (sms - 16) // 16 if size <= LARGEST_CLUSTER else 0


def splits(most: int) -> list[int]:
    """The numbers of parts that are worth a look, where `most` would fill the card."""
    return sorted({max(1, min(parts, most)) for parts in (1, 2, 3, 4, 6, 8, 16, 32)})


def worth_a_tile(problem: Problem, block_m: int, block_n: int) -> bool:
    """For a warp-specialised kernel. Beside the sums of a larger tile, gelu's terms spill.

    Odd sizes serve to fill the last wave, and with groups the number of tiles is not known.
    """
    if problem.groups and (GROUP_ALIGNMENT % block_m or block_n % 64):
        return False
    return block_m - MMA_M < problem.m and (problem.activation != "gelu" or block_m * block_n <= 128 * 256)


def deepest_pipeline(fits: Callable[[int, int], bool]) -> tuple[int, int]:
    """The stages of the operands and of the output that `fits` allows. The first five come before a second
    buffer for the output, and that before the rest."""
    with_one, with_two = (
        next((stages for stages in range(MOST_STAGES, 2, -1) if fits(stages, buffers)), 2)
        for buffers in (1, 2)
    )
    return (with_two, 2) if with_two >= min(with_one, 5) else (with_one, 1)


def products_in_flight(problem: Problem, rows: int, width: int, most: int = MOST_PRODUCTS) -> int:
    """How many steps' products a warpgroup queues before it adds the first, as far as its registers go."""
    if not promotes(problem) or rows > 3 * MMA_M:
        return 1
    accumulators = (128 if rows == 3 * MMA_M else 192) // (width // 2)
    return max(1, min(most, MOST_PRODUCTS, accumulators - 1))


def too_many_tiles(problem: Problem, block_m: int, block_n: int, block_k: int) -> str | None:
    if max(problem.m // block_m, problem.n // block_n, problem.k // block_k) >= QUOTIENTS:
        return f"the scheduler takes fewer than {QUOTIENTS:,} tiles along each of M, N and K"
    return None


def tile_rows(problem: Problem, block_m: int) -> int:
    """For groups this is a bound, since only the device knows how the rows are shared."""
    return min(problem.m, cdiv(problem.m, block_m) + (problem.groups.count - 1 if problem.groups else 0))


def misaligned_groups(problem: Problem) -> str | None:
    """A wgmma's 64 rows are stored whole, so they must not reach into the next group."""
    if problem.groups and problem.groups.kind == "packed":
        return "packed groups can start within a tile, which only the tiled kernel allows"
    return None
