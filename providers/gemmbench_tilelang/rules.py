"""Choose a tiling from the problem's shape and the device. Each rule states its hardware reason."""

from dataclasses import replace

from gemmbench import ELEMENTS, Device, Problem, cdiv
from gemmbench_tilelang.config import Tiling

_DECODE_ROWS = 64


def candidates(problem: Problem, device: Device) -> list[Tiling]:
    """The valid tilings worth trying, best guess first; an invalid guess if there is none."""
    kernels = (
        ["sparse"] if problem.sparse else ["decode", "tiled"] if problem.m <= _DECODE_ROWS else ["tiled"]
    )
    guesses = [guess(kernel, problem, device) for kernel in kernels]
    nearby = [near for tiling in guesses for near in _neighbours(tiling)]
    valid = [tiling for tiling in dict.fromkeys(guesses + nearby) if not tiling.invalid(problem, device)]
    return valid or guesses[-1:]


def guess(kernel: str, problem: Problem, device: Device) -> Tiling:
    """The best guess for one kernel."""
    tiling = {"tiled": _tiled, "decode": _decode, "sparse": _sparse}[kernel](problem, device)
    # TMA needs Hopper, and 16-byte rows.
    if device.capability < 90 or problem.misaligned(output=False):
        tiling = replace(tiling, specialize=False)
    while tiling.shared_bytes(problem) > device.shared_memory and tiling.num_stages > 1:
        tiling = replace(tiling, num_stages=tiling.num_stages - 1)
    return tiling


def _block_k(problem: Problem) -> int:
    """128 bytes of K: a full cache line from each row, and the widest shared-memory swizzle."""
    return 128 // ELEMENTS[problem.recipe.a].size


def _tiled(problem: Problem, device: Device) -> Tiling:
    # The largest tile that still gives most SMs one. Scaled types need a second accumulator in registers.
    sizes = [(128, 256), (128, 128), (64, 128), (64, 64)][
        1 if problem.recipe.scaled or device.capability != 90 else 0 :
    ]
    enough = (
        size
        for size in sizes
        if problem.batch * cdiv(problem.m, size[0]) * cdiv(problem.n, size[1]) >= 0.7 * device.sm_count
    )
    block_m, block_n = next(enough, sizes[-1])
    return Tiling(
        "tiled",
        block_m,
        block_n,
        _block_k(problem),
        threads=2 * block_m,
        num_stages=3 if block_n == 256 else 4,
    )


def _decode(problem: Problem, device: Device) -> Tiling:
    tiles = cdiv(problem.n, 64)
    split_k = max(1, min(8, 2 * device.sm_count // tiles, problem.k // 512))
    return Tiling(
        "decode", 8 if problem.m <= 8 else cdiv(problem.m, 16) * 16, 64, 128, num_stages=4, split_k=split_k
    )


def _sparse(problem: Problem, device: Device) -> Tiling:
    wide = problem.recipe.math != "fp8" and cdiv(problem.m, 128) * cdiv(problem.n, 256) >= device.sm_count
    block_n = 256 if wide else min(128, 1 << max(3, (problem.n - 1).bit_length()))
    block_k = 128 if problem.k % 128 == 0 else 64
    return Tiling(
        "sparse",
        128,
        block_n,
        block_k,
        threads=256 if block_n >= 128 else 128,
        num_stages=2,
        specialize=False,
    )


def _neighbours(tiling: Tiling) -> list[Tiling]:
    nearby = [replace(tiling, num_stages=tiling.num_stages + change) for change in (-1, 1)]
    nearby += [replace(tiling, block_k=block_k) for block_k in (tiling.block_k // 2, tiling.block_k * 2)]
    if tiling.kernel == "decode":
        return nearby + [
            replace(tiling, split_k=parts) for parts in (cdiv(tiling.split_k, 2), tiling.split_k * 2)
        ]
    if tiling.kernel == "sparse":
        nearby += [replace(tiling, operands=operands) for operands in ("rs", "sr", "rr")]
    return [*nearby, replace(tiling, block_n=tiling.block_n // 2)]
