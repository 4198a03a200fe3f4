"""Choose a tiling from the problem's shape and the device. Each rule states its hardware reason."""

import math
from dataclasses import replace

from gemmbench import ELEMENTS, Device, Problem, cdiv
from gemmbench_tilelang.config import Tiling

_DECODE_ROWS = 64


def candidates(problem: Problem, device: Device) -> list[Tiling]:
    """The valid tilings worth trying, best guess first; an invalid guess if there is none."""
    first = "decode" if problem.m <= _DECODE_ROWS else "persistent"
    kernels = ["sparse"] if problem.sparse else [first, "tiled"]
    guesses = [guess(kernel, problem, device) for kernel in kernels]
    nearby = [near for tiling in guesses for near in _neighbours(tiling) if _occupies(near, problem, device)]
    valid = [tiling for tiling in dict.fromkeys(guesses + nearby) if not tiling.invalid(problem, device)]
    return valid or guesses[-1:]


def guess(kernel: str, problem: Problem, device: Device) -> Tiling:
    """The best guess for one kernel."""
    rules = {"tiled": _tiled, "decode": _decode, "sparse": _sparse, "persistent": _persistent}
    tiling = rules[kernel](problem, device)
    # TMA needs Hopper, and 16-byte rows.
    if device.capability < 90 or problem.misaligned(output=False):
        tiling = replace(tiling, specialize=False)
    while tiling.shared_bytes(problem) > device.shared_memory and tiling.num_stages > 1:
        tiling = replace(tiling, num_stages=tiling.num_stages - 1)
    return tiling


def _occupies(tiling: Tiling, problem: Problem, device: Device) -> bool:
    """Splitting K gains nothing unless all the parts find room at once."""
    resident = device.shared_memory // tiling.shared_bytes(problem)
    return tiling.split_k == 1 or tiling.tiles(problem) * tiling.split_k <= resident * device.sm_count


def _block_k(problem: Problem) -> int:
    """128 bytes of K: a full cache line from each row, and the widest shared-memory swizzle."""
    return 128 // ELEMENTS[problem.recipe.a].size


def _tiled(problem: Problem, device: Device) -> Tiling:
    hopper = device.capability == 90 and not problem.misaligned()
    # Only 16-bit operands can be transposed on their way into Hopper's matrix instruction.
    direct = hopper and (problem.layout == "nt" or problem.dtype in ("fp16", "bf16"))
    sizes = [(128, 128), (64, 128), (64, 64)]
    if direct and problem.recipe.scaled:  # a second accumulator leaves registers for 64x128 a warpgroup
        sizes += [(192, 128)]
    elif direct:  # any multiple of 16 is one instruction, so the width can be fitted to the last wave
        sizes += [(128, width) for width in (range(96, 257, 16) if problem.layout[1] == "t" else (256,))]

    def cost(size: tuple[int, int]) -> int:
        waves = cdiv(problem.batch * cdiv(problem.m, size[0]) * cdiv(problem.n, size[1]), device.sm_count)
        return waves * (size[0] * size[1] + 64 * sum(size))  # its products, and its loads

    block_m, block_n = min(sizes, key=cost)
    return Tiling(
        "tiled", block_m, block_n, _block_k(problem), threads=2 * block_m, num_stages=5 if direct else 3
    )


def _persistent(problem: Problem, device: Device) -> Tiling:
    # Any multiple of 16 is one instruction, so the width can be fitted to the last wave.
    if (
        problem.recipe.scaled
    ):  # a second accumulator, and a wait in each step that only two warpgroups can hide
        sizes, overhead = [(64, 64), *((128, width) for width in range(64, 193, 32)), (256, 128)], 7000
    else:
        sizes, overhead = [(64, 64), (64, 128), *((128, width) for width in range(64, 257, 16))], 3000
    # A wave of tiles in a band of 2048 rows is about square, and so reads least.
    options = [
        Tiling(
            "persistent", m, n, _block_k(problem), threads=min(256, 2 * m), num_stages=2, group_m=2048 // m
        )
        for m, n in sizes
    ]

    def cost(tiling: Tiling) -> float:
        # Idle SMs leave their power to the others, so a part-empty wave is not all loss.
        waves = tiling.tiles(problem) / device.sm_count
        return (2 * math.ceil(waves) + waves) * (tiling.block_m * tiling.block_n + overhead)

    best = min([tiling for tiling in options if not tiling.invalid(problem, device)] or options, key=cost)
    # Multicast ties two SMs to one pace, which only the power saved in a long run makes up for.
    paired = replace(best, multicast="a" if best.block_m > best.block_n else "b")
    waves = [cdiv(tiling.tiles(problem), device.sm_count) for tiling in (best, paired)]
    best = paired if 10 <= waves[0] == waves[1] else best
    # As many stages as fit; a second buffer for the output comes after that.
    depths = [
        replace(best, num_stages=stages, out_stages=out) for stages in range(8, 1, -1) for out in (2, 1)
    ]
    return next((tiling for tiling in depths if tiling.shared_bytes(problem) <= device.shared_memory), best)


