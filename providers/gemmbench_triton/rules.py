"""Choose a tiling from the problem's shape and the device. Each rule states its hardware reason."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from gemmbench import ELEMENTS, Device, Problem, cdiv
from gemmbench_triton.config import Tiling

_DECODE_ROWS = 64
_STEP_OVERHEAD = 6000  # what a step along K costs beside its products, in elements of a tile
_BAND_ROWS = 2048  # a wave of tiles is then about square, and so reads least
_OTHER_REGISTERS = 32  # the least that a thread needs beside its sums


def candidates(problem: Problem, device: Device) -> list[Tiling]:
    """The valid tilings worth trying, best guess first."""
    guesses = [guess(kernel, problem, device) for kernel in _kernels(problem, device)]
    valid = [tiling for tiling in guesses if not tiling.invalid(problem, device)]
    nearby = (near for tiling in valid for near in _neighbours(tiling) if not near.invalid(problem, device))
    worthwhile = (
        near for near in nearby if _fits(near, problem, device) and _occupies(near, problem, device)
    )
    return list(dict.fromkeys([*valid, *worthwhile]))


def guess(kernel: str, problem: Problem, device: Device) -> Tiling:
    """The best guess for one kernel."""
    rules = {"tiled": _tiled, "decode": _decode, "persistent": _persistent, "specialized": _specialized}
    tiling = rules[kernel](problem, device)
    if device.vendor == "amd":
        tiling = _for_amd(tiling, problem)
    while not _fits(tiling, problem, device) and (tiling.num_stages > 2 or tiling.block_k > 32):
        smaller = (
            {"num_stages": tiling.num_stages - 1}
            if tiling.num_stages > 2
            else {"block_k": tiling.block_k // 2}
        )
        tiling = replace(tiling, **smaller)  # type: ignore[arg-type]
    return tiling


def _kernels(problem: Problem, device: Device) -> list[str]:
    if problem.dtype == "fp32":  # no matrix units, so neither special kernel has anything to gain
        return ["tiled"]
    if problem.m <= _DECODE_ROWS:
        return ["decode", "tiled"]
    # Hopper's matrix instructions can transpose only 16-bit operands.
    feeds_directly = problem.layout == "nt" or problem.dtype in ("fp16", "bf16")
    fills_the_card = cdiv(problem.m, 128) * cdiv(problem.n, 128) >= device.sm_count // 2
    persistent = device.capability >= 90 and feeds_directly and fills_the_card
    # With fewer tiles than this, the tiled kernel wins by splitting K.
    specialized = cdiv(problem.m, 128) * cdiv(problem.n, 64) >= device.sm_count // 3
    return ["specialized"] * specialized + ["persistent"] * persistent + ["tiled"]


def _pipeline_bytes(tiling: Tiling, problem: Problem, device: Device) -> int:
    """The shared memory that the operands' stages take; AMD's pipeliner keeps one of them in registers."""
    return max(1, tiling.num_stages - (device.vendor == "amd")) * tiling.stage_bytes(problem)


def _fits(tiling: Tiling, problem: Problem, device: Device) -> bool:
    if tiling.kernel == "specialized":  # Gluon allocates just what the kernel asks for
        scales = 4 * tiling.block_m * problem.recipe.scaled
        staged = tiling.out_stages * 128 * 128
        return (
            tiling.num_stages * (tiling.stage_bytes(problem) + scales) + staged <= device.shared_memory - 512
        )
    # The persistent kernel also stages half an output tile, or on Blackwell both halves.
    output = tiling.block_m * tiling.block_n * ELEMENTS[problem.out_dtype].size
    output //= 1 if device.capability >= 100 else 2
    needed = _pipeline_bytes(tiling, problem, device) + (output if tiling.kernel == "persistent" else 0)
    return not device.is_gpu or needed <= device.shared_memory - (0 if device.vendor == "amd" else 1024)


def _occupies(tiling: Tiling, problem: Problem, device: Device) -> bool:
    """Whether the sums stay in registers, and programs that are meant to run together all find room."""
    if not device.is_gpu or tiling.kernel == "specialized":
        return True
    threads = tiling.num_warps * (64 if device.vendor == "amd" else 32)
    registers = tiling.block_m * tiling.block_n * (1 + problem.recipe.scaled) // threads + _OTHER_REGISTERS
    resident = min(
        device.shared_memory // _pipeline_bytes(tiling, problem, device), 2**16 // (registers * threads)
    )
    together = tiling.split_k > 1 or tiling.kernel == "persistent"
    return registers < 256 and (
        not together or tiling.programs(problem, device) <= resident * device.sm_count
    )


def _block_k(problem: Problem) -> int:
    """128 bytes of K: a full cache line from each row, and the widest shared-memory swizzle."""
    return 128 // ELEMENTS[problem.recipe.b].size


def _at_least(size: int, least: int = 16) -> int:
    return max(least, 1 << (size - 1).bit_length())


def _tiled(problem: Problem, device: Device) -> Tiling:
    rows = cdiv(problem.m, problem.groups.count) if problem.groups else problem.m
    block_m, block_n = min(128, _at_least(rows, 64 if problem.groups else 16)), min(128, _at_least(problem.n))
    tiling = Tiling("tiled", block_m, block_n, _block_k(problem), num_stages=4)
    # Smaller tiles until there is one for each SM.
    # Scaled types keep a second accumulator, and have the registers only for 64 rows.
    if tiling.tiles(problem) < device.sm_count or problem.recipe.scaled:
        tiling = replace(tiling, block_m=min(block_m, 64))
    if tiling.tiles(problem) < device.sm_count // 2:
        tiling = replace(tiling, block_n=min(block_n, 64))
    # Then split K, keeping each part long enough to pay for the reduction.
    split_k = max(1, min(8, device.sm_count // tiling.tiles(problem), problem.k // (8 * tiling.block_k)))
    # Three stages let two or three large programs share an SM, and hide each other's waits.
    crowded = tiling.tiles(problem) > device.sm_count and problem.m > _DECODE_ROWS
    warps = 8 if problem.dtype == "fp32" and tiling.block_m * tiling.block_n >= 128 * 128 else 4
    return replace(tiling, split_k=split_k, num_warps=warps, num_stages=3 if crowded else 4)


def _decode(problem: Problem, device: Device) -> Tiling:
    sms, block_m, narrow = device.sm_count, _at_least(problem.m), ELEMENTS[problem.recipe.b].size == 1
    # A full 64 rows need no swap, and unswapped a thread scales two rows in place of sixteen columns.
    tiling = Tiling("decode", block_m, 64, _block_k(problem), swap=block_m < 64)
    # Each tile reads the activations again. With many rows, take wide tiles where they make one full wave.
    if block_m == 64 and 0.75 * sms <= cdiv(problem.n, 128) <= sms:
        tma = narrow and device.capability >= 90 and not problem.misaligned(output=False)
        return replace(tiling, block_n=128, num_stages=5 if narrow else 6, tma=tma)
    tiles = tiling.tiles(problem)
    split_k = max(1, sms // tiles)
    # Too few SMs could not draw the full bandwidth, nor one swapped program keep up with 8-bit weights.
    if tiles < sms and (tiles * split_k < 0.7 * sms or (narrow and tiling.swap)):
        split_k = 2 * sms // tiles
    tiling = replace(tiling, split_k=max(1, min(split_k, 16, problem.k // 512)))
    # All programs must be resident at once: a second wave of a few would leave the memory idle.
    resident = min(3, cdiv(tiling.programs(problem, device), sms))
    room = device.shared_memory // resident - 3072
    # About 96 KiB of weights in each SM's pipelines covers the latency; more only lengthens the queues.
    if resident == 1 and not narrow:
        tiling = replace(tiling, block_k=2 * tiling.block_k)
    stages = {1: 8 if narrow else 5, 2: 5 if narrow else 6, 3: 4 if narrow and block_m > 16 else 5}[resident]
    return replace(tiling, num_stages=max(3, min(stages, room // tiling.stage_bytes(problem))))


def _persistent(problem: Problem, device: Device) -> Tiling:
    if problem.recipe.scaled or problem.dtype == "int8":
        # These wait for each matrix instruction, so two small programs an SM overlap better than one large.
        return Tiling("persistent", 64, 128, 128, num_stages=4, ctas_per_sm=2)
    wide = Tiling("persistent", 128, 256, _block_k(problem), num_warps=8, num_stages=4)
    square = Tiling("persistent", 128, 128, _block_k(problem), num_stages=5)
    # The wide tile reads less for its work, which is worth 6% unless its last wave is emptier.
    wide_waves, square_waves = (cdiv(tiling.tiles(problem), device.sm_count) for tiling in (wide, square))
    return wide if 2 * wide_waves <= 1.06 * square_waves else square


def _specialized(problem: Problem, device: Device) -> Tiling:
    # 8-bit instructions are at most 128 wide: fp8 by its scales, int8 in Triton.
    large = (256, 128) if ELEMENTS[problem.recipe.a].size == 1 else (128, 256)
    # With scales to stage, a further stage is worth more than a second buffer for the output.
    base = Tiling(
        "specialized", *large, _block_k(problem), num_stages=8, out_stages=2 - problem.recipe.scaled
    )
    options = [replace(base, block_m=128, block_n=width) for width in (64, 128)]
    options += [replace(base, tail_pieces=pieces) for pieces in (1, 2, 4)]

    def cost(tiling: Tiling) -> int:
        whole, pieces = (cdiv(count, device.sm_count) for count in tiling.waves(problem, device))
        area = tiling.block_m * tiling.block_n
        return whole * (area + _STEP_OVERHEAD) + pieces * (area // tiling.tail_pieces + _STEP_OVERHEAD)

    best = min(options, key=cost)
    return replace(best, group_m=_BAND_ROWS // best.block_m)


def _for_amd(tiling: Tiling, problem: Problem) -> Tiling:
    """From AMD's tuning guide for the MI300X; never measured here."""
    return replace(
        tiling,
        num_stages=2,  # 64 KiB of LDS holds no deeper pipeline
        matrix_instr_nonkdim=16,  # 16x16 MFMA draws less power than 32x32, and fits small tiles
        kpack=2 if tiling.block_k * ELEMENTS[problem.recipe.a].size >= 128 else 1,  # 16-byte LDS reads
        waves_per_eu=2
        if tiling.block_m * tiling.block_n <= 128 * 64
        else 0,  # small tiles leave the registers
    )


def _neighbours(tiling: Tiling) -> Iterator[Tiling]:
    """One step away in one or two dimensions."""
    steps: list[dict[str, int]] = [
        *({key: int(getattr(tiling, key) * factor)} for key in ("block_n", "block_k") for factor in (0.5, 2)),
        *({"num_stages": tiling.num_stages + change} for change in (-1, 1)),
    ]
    if tiling.kernel == "specialized":
        steps += [{"tail_pieces": pieces} for pieces in (1, 2, 4)]
    else:
        steps += [{"num_warps": 12 - tiling.num_warps}]
    if tiling.kernel in ("tiled", "decode"):
        steps += [{"split_k": tiling.split_k * 2}, {"split_k": cdiv(tiling.split_k, 2)}]
    for changes in [*([step] for step in steps), *itertools.combinations(steps, 2)]:
        yield replace(tiling, **{key: value for change in changes for key, value in change.items()})  # type: ignore[arg-type]
