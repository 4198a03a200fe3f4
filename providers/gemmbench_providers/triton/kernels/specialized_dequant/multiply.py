"""A consumer warpgroup's main loop. It has 64 columns, and each of its threads two neighbours among them."""

# Gluon has no annotations for the tuples that a kernel grows as it is traced.
# mypy: disable-error-code="assignment"

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from gemmbench_providers.triton.kernels.dequant.unpack import fp4_scales, int4_scale, plane
from gemmbench_providers.triton.kernels.specialized.parts import MMA_M, Item, Ring, next_stage

_BY_THREAD = gl.constexpr(gl.BlockedLayout([1, 1, 2], [8, 4, 1], [4, 1, 1], [1, 0, 2]))
"""Of [32 pairs of columns, 4 threads along K, 2 columns]."""


@gluon.jit
def _unbind(values: tl.tensor) -> tl.tuple:
    """One tensor for each place along the last of four dimensions."""
    if values.shape[3] == 1:
        return (gl.convert_layout(values.reshape(32, 4, 2), _BY_THREAD, assert_trivial=True),)
    else:
        first, second = values.reshape(32, 4, 2, 2, values.shape[3] // 2).permute(0, 1, 2, 4, 3).split()
        return _unbind(first) + _unbind(second)


@gluon.jit
def _read(word_tile: tl.tensor, scale_tile: tl.tensor) -> tl.tuple:
    """A step's words as [32 pairs of columns, 4 threads, 2 columns, 4], and its words of scales in a row."""
    words = word_tile.load(gl.BlockedLayout([1, 4], [1, 32], [4, 1], [1, 0]))
    BY_PAIR: gl.constexpr = gl.BlockedLayout([scale_tile.shape[0] // 32, 1], [8, 4], [4, 1], [1, 0])
    scales = scale_tile.load(gl.SliceLayout(1, BY_PAIR))
    return words.reshape(2, 32, 4, 4).permute(1, 2, 0, 3).to(gl.uint32), scales.to(gl.uint32)


@gluon.jit
def _planes(
    words: tl.tuple,
    scales: tl.tuple,
    FIRST: gl.constexpr,
    COUNT: gl.constexpr,
    SCALE: gl.constexpr,
    SCALED: gl.constexpr,
) -> tl.tensor:
    """COUNT of a step's 16 planes, from FIRST on. Each doubling of COUNT adds a last dimension."""
    word, scale = words[FIRST // 4], scales[FIRST * len(scales) // 16]
    if COUNT > 1:
        half = _planes(words, scales, FIRST, COUNT // 2, SCALE, SCALED)
        planes = gl.join(half, _planes(words, scales, FIRST + COUNT // 2, COUNT // 2, SCALE, SCALED))
    else:
        if SCALE == "e8m0" or SCALE == "fp8":
            BYTE: gl.constexpr = FIRST * len(scales) // 4 % 4
            scale = fp4_scales(scale, BYTE % 2, SCALE, True).split()[BYTE // 2]
        planes = plane(word, scale, FIRST % 4, SCALE, SCALED, True)
    return planes


@gluon.jit
def _unpack(packed: tl.tuple, HALF: gl.constexpr, SCALE: gl.constexpr, SCALED: gl.constexpr) -> tl.tensor:
    """Half a step's weights, as [columns, 64]. No value leaves its thread."""
    words, scales = packed
    scales = scales[:, None].broadcast_to(scales.shape[0], 4).reshape(32, 2, scales.shape[0] // MMA_M, 4)
    planes = _planes(_unbind(words), _unbind(scales.permute(0, 3, 1, 2)), 8 * HALF, 8, SCALE, SCALED)
    return planes.reshape(4, 8, 4, 2, 2, 2, 2, 2).permute(0, 3, 1, 7, 6, 5, 2, 4).reshape(MMA_M, 64)


@gluon.jit
def _scaled(product: tl.tensor, scales: tl.tensor, SCALE: gl.constexpr) -> tl.tensor:
    factors = int4_scale(scales, SCALE).reshape(4, 8, 2).permute(0, 2, 1).reshape(MMA_M)
    factors = gl.convert_layout(factors, gl.SliceLayout(1, product.type.layout), assert_trivial=True)
    return product * factors.to(gl.float32)[:, None]


@gluon.jit
def accumulate(
    item: Item,
    ring: Ring,
    state: tl.tuple,
    CONSUMER: gl.constexpr,
    SCALE: gl.constexpr,
    PROMOTES: gl.constexpr,
) -> tl.tuple:
    """The sums, as [columns, rows]. Of each 16 columns, the even ones come first.

    No wgmma is in flight between steps. ptxas would keep its operand's registers in every other role too,
    run out of them, and wait after each wgmma.
    """
    a_tiles, word_tiles, scale_tiles, filled, emptied = ring
    ROWS: gl.constexpr = a_tiles[0].shape[1]
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, ROWS, 16])
    stage, lap = state
    acc = gl.zeros((MMA_M, ROWS), gl.float32, LAYOUT)
    mbarrier.wait(filled.index(stage), lap)
    coming = _read(word_tiles[CONSUMER].index(stage), scale_tiles[CONSUMER].index(stage))
    for step in range(item.first_step, item.last_step):
        packed, pending, done = coming, gl.zeros_like(acc) if PROMOTES else acc, emptied.index(stage)
        for half in gl.static_range(2):
            weights = _unpack(packed, half, SCALE, not PROMOTES)
            left = gl.convert_layout(weights, gl.DotOperandLayout(0, LAYOUT, 2), assert_trivial=True)
            right = a_tiles[half].index(stage).permute((1, 0))
            pending = hopper.warpgroup_mma(
                left, right, pending, use_acc=half > 0 or not PROMOTES, is_async=True
            )
        stage, lap = next_stage(stage, lap, filled.shape[0])
        # The last step has no next stage to wait for, and what it reads is not used.
        mbarrier.wait(filled.index(stage), lap, pred=step + 1 < item.last_step)
        coming = _read(word_tiles[CONSUMER].index(stage), scale_tiles[CONSUMER].index(stage))
        product = hopper.warpgroup_mma_wait(0, deps=(pending,))
        mbarrier.arrive(done)
        acc = acc + _scaled(product, packed[1], SCALE) if PROMOTES else product
    return acc, (stage, lap)