def _decode(problem: Problem, device: Device) -> Tiling:
    sms, tiles, narrow = device.sm_count, cdiv(problem.n, 64), ELEMENTS[problem.recipe.b].size == 1
    # From 16 up, only multiples of 16 make a single matrix instruction.
    block_m = 8 if problem.m <= 8 else cdiv(problem.m, 16) * 16
    # K is split only where SMs would stand idle. One block waits for each of its instructions, so it takes
    # two on an SM to keep up with 8-bit weights.
    split_k = max(1, sms // tiles)
    if tiles < sms and (narrow or tiles * split_k < 0.7 * sms):
        split_k = 2 * sms // tiles
    split_k = max(1, min(split_k, 16, problem.k // 512))
    resident = min(3, cdiv(tiles * split_k, sms))
    # TMA starts later than plain asynchronous copies, which tells in short runs, but it leaves the
    # threads free, which tells when they have scales or many rows to handle, or share the SM three ways.
    long_and_tall = split_k == 1 and block_m > 16 and problem.k > 4096
    specialize = split_k == 1 if narrow else resident == 3 or long_and_tall
    block_k = _block_k(problem) * (1 if narrow or specialize else 2)
    # 64 to 96 KiB of weights in flight on each SM covers the latency; more only lengthens the queues.
    stages = 5 if specialize and resident < 3 else 4
    if split_k > 1 and (narrow or (resident == 1 and block_m <= 16)):
        stages = 6
    return Tiling("decode", block_m, 64, block_k, num_stages=stages, specialize=specialize, split_k=split_k)


def _sparse(problem: Problem, device: Device) -> Tiling:
    # TMA needs 16 bytes of metadata from each row, which is 128 columns.
    if (
        device.capability == 90
        and problem.k % 128 == 0
        and cdiv(problem.m, 256) * cdiv(problem.n, 128) >= device.sm_count
    ):
        # A is half the size of B, so a tall tile reads least. fp8 keeps a second accumulator.
        block_m = 128 if problem.recipe.math == "fp8" else 256
        return Tiling("sparse", block_m, 128, 128, threads=256, num_stages=4)
    block_n = min(128, 1 << max(3, (problem.n - 1).bit_length()))
    block_k = 128 if problem.k % 128 == 0 else 64
    return Tiling("sparse", 64, block_n, block_k, num_stages=2, specialize=False)


def _neighbours(tiling: Tiling) -> list[Tiling]:
    nearby = [replace(tiling, num_stages=tiling.num_stages + change) for change in (-1, 1)]
    nearby += [replace(tiling, block_k=block_k) for block_k in (tiling.block_k // 2, tiling.block_k * 2)]
    if tiling.kernel == "decode":
        return nearby + [
            replace(tiling, split_k=parts) for parts in (cdiv(tiling.split_k, 2), tiling.split_k * 2)
        ]
    if tiling.kernel == "persistent":
        nearby += [replace(tiling, multicast=operand) for operand in ("none", "a", "b")]
        nearby += [replace(tiling, block_n=tiling.block_n + change) for change in (-32, -16, 16, 32)]
        return nearby + [
            replace(
                tiling, block_m=256, block_n=width, threads=256, num_stages=stages, out_stages=1, group_m=8
            )
            for width, stages in ((128, 4), (160, 4), (192, 3))
        ]
    if tiling.kernel == "sparse":
        nearby += [replace(tiling, operands=operands) for operands in ("rs", "sr", "rr")]
    return [*nearby, replace(tiling, block_n=tiling.block_n // 2)]
