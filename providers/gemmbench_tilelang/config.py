"""How a kernel is built, and whether it can be."""

import math
from dataclasses import asdict, dataclass

from gemmbench import ELEMENTS, SCALE_BLOCK, Config, Device, Problem, cdiv

_COMMON = ("kernel", "block_m", "block_n", "block_k", "threads", "num_stages", "specialize")
_KEYS = {
    "tiled": (*_COMMON, "group_m"),
    "decode": (*_COMMON, "split_k"),
    "sparse": (*_COMMON, "group_m", "operands"),
    "persistent": (*_COMMON[:-1], "group_m", "multicast", "out_stages"),
}
KERNELS = tuple(_KEYS)
SLAB = 64
"""The rows of one matrix instruction on Hopper."""
_MOST_SUMS = 192  # of a thread's 232 registers; with more, ptxas runs the matrix instructions one at a time
_MOST_BLOCKS = 65535  # along a grid's second and third dimensions


def meta_word(problem: Problem) -> int:
    """The bits of 2:4 metadata that the sparse instruction takes from a row at a time."""
    return 32 // ELEMENTS[problem.recipe.a].size


@dataclass(frozen=True)
class Tiling:
    kernel: str
    block_m: int
    block_n: int
    block_k: int
    threads: int = 128
    num_stages: int = 3
    specialize: bool = True
    """Give the loads to a warpgroup of their own, through TMA."""
    split_k: int = 1
    group_m: int = 8
    operands: str = "ss"
    multicast: str = "none"
    """The operand, a or b, that two of the persistent kernel's blocks share."""
    out_stages: int = 2
    """The persistent kernel's buffers for the output, each 128 bytes wide."""

    @property
    def pair(self) -> tuple[int, int]:
        """The tiles down and across that a cluster of blocks takes together."""
        return {"a": (1, 2), "b": (2, 1)}.get(self.multicast, (1, 1))

    @property
    def scale_span(self) -> int:
        """Runs of this many columns have one block scale, wherever a tile starts."""
        return math.gcd(self.block_n, SCALE_BLOCK)

    @property
    def scale_slots(self) -> int:
        """A tile's runs, padded to the 16 bytes that TMA moves."""
        return cdiv(self.block_n // self.scale_span, 4) * 4

    def as_config(self) -> Config:
        """The values that matter to this kernel."""
        values = asdict(self)
        return {key: values[key] for key in _KEYS[self.kernel]}

    def steps(self, problem: Problem) -> int:
        """The steps along K that one block takes."""
        return cdiv(problem.k, self.block_k * self.split_k)

    def tiles(self, problem: Problem) -> int:
        """With multicast, an odd tile out gets a partner past the edge."""
        down, across = self.pair
        clusters = cdiv(problem.m, down * self.block_m) * cdiv(problem.n, across * self.block_n)
        return problem.batch * clusters * down * across

    def blocks(self, problem: Problem, device: Device) -> int:
        """The persistent kernel's grid."""
        return min(self.tiles(problem), device.sm_count - device.sm_count % math.prod(self.pair))

    def shared_bytes(self, problem: Problem) -> int:
        a_size, b_size = (ELEMENTS[element].size for element in (problem.recipe.a, problem.recipe.b))
        a, b = self.block_m * self.block_k * a_size, self.block_n * self.block_k * b_size
        stage = (a // 2 + self.block_m * self.block_k // 8 if problem.sparse else a) + b
        widened = 2 * b if a_size != b_size else 0
        scales = max(128, 4 * self.block_m) if problem.recipe.a_scaling == "block" else 0
        if self.kernel == "persistent":
            scales = cdiv(self.num_stages * scales, 1024) * 1024 + 1024 * bool(scales)
            return self.num_stages * stage + scales + self.out_stages * self.threads // 2 * 128 + 1024
        return self.num_stages * (stage + scales) + widened + 1024

    def invalid(self, problem: Problem, device: Device) -> str | None:
        if problem.sparse != (self.kernel == "sparse"):
            return "2:4 problems, and only they, run on the sparse kernel"
        if min(self.num_stages, self.split_k, self.group_m) < 1:
            return "num_stages, split_k and group_m must be positive"
        if self.threads not in (128, 256, 384, 512):
            return f"threads must be 128, 256, 384 or 512, not {self.threads}"
        if self.operands not in ("ss", "rs", "sr", "rr"):
            return f"operands must be ss, rs, sr or rr, not {self.operands}"
        long, short = ("block_n", "block_m") if self.kernel == "decode" else ("block_m", "block_n")
        depth = 32 // ELEMENTS[problem.recipe.a].size * (2 if problem.sparse else 1)
        for key, multiple in ((long, 64), (short, 8), ("block_k", depth)):
            if getattr(self, key) < 1 or getattr(self, key) % multiple:
                return f"{key} must be a positive multiple of {multiple}, the matrix instruction's size"
        if (needed := self.shared_bytes(problem)) > device.shared_memory:
            return f"the config needs {needed} bytes of shared memory; the limit is {device.shared_memory}"
        if self.kernel == "persistent":
            return self._invalid_persistent(problem, device)
        if problem.recipe.b_scaling == "block" and (SCALE_BLOCK % self.block_n or SCALE_BLOCK % self.block_k):
            return f"with block scales, block_n and block_k must divide {SCALE_BLOCK}"
        if (
            max(problem.batch, cdiv(problem.n if self.kernel == "decode" else problem.m, getattr(self, long)))
            > _MOST_BLOCKS
        ):
            return f"the grid is limited to {_MOST_BLOCKS} tiles down, and as many batch items"
        if self.kernel == "decode":
            if (
                problem.layout != "nt"
                or problem.m > self.block_m
                or problem.batch > 1
                or problem.dtype == "bf16_fp8"
            ):
                return (
                    "the decode kernel needs layout nt, M <= block_m, one batch item and like operand types"
                )
            if self.block_n % (self.threads // 2):
                return "the decode kernel needs 64 columns for each 128 threads"
        return None

    def _invalid_persistent(self, problem: Problem, device: Device) -> str | None:
        if device.capability != 90:
            return "the persistent kernel needs sm_90"
        if problem.layout != "nt" or problem.batch > 1 or problem.accumulate:
            return "the persistent kernel needs layout nt and one batch item, and cannot accumulate"
        if problem.dtype in ("tf32", "bf16_fp8"):
            return f"the persistent kernel does not take {problem.dtype}"
        if self.multicast not in ("none", "a", "b"):
            return f"multicast must be none, a or b, not {self.multicast}"
        if not (1 <= self.out_stages <= 8 and 2 <= self.num_stages <= 8):
            return "the persistent kernel needs out_stages from 1 to 8, and num_stages from 2 to 8"
        if self.threads not in (128, 256) or self.block_m % (self.threads // 2) or self.block_m > 256:
            return (
                "the persistent kernel needs 128 or 256 threads, and up to 256 rows, a multiple of half that"
            )
        if self.block_k * ELEMENTS[problem.recipe.a].size != 128:
            return "the persistent kernel takes 128 bytes of K at a time"
        narrowest = 128 // ELEMENTS[problem.out_dtype].size
        if self.block_n % 16 or not narrowest <= self.block_n <= 256:
            return f"block_n must be a multiple of 16 from {narrowest} to 256"
        slabs = self.block_m // (self.threads // 2) + problem.recipe.scaled
        if slabs * self.block_n // 2 > _MOST_SUMS:
            return "the tile's sums do not fit in the registers"
        return problem.misaligned()
